-- ?1 a JSON array of times, ?2 a queue or NULL
SELECT s.* FROM json_each(?1) CROSS JOIN aq_sample s
WHERE at = value AND queue_id BETWEEN coalesce(?2, 0) AND coalesce(?2, 1 << 62)
