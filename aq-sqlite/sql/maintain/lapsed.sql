SELECT queue_id, seq, consumer FROM aq_copy INDEXED BY aq_copy_in_flight
WHERE state = 'in_flight' AND holder IN (SELECT value FROM json_each(?1)) LIMIT ?2
