WITH candidate AS (
    SELECT * FROM aq_copy WHERE queue_id = ?1 AND (seq, consumer) > (?6, ?7)
    ORDER BY seq, consumer LIMIT -1
)
