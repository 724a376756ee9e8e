-- ?1 a JSON array of clients, ?2 now
SELECT value FROM json_each(?1) WHERE value NOT IN (SELECT id FROM aq_client WHERE lapses_at > ?2)
