-- The lasting clients, which hold propagation's batches, never die.
SELECT DISTINCT holder FROM aq_copy INDEXED BY aq_copy_in_flight
WHERE state = 'in_flight' AND holder NOT BETWEEN 0 AND 65535
