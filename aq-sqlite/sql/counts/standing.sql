-- ?1 a JSON array of queues, ?2 now
SELECT queue_id, low, high, counted_at, valid_until, counts FROM json_each(?1) CROSS JOIN aq_stretch
WHERE queue_id = value AND counted_at <= ?2 AND ?2 < valid_until ORDER BY queue_id, high
