-- A row for each consumer, and one with a NULL consumer that counts messages instead of copies.
CREATE OR REPLACE FUNCTION aq.t0_stats(caller aq.caller, source bigint)
RETURNS TABLE (consumer text, ready bigint, waiting bigint, in_flight bigint, processed bigint, dead bigint,
               oldest_ready_age bigint, total_wait bigint, enqueued bigint, dequeued bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
#variable_conflict use_column
DECLARE
    now bigint := aq.now();
BEGIN
    IF NOT EXISTS (SELECT FROM aq.queue WHERE id = source) THEN
        RETURN;
    END IF;
    PERFORM aq.require(caller, source, 'any');
    RETURN QUERY
    WITH present AS NOT MATERIALIZED (
        SELECT seq, consumer, reader, is_sole, now - enqueued_at AS age, queue_id = source AS is_own,
               CASE WHEN state = 'processed' AND (location <> source OR due_at <= now) THEN NULL
                    WHEN location <> source THEN 'dead'
                    WHEN aq.is_due(state, due_at, now, false) THEN 'ready' ELSE state::text END AS state,
               dead_reason IS NOT NULL AS is_dead
        FROM (SELECT * FROM aq.t0_copy WHERE queue_id = source
              UNION ALL SELECT * FROM aq.t0_copy WHERE dead_reason IS NOT NULL AND location = source) c
    ), alike AS (
        SELECT CASE WHEN is_own THEN consumer ELSE reader END AS consumer, state, is_own, is_dead, is_sole,
               count(*) AS copies, max(age) AS oldest, sum(age) AS ages
        FROM present GROUP BY 1, 2, 3, 4, 5
    ), departed AS (
        SELECT * FROM aq.total WHERE queue_id = source UNION ALL SELECT * FROM aq.tally WHERE queue_id = source
    ), counted (consumer, state, number, oldest, ages, enqueued, dequeued) AS (
        SELECT consumer, state, copies, oldest, ages, copies * is_own::integer, 0 FROM alike
        UNION ALL
        -- A sole copy stands for its message, and so does each dead letter.
        SELECT NULL, state, copies, oldest, ages, copies * (is_own AND is_sole)::integer, 0 FROM alike
        WHERE is_dead OR is_sole
        UNION ALL
        SELECT NULL, unnest(ARRAY[
                   NULL, CASE WHEN bool_or(state = 'ready') THEN 'ready' END,
                   CASE WHEN bool_or(state = 'waiting') THEN 'waiting' END,
                   CASE WHEN bool_or(state = 'in_flight') THEN 'in_flight' END,
                   CASE WHEN bool_and(state = 'processed') FILTER (WHERE NOT is_dead) THEN 'processed' END]),
               1, max(age), max(age), unnest(ARRAY[1]), 0
        FROM present WHERE is_own AND NOT is_sole AND EXISTS (SELECT FROM alike WHERE NOT is_sole) GROUP BY seq
        UNION ALL
        SELECT NULL, NULL, 0, NULL, NULL, count(*), 0
        FROM (SELECT DISTINCT unnest(seqs) AS seq FROM aq.t0_leftover WHERE queue_id = source) noted
        WHERE (SELECT seq FROM aq.t0_copy WHERE queue_id = source AND seq = noted.seq LIMIT 1) IS NULL
          AND (SELECT seq FROM aq.t0_message WHERE queue_id = source AND seq = noted.seq) IS NOT NULL
        UNION ALL SELECT consumer, NULL, 0, NULL, NULL, copies_gone, dequeued FROM departed
        UNION ALL SELECT NULL, NULL, 0, NULL, NULL, messages_gone, dequeued FROM departed
    )
    SELECT consumer COLLATE "default",
           coalesce(sum(number) FILTER (WHERE state = 'ready'), 0)::bigint,
           coalesce(sum(number) FILTER (WHERE state = 'waiting'), 0)::bigint,
           coalesce(sum(number) FILTER (WHERE state = 'in_flight'), 0)::bigint,
           coalesce(sum(number) FILTER (WHERE state = 'processed'), 0)::bigint,
           coalesce(sum(number) FILTER (WHERE state = 'dead'), 0)::bigint, max(oldest) FILTER (WHERE state = 'ready'),
           least(coalesce(sum(ages) FILTER (WHERE state = 'ready'), 0), 9e18)::bigint,
           coalesce(sum(enqueued), 0)::bigint, sum(dequeued)::bigint
    FROM counted GROUP BY consumer;
END $$;
