-- view: 'takeable' and 'queued' go by order of delivery, 'stored' and 'dead' by key. Outside a
-- transaction, 'takeable' leaves out what open transactions hold.
CREATE OR REPLACE FUNCTION aq.t0_scan(
    caller aq.caller, source bigint, known_version bigint, view text, who text, only_id uuid,
    only_correlation text, after_rank integer, after_arrival bigint, after_seq bigint,
    after_consumer text, most bigint, bodies boolean, is_exception boolean, in_transaction boolean)
RETURNS SETOF aq.found LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    refusal text := aq.refusal(caller, source, known_version, 'dequeue');
    now bigint := aq.now();
    by_key boolean := view IN ('stored', 'dead');
    -- Each way to the candidates has an index, and gives them in the view's order.
    way text := CASE WHEN only_id IS NOT NULL OR only_correlation IS NOT NULL THEN 'label'
                     WHEN NOT by_key THEN 'reader'
                     WHEN view = 'dead' OR is_exception THEN 'dead' ELSE 'queue' END;
    tids tid[];
BEGIN
    IF refusal IS NOT NULL THEN
        RETURN NEXT aq.remark(NULL, refusal);
        RETURN;
    END IF;
    tids := ARRAY(
        SELECT candidate.tid FROM (
            (SELECT c.tid FROM (
                 SELECT queue_id, seq FROM aq.t0_message WHERE id = only_id
                 UNION ALL
                 SELECT queue_id, seq FROM aq.t0_message WHERE only_id IS NULL AND correlation = only_correlation
             ) m, LATERAL (
                 SELECT ctid AS tid, * FROM aq.t0_copy WHERE queue_id = m.queue_id AND seq = m.seq OFFSET 0) c
             WHERE way = 'label'
             ORDER BY CASE WHEN NOT by_key THEN ARRAY[c.rank, c.arrival] END, c.seq, c.consumer)
            UNION ALL
            (SELECT tid FROM (
                 SELECT tid, rank, arrival, consumer
                 FROM aq.t0_due(source, who, now, after_rank, after_arrival, after_consumer)
                 UNION ALL
                 (SELECT ctid, rank, arrival, consumer FROM aq.t0_copy
                  WHERE view = 'queued' AND state = 'in_flight' AND location = source AND reader = who
                  ORDER BY rank, arrival, consumer OFFSET 0)) queued
             WHERE way = 'reader' ORDER BY rank, arrival, consumer)
            UNION ALL
            (SELECT ctid FROM aq.t0_copy
             WHERE way = 'dead' AND dead_reason IS NOT NULL AND (seq, consumer) > (after_seq, after_consumer)
             ORDER BY seq, consumer)
            UNION ALL
            (SELECT ctid FROM aq.t0_copy
             WHERE way = 'queue' AND queue_id = source AND (seq, consumer) > (after_seq, after_consumer)
             ORDER BY seq, consumer)
        ) candidate, LATERAL (
            SELECT FROM aq.t0_copy c WHERE c.ctid = candidate.tid AND CASE
                WHEN by_key THEN
                    (c.seq, c.consumer) > (after_seq, after_consumer) AND (c.consumer = who) IS NOT FALSE
                    AND CASE view
                        WHEN 'stored' THEN c.location = source AND (c.state <> 'processed' OR c.due_at > now)
                        ELSE c.dead_reason IS NOT NULL AND c.state <> 'processed' AND source IN (c.location, c.queue_id) END
                WHEN c.location <> source OR c.reader <> who
                     OR (c.rank, c.arrival, c.consumer) <= (after_rank, after_arrival, after_consumer) THEN false
                WHEN c.state = 'in_flight' THEN view = 'queued'
                WHEN c.expires_at <= now OR NOT aq.is_due(c.state, c.due_at, now, false) THEN false
                WHEN view = 'queued' THEN true
                WHEN NOT in_transaction AND c.xmax <> 0 AND aq.xact_status(c.xmax) = 'in progress' THEN false
                ELSE c.group_key IS NULL OR aq.t0_has_turn(source, who, c.group_key, c.arrival, false) END
            OFFSET 0) shown
        LIMIT most);
    RETURN QUERY SELECT * FROM aq.t0_read(tids, bodies, now);
    IF NOT by_key AND cardinality(tids) < most THEN
        RETURN NEXT aq.remark(aq.t0_retry_in(source, who, now), NULL);
    END IF;
