-- ?1 queue, ?2 now
WITH present AS (
    SELECT queue_id, seq, consumer, reader, enqueued_at, dead_reason IS NOT NULL AS is_dead,
           CASE WHEN location <> ?1 THEN 'dead'
                WHEN state = 'fresh' OR state = 'waiting' AND due_at <= ?2 THEN 'ready' ELSE state END AS state
    FROM (SELECT * FROM aq_copy WHERE queue_id = ?1
          UNION ALL
          SELECT * FROM aq_copy INDEXED BY aq_copy_dead WHERE dead_reason IS NOT NULL AND location = ?1)
    WHERE state <> 'processed' OR (location = ?1 AND due_at > ?2)
), counted (consumer, state, age, enqueued, dequeued) AS (
    SELECT iif(state = 'dead', consumer, reader), state, ?2 - enqueued_at, 0, 0 FROM present
    UNION ALL
    SELECT NULL, state, ?2 - min(enqueued_at), 0, 0 FROM present p
    WHERE state <> 'processed' OR is_dead OR NOT EXISTS (
        SELECT 1 FROM aq_copy WHERE queue_id = p.queue_id AND seq = p.seq
                                AND location = ?1 AND state <> 'processed')
    GROUP BY seq, state, iif(is_dead, consumer, NULL)
    UNION ALL SELECT consumer, NULL, NULL, enqueued, dequeued FROM aq_total WHERE queue_id = ?1
    UNION ALL SELECT NULL, NULL, NULL, 0, dequeued FROM aq_total WHERE queue_id = ?1
    UNION ALL SELECT NULL, NULL, NULL, enqueued, 0 FROM aq_queue WHERE id = ?1
)
SELECT consumer,
       count(*) FILTER (WHERE state = 'ready') AS ready,
       count(*) FILTER (WHERE state = 'waiting') AS waiting,
       count(*) FILTER (WHERE state = 'in_flight') AS in_flight,
       count(*) FILTER (WHERE state = 'processed') AS processed,
       count(*) FILTER (WHERE state = 'dead') AS dead,
       max(age) FILTER (WHERE state = 'ready') AS oldest_ready_age,
       CAST(total(age) FILTER (WHERE state = 'ready') AS INTEGER) AS total_wait,
       sum(enqueued) AS enqueued, sum(dequeued) AS dequeued
FROM counted GROUP BY consumer
