-- ?1 keys of messages that gain a copy, which no trigger sees
DELETE FROM aq_stretch WHERE (queue_id, high) IN (
    SELECT value ->> 0, (SELECT min(high) FROM aq_stretch WHERE queue_id = value ->> 0 AND high > value ->> 1)
    FROM json_each(?1))
