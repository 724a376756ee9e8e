-- ?1 the time of the oldest failure to keep, ?2 the most to give. Gives the entries of the failure
-- log that are older, and that every registration of their queue has read.
SELECT old.value FROM aq_queue q, json_each((
    SELECT json_group_array(id) FROM (
        SELECT id, at FROM aq_failure INDEXED BY aq_failure_of_queue
        WHERE queue_id = q.id AND id <= (
            SELECT coalesce(min(CAST(state ->> '$.memory.cursor' AS INTEGER)), 1 << 62) FROM aq_checkpoint
            WHERE queue_id = q.id AND name GLOB 'registration/*')
        ORDER BY id LIMIT ?2)
    WHERE at < ?1)) old
WHERE (SELECT at < ?1 FROM aq_failure INDEXED BY aq_failure_of_queue WHERE queue_id = q.id ORDER BY id LIMIT 1)
LIMIT ?2
