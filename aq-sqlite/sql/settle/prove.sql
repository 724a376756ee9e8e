-- ?1 keys, each with the token or else the count of attempts that it must have, ?2 queue,
-- ?3 whether a processed copy will do, ?4 whether a live one will, ?5 whether a dead one will, ?6 the format
SELECT c.queue_id, c.seq, c.consumer FROM json_each(?1) k CROSS JOIN aq_copy c
ON c.queue_id = k.value ->> 0 AND c.seq = k.value ->> 1 AND c.consumer = k.value ->> 2
WHERE (SELECT format FROM aq_state) <= ?6
  AND ?2 IN (c.location, c.queue_id)
  AND c.token IS k.value ->> 3 AND c.attempts = coalesce(k.value ->> 4, c.attempts)
  AND CASE WHEN c.state = 'processed' THEN ?3 WHEN c.dead_reason IS NULL THEN ?4 ELSE ?5 END
