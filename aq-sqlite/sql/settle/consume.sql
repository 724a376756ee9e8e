-- ?1 keys, ?2 now
INSERT INTO aq_total (queue_id, consumer, dequeued)
SELECT location, reader, count(*) FROM aq_copy
WHERE (queue_id, seq, consumer) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?1))
GROUP BY location, reader
ON CONFLICT DO UPDATE SET dequeued = dequeued + excluded.dequeued;

DELETE FROM aq_copy
WHERE (queue_id, seq, consumer) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?1))
  AND (buffered OR (SELECT settings ->> 'retention' FROM aq_queue WHERE id = location) = 0);

UPDATE aq_copy SET
    state = 'processed', holder = NULL, token = NULL, group_key = NULL, dequeued_at = ?2,
    due_at = (SELECT coalesce(?2 + (settings ->> 'retention'), 1 << 62) FROM aq_queue WHERE id = location)
WHERE (queue_id, seq, consumer) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?1))
