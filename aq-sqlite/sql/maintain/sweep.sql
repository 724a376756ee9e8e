-- ?1 now, ?2 the most rows for each step, ?3 the time of the oldest failure to keep
-- sqlx stops binding once the statements together have left out more numbers than there are arguments.
UPDATE aq_copy SET state = 'ready' WHERE (queue_id, seq, consumer) IN (
    SELECT queue_id, seq, consumer FROM aq_queue q CROSS JOIN aq_copy INDEXED BY aq_copy_waiting
    WHERE state = 'waiting' AND location = q.id AND due_at <= ?1 LIMIT ?2);

DELETE FROM aq_copy WHERE (queue_id, seq, consumer) IN (
    SELECT queue_id, seq, consumer FROM aq_copy WHERE state = 'processed' AND due_at <= ?1 LIMIT ?2);

DELETE FROM aq_dedup_key WHERE (queue_id, key) IN (
    SELECT queue_id, key FROM aq_dedup_key WHERE expires_at <= ?1 LIMIT ?2);

DELETE FROM aq_failure WHERE id < (SELECT min(id) FROM aq_failure) + ?2 AND at < ?3
