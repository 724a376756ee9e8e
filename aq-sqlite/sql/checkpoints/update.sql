UPDATE aq_checkpoint SET version = ?4, state = ?5, written_at = ?6 WHERE queue_id = ?1 AND name = ?2 AND version = ?3
