-- ?1 queue, ?2 key, ?3 message id, ?4 now, ?5 window, ?6 copies. Gives the id that owns the key.
INSERT INTO aq_dedup_key (queue_id, key, message_id, expires_at, copies) VALUES (?1, ?2, ?3, ?4 + ?5, ?6)
ON CONFLICT DO UPDATE SET
    message_id = iif(expires_at <= ?4, excluded.message_id, message_id),
    expires_at = iif(expires_at <= ?4, excluded.expires_at, expires_at),
    copies = iif(expires_at <= ?4, excluded.copies, copies)
RETURNING message_id
