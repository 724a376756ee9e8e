-- ?1 now, ?2 the time up to which causes are forgotten
SELECT EXISTS (SELECT 1 FROM aq_queue q CROSS JOIN aq_copy INDEXED BY aq_copy_waiting
               WHERE state = 'waiting' AND location = q.id AND due_at <= ?1)
    OR EXISTS (SELECT 1 FROM aq_copy WHERE state = 'processed' AND due_at <= ?1)
    OR EXISTS (SELECT 1 FROM aq_copy INDEXED BY aq_copy_expiring
               WHERE expires_at <= ?1 AND state IN ('fresh', 'ready', 'waiting'))
    OR EXISTS (SELECT 1 FROM aq_dedup_key WHERE expires_at <= ?1)
    OR EXISTS (SELECT 1 FROM aq_miss WHERE at <= ?2 AND cause <> '')
