-- ?1 queue, ?2 name, ?3 the version expected, ?4 the new one, ?5 state, ?6 now
INSERT INTO aq_checkpoint (queue_id, name, version, state, written_at)
SELECT id, ?2, ?4, ?5, ?6 FROM aq_queue WHERE id = ?1 ON CONFLICT DO NOTHING
