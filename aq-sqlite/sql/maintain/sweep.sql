-- ?1 now, ?2 the most rows for each step, ?3 the entries of the failure log to delete
-- sqlx stops binding once the statements together have left out more numbers than there are arguments.
UPDATE aq_copy SET state = 'ready' WHERE (queue_id, seq, consumer) IN (
    SELECT queue_id, seq, consumer FROM aq_queue q CROSS JOIN aq_copy INDEXED BY aq_copy_waiting
    WHERE state = 'waiting' AND location = q.id AND due_at <= ?1 LIMIT ?2);

DELETE FROM aq_copy WHERE (queue_id, seq, consumer) IN (
    SELECT queue_id, seq, consumer FROM aq_copy WHERE state = 'processed' AND due_at <= ?1 LIMIT ?2);

DELETE FROM aq_dedup_key WHERE (queue_id, key) IN (
    SELECT queue_id, key FROM aq_dedup_key WHERE expires_at <= ?1 LIMIT ?2);

DELETE FROM aq_failure WHERE id IN (SELECT value FROM json_each(?3))
