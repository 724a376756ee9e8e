DELETE FROM aq_checkpoint WHERE queue_id = ?1 AND name = ?2 AND version = ?3
