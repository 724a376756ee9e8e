-- ?1 queue, ?2 now, ?3 the messages as JSON, ?4 their bodies end to end
INSERT INTO aq_message (seq, queue_id, id, kind, priority, delay, expiration, correlation,
                        group_key, sender, exception_queue, attributes, body)
SELECT value ->> 'seq', ?1, unhex(value ->> 'id', '-'), value ->> 'kind', value ->> 'priority',
       value ->> 'delay', value ->> 'expiration', value ->> 'correlation', value ->> 'group_key',
       value ->> 'sender', value ->> 'exception_queue', value ->> 'attributes',
       coalesce(substr(?4, value ->> 'body_start', value ->> 'body_length'), x'')
FROM json_each(?3);

INSERT INTO aq_copy (queue_id, seq, consumer, location, reader, rank, state, enqueued_at, due_at,
                     expires_at, group_key, buffered)
SELECT ?1, m.value ->> 'seq', c.value, ?1, c.value, m.value ->> 'rank',
       iif(m.value ->> 'due_at' > ?2, 'waiting', 'fresh'), ?2, m.value ->> 'due_at',
       (m.value ->> 'due_at') + (m.value ->> 'expiration'), m.value ->> 'group_key',
       m.value ->> 'buffered'
FROM json_each(?3) m, json_each(m.value, '$.consumers') c;

INSERT INTO aq_total (queue_id, consumer, enqueued)
SELECT ?1, c.value, count(*) FROM json_each(?3) m, json_each(m.value, '$.consumers') c
WHERE true GROUP BY c.value
ON CONFLICT DO UPDATE SET enqueued = enqueued + excluded.enqueued;

UPDATE aq_queue SET signal = signal + 1, enqueued = enqueued + json_array_length(?3) WHERE id = ?1
