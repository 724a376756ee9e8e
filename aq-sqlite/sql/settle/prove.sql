-- ?1 keys with their numbers, ?2 queue, ?3 whether the numbers are tokens,
-- ?4 whether a processed copy will do, ?5 whether a live one will, ?6 whether a dead one will, ?7 the format
SELECT c.queue_id, c.seq, c.consumer FROM json_each(?1) k CROSS JOIN aq_copy c
ON c.queue_id = k.value ->> 0 AND c.seq = k.value ->> 1 AND c.consumer = k.value ->> 2
WHERE (SELECT format FROM aq_state) <= ?7
  AND ?2 IN (c.location, c.queue_id)
  AND iif(?3, c.token = k.value ->> 3, c.token IS NULL AND c.attempts = k.value ->> 3)
  AND CASE WHEN c.state = 'processed' THEN ?4 WHEN c.dead_reason IS NULL THEN ?5 ELSE ?6 END
