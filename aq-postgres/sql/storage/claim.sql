-- hold: 'lease', 'remove' or 'lock'. take: 'first', 'first_group', or 'among' the keys given.
-- A copy whose last removal was rolled back has that counted before it is taken: here if "repair"
-- is set, and otherwise by the caller, to whom it is reported, on a connection that will commit.
CREATE OR REPLACE FUNCTION aq.t0_claim(
    caller aq.caller, source bigint, known_version bigint, who text, most bigint, hold text,
    client bigint, lease_token bigint, only_buffered boolean, bodies boolean, repair boolean,
    take text, homes bigint[], seqs bigint[], consumers text[], early boolean, out_of_turn boolean)
RETURNS SETOF aq.found LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    ignored text := pg_advisory_xact_lock_shared(aq.lock_key('dequeue', source));
    refusal text := aq.refusal(caller, source, known_version, 'dequeue');
    now bigint := aq.now();
    heed_marks boolean := true;
    held tid[];
    marked tid[];
    members tid[];
BEGIN
    IF refusal IS NOT NULL THEN
        RETURN NEXT aq.remark(NULL, refusal);
        RETURN;
    END IF;
    LOOP
        -- The lateral join locks candidates one by one, in order, until the limit is met.
        SELECT array_agg(tid) FILTER (WHERE NOT is_marked), array_agg(tid) FILTER (WHERE is_marked)
        INTO held, marked FROM (
            SELECT coalesce(locked.tid, k.tid) AS tid, k.is_marked
            FROM (
                SELECT tid, arrival, group_key,
                       heed_marks AND locker <> 0 AND aq.t0_was_rolled_back(locker, queue_id, seq, is_sole) AS is_marked
                FROM (
                    SELECT * FROM aq.t0_due(source, who, now, -2147483648, 0, '') WHERE take <> 'among'
                    UNION ALL
                    (SELECT c.* FROM generate_subscripts(seqs, 1) i, LATERAL (
                         SELECT ctid, xmax, rank, arrival, consumer, queue_id, seq, is_sole, buffered, group_key, expires_at
                         FROM aq.t0_copy WHERE queue_id = homes[i] AND seq = seqs[i] AND consumer = consumers[i]
                           AND aq.is_due(state, due_at, now, early) OFFSET 0) c
                     WHERE take = 'among' ORDER BY rank, arrival, consumer)
                ) due
                WHERE (expires_at <= now) IS NOT TRUE AND (buffered = only_buffered) IS NOT FALSE
                  -- A cheap first test, which t0_hold_group repeats with what is committed by then.
                  AND (group_key IS NULL OR out_of_turn OR arrival = (
                           SELECT arrival FROM aq.t0_copy
                           WHERE location = source AND reader = who AND group_key = due.group_key
                           ORDER BY arrival LIMIT 1))
                OFFSET 0
            ) k LEFT JOIN LATERAL (
                SELECT c.ctid AS tid FROM aq.t0_copy c
                WHERE c.ctid = k.tid
                  AND CASE WHEN k.is_marked OR c.location <> source OR c.reader <> who
                                OR NOT aq.is_due(c.state, c.due_at, now, early) THEN false
                           WHEN k.group_key IS NULL THEN true
                           ELSE aq.t0_hold_group(source, who, k.group_key, k.arrival, out_of_turn) END
                FOR UPDATE SKIP LOCKED
            ) locked ON true
            WHERE k.is_marked OR locked.tid IS NOT NULL
            LIMIT CASE WHEN take = 'first_group' THEN 1 ELSE most END
        ) chosen;

        IF take = 'first_group' AND coalesce(held, marked) IS NOT NULL THEN
            members := aq.t0_due_members((coalesce(held, marked))[1], now);
            marked := nullif(ARRAY(
                SELECT ctid FROM aq.t0_copy WHERE ctid = ANY (members) AND heed_marks AND xmax <> 0
                  AND aq.t0_was_rolled_back(xmax, queue_id, seq, is_sole)), '{}');
            IF marked IS NULL AND held IS NOT NULL THEN
                held := ARRAY(SELECT ctid FROM aq.t0_copy
                              WHERE ctid = ANY (members[:least(most, cardinality(members))])
                                AND aq.is_due(state, due_at, now, false) FOR UPDATE);
            END IF;
        END IF;
        EXIT WHEN marked IS NULL;

        -- An older snapshot could not see a repair that is committed elsewhere.
        IF NOT repair AND current_setting('transaction_isolation') = 'read committed' THEN
            RETURN QUERY SELECT (jsonb_populate_record(NULL::aq.found, jsonb_build_object(
                'queue_id', queue_id, 'seq', seq, 'consumer', consumer, 'attempts', attempts,
                'was_rolled_back', true))).* FROM aq.t0_copy WHERE ctid = ANY (marked);
            RETURN;
        END IF;
        heed_marks := aq.t0_count_rollbacks(marked) > 0;
        now := aq.now();
    END LOOP;

    IF held IS NULL THEN
        RETURN NEXT aq.remark(CASE WHEN seqs <> '{}' THEN 100000 ELSE aq.t0_retry_in(source, who, now) END, NULL);
        RETURN;
    ELSIF hold = 'lease' THEN
        -- Not an UPDATE: a rival with an older snapshot would follow that to the leased row and
        -- keep it locked, and so hold up its acknowledgement, until its own transaction ended.
        WITH taken AS (DELETE FROM aq.t0_copy WHERE ctid = ANY (held) RETURNING *), leased AS (
            INSERT INTO aq.t0_copy (state, holder, token, queue_id, seq, consumer, location, reader, rank, arrival,
                                    version, enqueued_at, due_at, expires_at, attempts, is_sole, buffered,
                                    group_key, dead_reason, last_error, unchecked)
            SELECT 'in_flight', client, lease_token, queue_id, seq, consumer, location, reader, rank, arrival,
                   version, enqueued_at, due_at, expires_at, attempts, is_sole, buffered,
                   group_key, dead_reason, last_error, unchecked
            FROM taken RETURNING ctid AS tid)
        SELECT array_agg(tid) INTO held FROM leased;
        -- A lease that a crash undoes only makes the message ready again.
        ignored := set_config('synchronous_commit', 'off', true);
    ELSIF hold = 'lock' THEN
        PERFORM FROM aq.t0_copy c, LATERAL (
            SELECT FROM aq.t0_message WHERE queue_id = c.queue_id AND seq = c.seq FOR KEY SHARE) m
        WHERE c.ctid = ANY (held) AND NOT c.is_sole;
    END IF;
    RETURN QUERY SELECT * FROM aq.t0_read(held, bodies, now);
