-- ?1 queue, ?2 the last entry read, ?3 the last to read
SELECT id, message_id, consumer, attempts, error, dead_reason, at
FROM aq_failure WHERE id > ?2 AND id <= ?3 AND queue_id = ?1 ORDER BY id
