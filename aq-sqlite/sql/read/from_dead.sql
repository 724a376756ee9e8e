WITH candidate AS (
    SELECT * FROM aq_copy INDEXED BY aq_copy_dead
    WHERE dead_reason IS NOT NULL AND (seq, consumer) > (?6, ?7)
    ORDER BY seq, consumer LIMIT -1
)
