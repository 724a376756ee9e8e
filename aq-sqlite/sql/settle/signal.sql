UPDATE aq_queue SET signal = signal + 1 WHERE id = ?1
