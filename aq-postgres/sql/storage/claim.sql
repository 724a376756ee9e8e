-- hold: 'lease', 'remove' or 'lock'. take: 'first', 'first_group', or 'among' the keys given.
-- most_bytes and isolates_suspects bound it as aq_store::fitting does, and no copy beyond them is locked.
-- A copy whose last removal was rolled back has that counted before it is taken: here if "repair"
-- is set, and otherwise by the caller, to whom it is reported, on a connection that will commit.
CREATE OR REPLACE FUNCTION aq._t0_claim(
    caller aq.caller, source bigint, known_version bigint, who text, most bigint, hold text,
    client bigint, lease_token bigint, only_buffered boolean, bodies boolean, repair boolean,
    take text, homes bigint[], seqs bigint[], consumers text[], early boolean, out_of_turn boolean,
    holding bigint[] DEFAULT NULL, era bigint DEFAULT NULL, ranks integer[] DEFAULT NULL, floors bigint[] DEFAULT NULL,
    most_bytes bigint DEFAULT NULL, isolates_suspects boolean DEFAULT false, is_limited boolean DEFAULT false)
RETURNS SETOF aq.found LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    ignored text := pg_advisory_xact_lock_shared(aq._lock_key('dequeue', source));
    refusal text := aq._refusal(caller, source, known_version, 'dequeue', ARRAY[who]);
    -- An unchecked copy may not be the subscriber's, so it takes the privilege on the whole queue.
    only_checked boolean := caller <> current_user AND NOT aq._may(caller, source, 'dequeue');
    now bigint := aq._now();
    next_xid bigint := aq._next_xid();
    too_heavy constant float8 := 2e15;
    room float8 := coalesce(most_bytes, 1000000000000000);
    heed_marks boolean;
    held tid[];
    marked tid[];
    is_plain boolean;
    saw_any boolean;
    allowed bigint;
    limited_for bigint;
    is_choosing boolean;
    has_ended_waits boolean;
    has_looked_again boolean := false;
