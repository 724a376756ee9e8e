-- ?1 the length of the outage, ?2 now
UPDATE aq_client SET
    lapses_at = lapses_at + min(?1, ?2 - renewed_at), renewed_at = renewed_at + min(?1, ?2 - renewed_at)
WHERE renewed_at < ?2
