-- ?1 queue, ?2 the last entry read, ?3 the most to read
SELECT id, message_id, consumer, attempts, error, dead_reason, at
FROM aq_failure INDEXED BY aq_failure_of_queue WHERE queue_id = ?1 AND id > ?2 ORDER BY id LIMIT ?3