BEGIN
    IF refusal IS NOT NULL THEN
        RETURN NEXT aq._remark(NULL, refusal);
        RETURN;
    ELSIF (era = aq._era()) IS NOT TRUE THEN
        ranks := '{-2147483648}';
        floors := '{0}';
    END IF;

    IF is_limited THEN
        IF aq._cannot_count_in_flight(source, who) THEN
            IF hold = 'lease' THEN
                -- The client answers this by using READ COMMITTED.
                RAISE serialization_failure;
            END IF;
            RETURN NEXT aq._remark(NULL, 'snapshot');
            RETURN;
        END IF;
        -- Under a snapshot the wait would only make a serialization failure likelier.
        is_choosing := CASE WHEN current_setting('transaction_isolation') = 'read committed' THEN aq._begin_choosing(source) END;
        now := aq._now();
        SELECT * INTO allowed, limited_for FROM aq._t0_allowance(source, who, now);
        IF allowed = 0 OR most = 0 THEN
            PERFORM aq._end_choosing(source, is_choosing);
            RETURN NEXT aq._remark(limited_for, NULL, is_cut => allowed = 0 AND EXISTS (
                SELECT FROM aq._t0_due_above(ranks, floors, source, who, now, -2147483648, 0, '', 0, true, false)));
            RETURN;
        ELSIF take <> 'first_group' OR most_bytes IS NOT NULL THEN
            most := least(most, allowed);
        END IF;
    ELSIF who <> '' THEN
        -- A verdict that is being written would hide its copy (see unchecked.sql).
        PERFORM FROM aq._t0_unchecked(source) WHERE reader = who ORDER BY seq LIMIT 1;
        IF FOUND AND current_setting('transaction_isolation') = 'read committed' THEN
            is_choosing := aq._begin_choosing(source);
            now := aq._now();
        END IF;
    END IF;

    -- The usual case in one short statement: only fresh copies are due, and those at the head are *plain*,
    -- having no group and no mark, and fit. The lateral join locks them one by one, in order, until the limit
    -- is met. A copy that is not plain weighs too much to fit, so none behind it is locked, which could
    -- overtake it; it gives a NULL, and _t0_choose goes on from there.
    IF take = 'first' AND only_buffered IS NULL THEN
        held := ARRAY(
            SELECT locked.tid FROM (
                SELECT tid, weight < too_heavy AND sum(weight) OVER (ROWS UNBOUNDED PRECEDING) - weight < room AS fits
                FROM generate_subscripts(ranks, 1) i, LATERAL (
                    SELECT ctid AS tid,
                           CASE WHEN group_key IS NOT NULL OR unchecked IS NOT NULL AND only_checked THEN too_heavy
                                WHEN xmax <> 0 AND (aq._xact_status(xmax, next_xid) <> 'aborted') IS NOT TRUE THEN too_heavy
                                WHEN most = 1 THEN 0 ELSE coalesce(size, room) END AS weight
                    FROM aq.t0_copy
                    WHERE location = source AND state = 'fresh' AND reader = who
                      AND (rank, arrival) >= (ranks[i], floors[i]) AND rank <= coalesce(ranks[i + 1] - 1, 2147483647)
                      AND (expires_at <= now) IS NOT TRUE
                    ORDER BY rank, arrival OFFSET 0) head
            ) k LEFT JOIN LATERAL (
                SELECT ctid AS tid FROM aq.t0_copy WHERE ctid = k.tid AND k.fits AND (state = 'fresh') IS TRUE
                FOR UPDATE SKIP LOCKED
            ) locked ON true
            WHERE (locked.tid IS NOT NULL OR NOT k.fits)
              AND NOT EXISTS (SELECT FROM aq.t0_copy WHERE location = source AND state = 'ready' AND reader = who)
              AND NOT EXISTS (SELECT FROM aq.t0_copy
                              WHERE location = source AND state = 'waiting' AND due_at <= now AND reader = who)
            LIMIT most);
        is_plain := held[cardinality(held)] IS NOT NULL;
        IF NOT is_plain THEN
            held := nullif(array_remove(held, NULL), '{}');
        END IF;
    END IF;

    WHILE is_plain IS NOT TRUE LOOP
        has_ended_waits := EXISTS (SELECT FROM aq.t0_copy
                                   WHERE location = source AND state = 'waiting' AND due_at <= now AND reader = who);
        IF has_ended_waits THEN
            PERFORM aq._wait_for_readying(source);
            now := aq._now();
        END IF;
        SELECT * INTO held, marked, saw_any
        FROM aq._t0_choose(
            source => source, who => who, most => most, take => take, homes => homes, seqs => seqs, consumers => consumers,
            early => early, out_of_turn => out_of_turn, only_buffered => only_buffered, client => client, holding => holding,
            ranks => ranks, floors => floors, heed_marks => heed_marks IS NOT FALSE, now => now, bodies => bodies,
            most_bytes => most_bytes, isolates_suspects => isolates_suspects, only_checked => only_checked,
            held => CASE WHEN take <> 'first_group' THEN held END);
        IF marked IS NULL THEN
            -- The time manager may have begun just after the wait for it.
            EXIT WHEN held IS NOT NULL OR NOT has_ended_waits OR has_looked_again;
            has_looked_again := true;
            CONTINUE;
        END IF;
        -- An older snapshot could not see a repair that is committed elsewhere.
        IF NOT repair AND current_setting('transaction_isolation') = 'read committed' THEN
            RETURN QUERY SELECT (jsonb_populate_record(NULL::aq.found, jsonb_build_object(
                'queue_id', queue_id, 'seq', seq, 'consumer', consumer, 'attempts', attempts,
                'state', 'rolled_back'))).* FROM aq.t0_copy WHERE ctid = ANY (marked);
            PERFORM aq._end_choosing(source, is_choosing);
            RETURN;
        END IF;
        heed_marks := aq._t0_count_rollbacks(marked) > 0;
        now := aq._now();
    END LOOP;

    IF is_choosing AND NOT is_limited OR is_limited AND held IS NULL THEN
        PERFORM aq._end_choosing(source, is_choosing);
    ELSIF is_limited THEN
        SELECT * INTO allowed, limited_for
        FROM aq._t0_admit(source, who, cardinality(held), take = 'first_group' AND most_bytes IS NULL);
        PERFORM aq._end_choosing(source, is_choosing);
        PERFORM aq._t0_mark_as_locked(held[allowed + 1:]) WHERE hold <> 'lease';
        IF allowed = 0 THEN
            RETURN NEXT aq._remark(limited_for, NULL, is_cut => true);
            RETURN;
        END IF;
        held := held[:allowed];
    END IF;

    IF held IS NULL THEN
        RETURN NEXT aq._remark(CASE WHEN seqs <> '{}' THEN 100000
                                   WHEN saw_any THEN aq._t0_retry_in(source, who, now, ranks, floors)
                                   ELSE aq._t0_next_due(source, now) END, NULL);
    ELSIF hold = 'lease' THEN
        -- Not an UPDATE: a rival with an older snapshot would follow that to the leased row and
        -- keep it locked, and so hold up its acknowledgement, until its own transaction ended.
        RETURN QUERY
        WITH taken AS (DELETE FROM aq.t0_copy WHERE ctid = ANY (held) RETURNING *), leased AS (
            INSERT INTO aq.t0_copy (state, holder, token, queue_id, seq, consumer, location, reader, rank, arrival,
                                    version, enqueued_at, due_at, expires_at, attempts, is_sole, buffered,
                                    group_key, dead_reason, last_error, unchecked, shared_losses, is_suspect, is_unsubscribed,
                                    dequeued_at, errors, postponements, leased_at)
            SELECT 'in_flight', client, lease_token, queue_id, seq, consumer, location, reader, rank, arrival,
                   version, enqueued_at, due_at, expires_at, attempts, is_sole, buffered,
                   group_key, dead_reason, last_error, unchecked, shared_losses, is_suspect, is_unsubscribed,
                   dequeued_at, errors, postponements, now
            FROM taken)
        SELECT * FROM aq._t0_read(held, bodies, now, 'in_flight');
        -- A lease that a crash undoes only makes the message ready again.
        ignored := set_config('synchronous_commit', 'off', true);
    ELSE
        IF hold = 'lock' THEN
            PERFORM aq._t0_mark_as_locked(held);
        END IF;
        RETURN QUERY SELECT * FROM aq._t0_read(held, bodies, now, NULL);
    END IF;
END $$;
