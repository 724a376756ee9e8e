-- ?1 queue, ?2 the most groups
SELECT (SELECT name FROM aq_queue WHERE id = queue_id), consumer, dead_reason, last_error, count(*),
       min(enqueued_at), max(enqueued_at)
FROM aq_copy INDEXED BY aq_copy_buried
WHERE dead_reason IS NOT NULL AND state <> 'processed' AND ?1 IN (location, queue_id)
  AND location IN (SELECT id FROM aq_queue WHERE table_id = (SELECT table_id FROM aq_queue WHERE id = ?1))
GROUP BY queue_id, consumer, dead_reason, last_error ORDER BY count(*) DESC, max(enqueued_at) DESC LIMIT ?2
