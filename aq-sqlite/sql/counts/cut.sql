-- ?1 the ranges, as in count.sql; ?2 a number of copies. Gives where each range that has so many can end.
SELECT key, 1 + CASE value ->> 1 WHEN 'exception' THEN (
    SELECT seq FROM aq_copy INDEXED BY aq_copy_buried
    WHERE dead_reason IS NOT NULL AND location = value ->> 0 AND seq >= value ->> 2 AND seq < value ->> 3
    ORDER BY seq LIMIT 1 OFFSET ?2 - 1
) ELSE (
    SELECT seq FROM aq_copy WHERE queue_id = value ->> 0 AND seq >= value ->> 2 AND seq < value ->> 3
    ORDER BY seq LIMIT 1 OFFSET ?2 - 1
) END AS high
FROM json_each(?1) WHERE high IS NOT NULL
