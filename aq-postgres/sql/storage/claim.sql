-- hold: 'lease', 'remove' or 'lock'. take: 'first', 'first_group', or 'among' the keys given.
-- most_bytes and isolates_suspects bound it as store::fitting does, and no copy beyond them is locked.
-- A copy whose last removal was rolled back has that counted before it is taken: here if "repair"
-- is set, and otherwise by the caller, to whom it is reported, on a connection that will commit.
CREATE OR REPLACE FUNCTION aq.t0_claim(
    caller aq.caller, source bigint, known_version bigint, who text, most bigint, hold text,
    client bigint, lease_token bigint, only_buffered boolean, bodies boolean, repair boolean,
    take text, homes bigint[], seqs bigint[], consumers text[], early boolean, out_of_turn boolean,
    holding bigint[] DEFAULT NULL, era bigint DEFAULT NULL, ranks integer[] DEFAULT NULL, floors bigint[] DEFAULT NULL,
    most_bytes bigint DEFAULT NULL, isolates_suspects boolean DEFAULT false)
RETURNS SETOF aq.found LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    ignored text := pg_advisory_xact_lock_shared(aq.lock_key('dequeue', source));
    refusal text := aq.refusal(caller, source, known_version, 'dequeue', ARRAY[who]);
    -- An unchecked copy may not be the subscriber's, so it takes the privilege on the whole queue.
    only_checked boolean := caller <> current_user AND NOT aq.may(caller, source, 'dequeue');
    now bigint := aq.now();
    next_xid bigint := aq.next_xid();
    heed_marks boolean;
    held tid[];
    marked tid[];
    is_plain boolean;
    saw_any boolean;
BEGIN
    IF refusal IS NOT NULL THEN
        RETURN NEXT aq.remark(NULL, refusal);
        RETURN;
    ELSIF (era = aq.era()) IS NOT TRUE THEN
        ranks := '{-2147483648}';
        floors := '{0}';
    END IF;

    -- The usual case in one short statement: only fresh copies are due, and those at the head have
    -- no group and no mark, and fit. The lateral join locks them one by one, in order, until the limit
    -- is met. It locks none behind one that is not plain, which could otherwise be overtaken.
    IF take = 'first' AND only_buffered IS NULL THEN
        SELECT array_agg(tid) FILTER (WHERE tid IS NOT NULL), bool_and(tid IS NOT NULL) INTO held, is_plain FROM (
            SELECT locked.tid FROM (
                SELECT tid, bool_and(head.is_plain) OVER ahead AND (sum(size) OVER ahead - size >= most_bytes) IS NOT TRUE AS is_plain
                FROM generate_subscripts(ranks, 1) i, LATERAL (
                    SELECT ctid AS tid,
                           group_key IS NULL AND (unchecked IS NULL OR NOT only_checked)
                               AND (xmax = 0 OR aq.xact_status(xmax, next_xid) <> 'aborted') IS TRUE AS is_plain,
                           CASE WHEN most > 1 THEN (SELECT bytes FROM aq.t0_size(c.ctid, bodies)) END AS size
                    FROM aq.t0_copy c
                    WHERE location = source AND state = 'fresh' AND reader = who
                      AND (rank, arrival) >= (ranks[i], floors[i]) AND rank <= coalesce(ranks[i + 1] - 1, 2147483647)
                      AND (expires_at <= now) IS NOT TRUE
                    ORDER BY rank, arrival OFFSET 0) head
                WINDOW ahead AS (ROWS UNBOUNDED PRECEDING)
            ) k LEFT JOIN LATERAL (
                SELECT ctid AS tid FROM aq.t0_copy WHERE ctid = k.tid AND k.is_plain AND (state = 'fresh') IS TRUE
                FOR UPDATE SKIP LOCKED
            ) locked ON true
            WHERE (locked.tid IS NOT NULL OR NOT k.is_plain)
              AND NOT EXISTS (SELECT FROM aq.t0_copy WHERE location = source AND state = 'ready' AND reader = who)
              AND NOT EXISTS (SELECT FROM aq.t0_copy
                              WHERE location = source AND state = 'waiting' AND due_at <= now AND reader = who)
            LIMIT most
        ) chosen;
    END IF;

    WHILE is_plain IS NOT TRUE LOOP
        SELECT * INTO held, marked, saw_any
        FROM aq.t0_choose(
            source => source, who => who, most => most, take => take, homes => homes, seqs => seqs, consumers => consumers,
            early => early, out_of_turn => out_of_turn, only_buffered => only_buffered, client => client, holding => holding,
            ranks => ranks, floors => floors, heed_marks => heed_marks IS NOT FALSE, now => now, bodies => bodies,
            most_bytes => most_bytes, isolates_suspects => isolates_suspects, only_checked => only_checked,
            held => CASE WHEN take <> 'first_group' THEN held END);
        EXIT WHEN marked IS NULL;
        -- An older snapshot could not see a repair that is committed elsewhere.
        IF NOT repair AND current_setting('transaction_isolation') = 'read committed' THEN
            RETURN QUERY SELECT (jsonb_populate_record(NULL::aq.found, jsonb_build_object(
                'queue_id', queue_id, 'seq', seq, 'consumer', consumer, 'attempts', attempts,
                'state', 'rolled_back'))).* FROM aq.t0_copy WHERE ctid = ANY (marked);
            RETURN;
        END IF;
        heed_marks := aq.t0_count_rollbacks(marked) > 0;
        now := aq.now();
    END LOOP;

    IF held IS NULL THEN
        RETURN NEXT aq.remark(CASE WHEN seqs <> '{}' THEN 100000
                                   WHEN saw_any THEN aq.t0_retry_in(source, who, now, ranks, floors)
                                   ELSE aq.t0_next_due(source, now) END, NULL);
    ELSIF hold = 'lease' THEN
        -- Not an UPDATE: a rival with an older snapshot would follow that to the leased row and
        -- keep it locked, and so hold up its acknowledgement, until its own transaction ended.
        RETURN QUERY
        WITH taken AS (DELETE FROM aq.t0_copy WHERE ctid = ANY (held) RETURNING *), leased AS (
            INSERT INTO aq.t0_copy (state, holder, token, queue_id, seq, consumer, location, reader, rank, arrival,
                                    version, enqueued_at, due_at, expires_at, attempts, is_sole, buffered,
                                    group_key, dead_reason, last_error, unchecked, shared_losses, is_suspect, is_unsubscribed)
            SELECT 'in_flight', client, lease_token, queue_id, seq, consumer, location, reader, rank, arrival,
                   version, enqueued_at, due_at, expires_at, attempts, is_sole, buffered,
                   group_key, dead_reason, last_error, unchecked, shared_losses, is_suspect, is_unsubscribed
            FROM taken)
        SELECT * FROM aq.t0_read(held, bodies, now, 'in_flight');
        -- A lease that a crash undoes only makes the message ready again.
        ignored := set_config('synchronous_commit', 'off', true);
    ELSE
        IF hold = 'lock' THEN
            PERFORM FROM aq.t0_copy c, LATERAL (
                SELECT FROM aq.t0_message WHERE queue_id = c.queue_id AND seq = c.seq FOR KEY SHARE) m
            WHERE c.ctid = ANY (held) AND NOT c.is_sole;
        END IF;
        RETURN QUERY SELECT * FROM aq.t0_read(held, bodies, now, NULL);
    END IF;
END $$;
