-- ?1 queue, ?2 its version, ?3 the number of messages
UPDATE aq_state SET last_seq = last_seq + ?3
WHERE EXISTS (SELECT 1 FROM aq_queue WHERE id = ?1 AND version = ?2)
RETURNING last_seq - ?3
