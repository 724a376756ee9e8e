SELECT count(DISTINCT c.seq) FROM aq_copy c INDEXED BY aq_copy_buffered CROSS JOIN aq_message m USING (seq)
WHERE c.buffered AND c.queue_id = ?1 AND m.sender IS ?2
