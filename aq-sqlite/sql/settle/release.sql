UPDATE aq_copy SET state = iif(due_at > ?2, 'waiting', 'ready'), holder = NULL, token = NULL
WHERE (queue_id, seq, consumer) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?1))
