WITH candidate AS (
    SELECT c.* FROM json_each(?15) k CROSS JOIN aq_copy c
    ON c.queue_id = k.value ->> 0 AND c.seq = k.value ->> 1 AND c.consumer = k.value ->> 2
    ORDER BY c.rank, c.seq, c.consumer LIMIT -1
)
