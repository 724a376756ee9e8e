SELECT queue_id, seq, consumer FROM aq_copy INDEXED BY aq_copy_expiring
WHERE expires_at <= ?1 AND state IN ('fresh', 'ready', 'waiting') LIMIT ?2
