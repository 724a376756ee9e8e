WITH labelled AS (
    SELECT queue_id, seq FROM aq_message WHERE id = ?8
    UNION ALL
    SELECT queue_id, seq FROM aq_message WHERE ?8 IS NULL AND correlation = ?9
), candidate AS (
    SELECT c.* FROM labelled CROSS JOIN aq_copy c USING (queue_id, seq)
    ORDER BY iif(?4 IN ('stored', 'dead'), 0, c.rank), c.seq, c.consumer LIMIT -1
)