END $$;

-- The lock lasts as long as the claiming transaction; after that a lease is there to be seen.
CREATE OR REPLACE FUNCTION aq.t0_hold_group(source bigint, who text, of_group text, place bigint, out_of_turn boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    -- The server has room for only a few thousand locks, which all its sessions share.
    most_groups constant integer := 1000;
    lock_key bigint := hashtextextended(who || ' ' || of_group, source);
    entry text := lpad(to_hex(lock_key), 16, '0') || ' ';
    locked text COLLATE "C" := coalesce(current_setting('aq.locked_groups', true), '');
BEGIN
    IF NOT aq.t0_has_turn(source, who, of_group, place, out_of_turn) THEN
        RETURN false;
    ELSIF strpos(locked, entry) = 0 THEN
        IF octet_length(locked) >= most_groups * octet_length(entry) THEN
            RETURN false;
        ELSIF NOT pg_try_advisory_xact_lock(lock_key) THEN
            RETURN false;
        END IF;
        PERFORM set_config('aq.locked_groups', locked || entry, true);
    END IF;
    RETURN aq.t0_has_turn(source, who, of_group, place, out_of_turn);
END $$;

-- The members of a copy's group, in order, up to the first that is not due.
CREATE OR REPLACE FUNCTION aq.t0_due_members(leader tid, now bigint) RETURNS tid[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT m.tid FROM aq.t0_copy l, LATERAL (
            SELECT ctid AS tid, bool_and(aq.is_due(state, due_at, now, false)) OVER (ORDER BY arrival) AS is_due
            FROM aq.t0_copy WHERE location = l.location AND reader = l.reader AND group_key = l.group_key
            ORDER BY arrival) m
        WHERE l.ctid = leader AND m.is_due);
END $$;
