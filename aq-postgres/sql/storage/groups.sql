-- For each client, its leases in the queue as pairs of a reader and a count.
CREATE OR REPLACE FUNCTION aq.t0_holdings(source bigint) RETURNS jsonb
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    SELECT jsonb_object_agg(holder, pairs) FROM (
        SELECT holder, jsonb_agg(jsonb_build_array(reader, copies)) AS pairs FROM (
            SELECT holder, reader, count(*) AS copies FROM aq.t0_copy
            WHERE location = source AND state = 'in_flight' AND holder IS NOT NULL GROUP BY 1, 2) alike
        GROUP BY holder) held
$$;

-- Errors may quote messages, so this takes the privilege that a browse does.
CREATE OR REPLACE FUNCTION aq.t0_dead_groups(caller aq.caller, source bigint, most bigint)
RETURNS TABLE (origin text, consumer text, reason text, error text, copies bigint, first_at bigint, last_at bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM aq.queue WHERE id = source) THEN
        PERFORM aq.require(caller, source, 'dequeue');
        RETURN QUERY
        SELECT aq.queue_name(c.queue_id), c.consumer COLLATE "default", dead_reason, last_error, count(*),
               min(enqueued_at), max(enqueued_at)
        FROM aq.t0_copy c WHERE dead_reason IS NOT NULL AND state <> 'processed' AND source IN (location, c.queue_id)
        GROUP BY c.queue_id, c.consumer, dead_reason, last_error ORDER BY count(*) DESC, max(enqueued_at) DESC LIMIT most;
    END IF;
END $$;
