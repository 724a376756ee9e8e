SELECT holder, reader, count(*) FROM aq_copy INDEXED BY aq_copy_in_flight
WHERE state = 'in_flight' AND location = ?1 GROUP BY holder, reader
