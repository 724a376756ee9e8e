-- Consumed copies stay in the index until a vacuum, and for as long as any old snapshot lives. So
-- that a reader need not walk over them, it keeps floors: for ranks[i], no copy is fresh below
-- floors[i], nor ever will be. The ranks rise from the lowest integer, and so divide all ranks into
-- stretches. A floor is the lower of the first fresh copy and the horizon (see horizon.sql).

-- For each rank, the first fresh copy at or above its floor, or NULL.
CREATE OR REPLACE FUNCTION aq.t0_survey(caller aq.caller, source bigint, who text, ranks integer[], floors bigint[],
                                        OUT era bigint, OUT firsts bigint[])
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM aq.queue WHERE id = source) THEN
        PERFORM aq.require(caller, source, 'dequeue', ARRAY[who]);
        era := aq.era();
        firsts := ARRAY(
            SELECT (SELECT arrival FROM aq.t0_copy
                    WHERE location = source AND state = 'fresh' AND reader = who AND rank = ranks[i] AND arrival >= floors[i]
                    ORDER BY arrival LIMIT 1)
            FROM generate_subscripts(ranks, 1) i);
    END IF;
END $$;
