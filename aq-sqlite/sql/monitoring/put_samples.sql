-- ?1 the time, ?2 the samples
INSERT INTO aq_sample
WITH s AS (SELECT jsonb(value) AS row FROM json_each(?2) LIMIT -1 OFFSET 0)
SELECT ?1, row ->> 0, row ->> 1, row ->> 2, row ->> 3, row ->> 4, row ->> 5, row ->> 6, row ->> 7, row ->> 8,
       row ->> 9, row ->> 10
FROM s
