SELECT version, state, written_at FROM aq_checkpoint WHERE queue_id = ?1 AND name = ?2
