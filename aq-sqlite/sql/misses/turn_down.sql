-- ?1 the copy's message, ?2 its consumer, ?3 a JSON array of its dropped misses
INSERT OR IGNORE INTO aq_turned_down (seq, consumer, misses) VALUES (?1, ?2, ?3)
