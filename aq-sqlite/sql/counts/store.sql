-- ?1 a JSON array of queues, ?2 now, ?3 their new stretches
DELETE FROM aq_stretch
WHERE queue_id IN (SELECT value FROM json_each(?1)) AND NOT (counted_at <= ?2 AND ?2 < valid_until);

INSERT INTO aq_stretch (queue_id, low, high, counted_at, valid_until, counts)
SELECT value ->> 'queue', value ->> 'low', value ->> 'high', ?2, value ->> 'valid_until', value -> 'counts'
FROM json_each(?3)
