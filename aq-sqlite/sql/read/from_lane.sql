WITH candidate AS (
    SELECT * FROM aq_copy INDEXED BY aq_copy_fresh
    WHERE state = 'fresh' AND group_key IS NULL AND location = ?1 AND reader = ?2 AND (rank, seq) > (?5, max(?6, ?16 - 1))
    UNION ALL
    SELECT * FROM aq_copy INDEXED BY aq_copy_ready
    WHERE state = 'ready' AND group_key IS NULL AND location = ?1 AND reader = ?2 AND (rank, seq, consumer) > (?5, ?6, ?7)
    UNION ALL
    SELECT * FROM aq_copy INDEXED BY aq_copy_fresh_member
    WHERE state = 'fresh' AND group_key IS NOT NULL AND location = ?1 AND reader = ?2 AND (rank, seq) > (?5, max(?6, ?16 - 1))
    UNION ALL
    SELECT * FROM aq_copy INDEXED BY aq_copy_ready_member
    WHERE state = 'ready' AND group_key IS NOT NULL AND location = ?1 AND reader = ?2 AND (rank, seq, consumer) > (?5, ?6, ?7)
    UNION ALL
    SELECT * FROM aq_copy INDEXED BY aq_copy_waiting
    WHERE state = 'waiting' AND location = ?1 AND reader = ?2 AND due_at <= ?3
    UNION ALL
    SELECT * FROM aq_copy INDEXED BY aq_copy_in_flight
    WHERE ?4 = 'queued' AND state = 'in_flight' AND location = ?1 AND reader = ?2
    -- Without a limit SQLite would be free to ignore the order.
    ORDER BY rank, seq, consumer LIMIT ?20
)
