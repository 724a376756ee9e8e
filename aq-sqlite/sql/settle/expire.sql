-- bury.sql follows.
UPDATE aq_copy SET dead_reason = 'expired'
WHERE (queue_id, seq, consumer) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?1));
