-- ?1 queue, ?2 its version, ?3 consumer, ?4 now. No row if the version is stale.
SELECT EXISTS (SELECT 1 FROM aq_copy INDEXED BY aq_copy_fresh
               WHERE state = 'fresh' AND group_key IS NULL AND location = ?1 AND reader = ?3)
    OR EXISTS (SELECT 1 FROM aq_copy INDEXED BY aq_copy_fresh_member
               WHERE state = 'fresh' AND group_key IS NOT NULL AND location = ?1 AND reader = ?3)
    OR EXISTS (SELECT 1 FROM aq_copy INDEXED BY aq_copy_ready
               WHERE state = 'ready' AND group_key IS NULL AND location = ?1 AND reader = ?3)
    OR EXISTS (SELECT 1 FROM aq_copy INDEXED BY aq_copy_ready_member
               WHERE state = 'ready' AND group_key IS NOT NULL AND location = ?1 AND reader = ?3)
    OR EXISTS (SELECT 1 FROM aq_copy INDEXED BY aq_copy_waiting
               WHERE state = 'waiting' AND location = ?1 AND reader = ?3 AND due_at <= ?4),
       (SELECT due_at - ?4 FROM aq_copy INDEXED BY aq_copy_waiting
        WHERE state = 'waiting' AND location = ?1 AND due_at > ?4 ORDER BY due_at LIMIT 1),
       (SELECT last_seq + 1 FROM aq_state)
FROM aq_queue WHERE id = ?1 AND version = ?2
