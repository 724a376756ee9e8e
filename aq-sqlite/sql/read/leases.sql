SELECT queue_id, seq, consumer, token FROM aq_copy INDEXED BY aq_copy_in_flight
WHERE state = 'in_flight' AND location = ?1 AND holder = ?2
