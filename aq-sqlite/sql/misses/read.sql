-- ?1 a JSON array of queues
SELECT m.* FROM json_each(?1) q CROSS JOIN aq_miss m WHERE m.queue_id = q.value