END $$;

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
    WITH present AS (
        SELECT seq, consumer, reader, enqueued_at, queue_id = source AS is_own,
               CASE WHEN state = 'processed' AND (location <> source OR due_at <= now) THEN NULL
                    WHEN location <> source THEN 'dead'
                    WHEN state = 'waiting' AND due_at <= now THEN 'ready' ELSE state::text END AS state,
               dead_reason IS NOT NULL AS is_dead
        FROM (SELECT * FROM aq.t0_copy WHERE queue_id = source
              UNION ALL SELECT * FROM aq.t0_copy WHERE dead_reason IS NOT NULL AND location = source) c
    ), departed AS (
        SELECT * FROM aq.total WHERE queue_id = source UNION ALL SELECT * FROM aq.tally WHERE queue_id = source
    ), counted (consumer, state, age, enqueued, dequeued) AS (
        SELECT CASE WHEN is_own THEN consumer ELSE reader END, state, now - enqueued_at, is_own::integer, 0 FROM present
        UNION ALL
        SELECT NULL, state, now - enqueued_at, 0, 0 FROM present WHERE is_dead
        UNION ALL
        SELECT NULL, unnest(ARRAY[
                   NULL, CASE WHEN bool_or(state = 'ready') THEN 'ready' END,
                   CASE WHEN bool_or(state = 'waiting') THEN 'waiting' END,
                   CASE WHEN bool_or(state = 'in_flight') THEN 'in_flight' END,
                   CASE WHEN bool_and(state = 'processed') FILTER (WHERE NOT is_dead) THEN 'processed' END]),
               now - min(enqueued_at), unnest(ARRAY[1]), 0
        FROM present WHERE is_own GROUP BY seq
        UNION ALL SELECT consumer, NULL, NULL, copies_gone, dequeued FROM departed
        UNION ALL SELECT NULL, NULL, NULL, messages_gone, dequeued FROM departed
        UNION ALL SELECT NULL, NULL, NULL, 0, 0
    )
    SELECT consumer COLLATE "default",
           count(*) FILTER (WHERE state = 'ready'), count(*) FILTER (WHERE state = 'waiting'),
           count(*) FILTER (WHERE state = 'in_flight'), count(*) FILTER (WHERE state = 'processed'),
           count(*) FILTER (WHERE state = 'dead'), max(age) FILTER (WHERE state = 'ready'),
           least(coalesce(sum(age) FILTER (WHERE state = 'ready'), 0), 9e18)::bigint,
           coalesce(sum(enqueued), 0)::bigint, sum(dequeued)::bigint
    FROM counted GROUP BY consumer;
END $$;

CREATE OR REPLACE FUNCTION aq.t0_buffered_backlog(caller aq.caller, source bigint, sent_by text) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM aq.queue WHERE id = source) THEN
        RETURN 0;
    END IF;
    PERFORM aq.require(caller, source, 'enqueue');
    RETURN (SELECT count(DISTINCT seq) FROM aq.t0_copy c WHERE buffered AND location = source
            AND (SELECT sender IS NOT DISTINCT FROM sent_by FROM aq.t0_message WHERE queue_id = source AND seq = c.seq));
END $$;

CREATE OR REPLACE FUNCTION aq.t0_leases(caller aq.caller, source bigint, client bigint)
RETURNS TABLE (queue_id bigint, seq bigint, consumer text, token bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM aq.queue WHERE id = source) AND aq.may(caller, source, 'dequeue') THEN
        RETURN QUERY SELECT c.queue_id, c.seq, c.consumer COLLATE "default", c.token FROM aq.t0_copy c
        WHERE c.state = 'in_flight' AND c.location = source AND c.holder = client;
    END IF;
END $$;
