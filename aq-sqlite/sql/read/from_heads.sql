-- The copies that are in no group, and of each group the first member that the asker is not holding.
WITH RECURSIVE name (group_key) AS (
    SELECT (SELECT min(group_key) FROM aq_copy INDEXED BY aq_copy_grouped WHERE location = ?1 AND reader = ?2 AND group_key IS NOT NULL)
    UNION ALL
    SELECT (SELECT min(group_key) FROM aq_copy INDEXED BY aq_copy_grouped WHERE location = ?1 AND reader = ?2 AND group_key > name.group_key)
    FROM name WHERE group_key IS NOT NULL
), candidate AS (
    SELECT * FROM aq_copy INDEXED BY aq_copy_fresh
    WHERE state = 'fresh' AND group_key IS NULL AND location = ?1 AND reader = ?2 AND (rank, seq) > (?5, max(?6, ?16 - 1))
    UNION ALL
    SELECT * FROM aq_copy INDEXED BY aq_copy_ready
    WHERE state = 'ready' AND group_key IS NULL AND location = ?1 AND reader = ?2 AND (rank, seq, consumer) > (?5, ?6, ?7)
    UNION ALL
    SELECT * FROM aq_copy INDEXED BY aq_copy_waiting
    WHERE state = 'waiting' AND group_key IS NULL AND location = ?1 AND reader = ?2 AND due_at <= ?3
    UNION ALL
    SELECT head.* FROM name CROSS JOIN aq_copy head INDEXED BY aq_copy_grouped
    ON head.location = ?1 AND head.reader = ?2 AND head.group_key = name.group_key AND head.seq = (
        SELECT seq FROM aq_copy INDEXED BY aq_copy_grouped
        WHERE location = ?1 AND reader = ?2 AND group_key = name.group_key
          AND (holder = ?18 AND seq IN (SELECT value FROM json_each(?17))) IS NOT TRUE
        ORDER BY seq LIMIT 1)
    ORDER BY rank, seq, consumer LIMIT -1
)
