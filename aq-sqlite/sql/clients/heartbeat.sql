-- ?1 client, ?2 when it lapses, ?3 now, ?4 its roster
INSERT OR REPLACE INTO aq_client VALUES (?1, ?2, ?3, ?4);
DELETE FROM aq_client WHERE lapses_at <= ?3
