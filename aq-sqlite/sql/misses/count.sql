-- ?1 queue, ?2 a JSON array of misses, ?3 now
INSERT INTO aq_miss (queue_id, consumer, kind, is_mistake, number, at, version, cause)
SELECT q.id, m.value ->> 'consumer', m.value ->> 'kind', m.value ->> 'is_mistake', 1, ?3, m.value ->> 'version', m.value ->> 'cause'
FROM aq_queue q CROSS JOIN json_each(?2) m
WHERE q.id = ?1 AND (m.value ->> 'consumer' = ''
                     OR EXISTS (SELECT 1 FROM aq_subscriber WHERE queue_id = ?1 AND name = m.value ->> 'consumer'))
ORDER BY m.key
ON CONFLICT DO UPDATE SET number = number + 1, at = excluded.at, version = excluded.version, cause = excluded.cause
