INSERT INTO aq_refused_ack VALUES (0)
