-- A queue table is nearly empty when its statistics are taken and deep when they matter, so the
-- functions that clients call leave the planner no choice but the indexes.

-- Message i has the consumers from copy_starts[i] up to, but not including, copy_starts[i + 1].
-- An array may be NULL if all its elements would be.
CREATE OR REPLACE FUNCTION aq.t0_enqueue(
    caller aq.caller, target bigint, known_version bigint,
    ids uuid[], kinds text[], bodies bytea[], priorities integer[], ranks integer[], delays bigint[],
    expirations bigint[], correlations text[], group_keys text[], senders text[],
    exception_queues text[], attribute_sets text[], are_buffered boolean[], dedup_keys text[],
    copy_starts integer[], consumers text[], unchecked_rules text[], by_transaction boolean,
    OUT refusal text, OUT stored_ids uuid[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    total integer := cardinality(ids);
    now bigint := aq.now();
    scheduled_at bigint := now;
    leader jsonb;
    ignored text := pg_advisory_xact_lock_shared(aq.lock_key('enqueue', target));
BEGIN
    refusal := aq.refusal(caller, target, known_version, 'enqueue');
    IF refusal IS NOT NULL OR total = 0 THEN
        RETURN;
    END IF;
    stored_ids := CASE WHEN dedup_keys IS NULL THEN ids ELSE aq.deduplicate(target, ids, dedup_keys) END;

    IF by_transaction THEN
        leader := nullif(current_setting('aq.group_leader_' || target, true), '');
        IF leader IS NULL THEN
            leader := jsonb_build_object('key', 'tx:' || nextval('aq.seq'), 'at', now, 'rank', ranks[1],
                'priority', priorities[1], 'delay', delays[1], 'expiration', expirations[1]);
            ignored := set_config('aq.group_leader_' || target, leader::text, true);
        END IF;
        scheduled_at := leader ->> 'at';
        group_keys := array_fill(leader ->> 'key', ARRAY[total]);
        ranks := array_fill((leader ->> 'rank')::integer, ARRAY[total]);
        priorities := array_fill((leader ->> 'priority')::integer, ARRAY[total]);
        delays := array_fill((leader ->> 'delay')::bigint, ARRAY[total]);
        expirations := array_fill((leader ->> 'expiration')::bigint, ARRAY[total]);
    END IF;

    WITH new AS (
        SELECT i, nextval('aq.seq') AS seq, scheduled_at + delays[i] AS due_at
        FROM generate_series(1, total) i
        WHERE stored_ids[i] = ids[i] AND copy_starts[i] < copy_starts[i + 1]
    ), message AS (
        INSERT INTO aq.t0_message (queue_id, seq, delay, expiration, id, priority, kind, enqueued_by,
                                   correlation, group_key, sender, exception_queue, attributes, body)
        SELECT target, seq, delays[i], expirations[i], ids[i], priorities[i], kinds[i], caller,
               correlations[i], group_keys[i], senders[i], exception_queues[i], attribute_sets[i], bodies[i]
        FROM new
    )
    INSERT INTO aq.t0_copy (queue_id, seq, location, arrival, version, enqueued_at, due_at, expires_at,
                            rank, state, is_sole, buffered, consumer, reader, group_key, unchecked)
    SELECT target, seq, target, seq, known_version, now, due_at, due_at + expirations[i], ranks[i],
           CASE WHEN due_at > now THEN 'waiting'::aq.copy_state ELSE 'ready' END,
           copy_starts[i + 1] - copy_starts[i] = 1, are_buffered[i] IS TRUE,
           consumers[j], consumers[j], group_keys[i], unchecked_rules[j]
    FROM new, generate_series(copy_starts[i], copy_starts[i + 1] - 1) j;

    IF true = ALL (are_buffered) THEN
        ignored := set_config('synchronous_commit', 'off', true);
    END IF;
    ignored := aq.wake(target);
END $$;

-- Runs as its transaction commits. The lock is released only once the commit is visible, so the
-- numbers rise in the order in which messages appear.
CREATE OR REPLACE FUNCTION aq.t0_stamp() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    stamp bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(aq.lock_key('commit', 0));
    stamp := nextval('aq.seq');
    UPDATE aq.t0_copy SET arrival = stamp WHERE queue_id = new.queue_id AND seq = new.seq;
    RETURN NULL;
END $$;
-- Otherwise anyone could fire it from a table of their own.
REVOKE EXECUTE ON FUNCTION aq.t0_stamp() FROM PUBLIC;
