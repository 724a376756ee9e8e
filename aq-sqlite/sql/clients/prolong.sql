-- ?1 client, ?2 the earliest that it may lapse, ?3 now
UPDATE aq_client SET lapses_at = max(lapses_at, ?2) WHERE id = ?1 AND lapses_at > ?3
