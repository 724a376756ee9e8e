-- A queue table is nearly empty when its statistics are taken and deep when they matter, so the
-- functions that clients call leave the planner no choice but the indexes.

-- Message i has the consumers from copy_starts[i] up to, but not including, copy_starts[i + 1].
-- An array may be NULL if all its elements would be. "misses" has an array for each message.
CREATE OR REPLACE FUNCTION aq._t0_enqueue(
    caller aq.caller, source bigint, known_version bigint,
    ids uuid[], kinds text[], bodies bytea[], priorities integer[], ranks integer[], delays bigint[],
    expirations bigint[], correlations text[], group_keys text[], senders text[],
    exception_queues text[], attribute_sets text[], are_buffered boolean[], dedup_keys text[],
    copies_to_free_keys integer[], copy_starts integer[], consumers text[], unchecked_rules text[], by_transaction boolean,
    misses jsonb DEFAULT NULL, delivery_times bigint[] DEFAULT NULL,
    OUT refusal text, OUT stored_ids uuid[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    total integer := cardinality(ids);
    now bigint := aq._now();
    scheduled_at bigint := now;
    leader jsonb;
    first_number bigint;
    seqs bigint[];
    ignored text := pg_advisory_xact_lock_shared(aq._lock_key('enqueue', source));
BEGIN
    refusal := aq._refusal(caller, source, known_version, 'enqueue');
    IF refusal IS NOT NULL OR total = 0 THEN
        RETURN;
    END IF;
    first_number := aq._number_above(known_version);
    stored_ids := CASE WHEN dedup_keys IS NULL THEN ids ELSE aq._deduplicate(source, ids, dedup_keys, copies_to_free_keys) END;
    IF misses IS NOT NULL THEN
        PERFORM aq._add_misses(source, jsonb_agg(miss ORDER BY i))
        FROM jsonb_array_elements(misses) WITH ORDINALITY message (own, i), jsonb_array_elements(own) miss
        WHERE stored_ids[i] = ids[i];
    END IF;
    IF delivery_times IS NOT NULL THEN
        delays := ARRAY(SELECT CASE WHEN at IS NULL THEN delay ELSE greatest(at - now, 0) END
                        FROM unnest(delays, delivery_times) AS asked (delay, at));
    END IF;

    IF by_transaction THEN
        leader := nullif(current_setting('aq.group_leader_' || source, true), '');
        IF leader IS NULL THEN
            leader := jsonb_build_object('key', 'tx:' || first_number, 'at', now, 'rank', ranks[1],
                'priority', priorities[1], 'delay', delays[1], 'expiration', expirations[1], 'deliver_at', delivery_times[1]);
            ignored := set_config('aq.group_leader_' || source, leader::text, true);
        END IF;
        scheduled_at := leader ->> 'at';
        group_keys := array_fill(leader ->> 'key', ARRAY[total]);
        ranks := array_fill((leader ->> 'rank')::integer, ARRAY[total]);
        priorities := array_fill((leader ->> 'priority')::integer, ARRAY[total]);
        delays := array_fill((leader ->> 'delay')::bigint, ARRAY[total]);
        delivery_times := array_fill((leader ->> 'deliver_at')::bigint, ARRAY[total]);
        expirations := array_fill((leader ->> 'expiration')::bigint, ARRAY[total]);
    END IF;

    seqs := ARRAY(SELECT CASE WHEN stored_ids[i] = ids[i] AND copy_starts[i] < copy_starts[i + 1] THEN nextval('aq.seq') END
                  FROM generate_series(1, total) i);
    INSERT INTO aq.t0_message (queue_id, seq, delay, expiration, id, priority, kind, enqueued_by,
                               correlation, group_key, sender, exception_queue, attributes, body, deliver_at, copy_count, dedup_key)
    SELECT source, seqs[i], delays[i], expirations[i], ids[i], priorities[i], kinds[i], caller,
           correlations[i], group_keys[i], senders[i], exception_queues[i], attribute_sets[i], bodies[i], delivery_times[i],
           nullif(copy_starts[i + 1] - copy_starts[i], 1), CASE WHEN copies_to_free_keys[i] IS NOT NULL THEN dedup_keys[i] END
    FROM generate_series(1, total) i WHERE seqs[i] IS NOT NULL;
    INSERT INTO aq.t0_copy (queue_id, seq, location, arrival, version, enqueued_at, due_at, expires_at,
                            rank, state, is_sole, buffered, consumer, reader, group_key, unchecked, size)
    SELECT source, seqs[i], source, seqs[i], known_version, now, scheduled_at + delays[i],
           scheduled_at + delays[i] + expirations[i], ranks[i],
           CASE WHEN scheduled_at + delays[i] > now THEN 'waiting'::aq.copy_state ELSE 'fresh' END,
           copy_starts[i + 1] - copy_starts[i] = 1, are_buffered[i] IS TRUE,
           consumers[j], consumers[j], group_keys[i], unchecked_rules[j],
           octet_length(bodies[i]) + coalesce(octet_length(attribute_sets[i]), 0)
    FROM (SELECT i, generate_series(copy_starts[i], copy_starts[i + 1] - 1) AS j
          FROM generate_series(1, total) i WHERE seqs[i] IS NOT NULL) copies;

    IF true = ALL (are_buffered) THEN
        ignored := set_config('synchronous_commit', 'off', true);
    END IF;
    ignored := aq._wake(source);
END $$;

-- The short way for one message with one consumer, no deduplication key, no time of delivery and no
-- transaction group. It gives the refusal, if any.
CREATE OR REPLACE FUNCTION aq._t0_enqueue_one(
    caller aq.caller, source bigint, known_version bigint, id uuid, kind text, body bytea, priority integer,
    rank integer, delay bigint, expiration bigint, correlation text, group_key text, sender text,
    exception_queue text, attributes text, is_buffered boolean, consumer text)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ignored text := pg_advisory_xact_lock_shared(aq._lock_key('enqueue', source));
    refusal text := aq._refusal(caller, source, known_version, 'enqueue');
    now bigint := aq._now();
    seq bigint := nextval('aq.seq');
BEGIN
    IF refusal IS NOT NULL THEN
        RETURN refusal;
    ELSIF seq <= known_version THEN
        seq := aq._number_above(known_version);
    END IF;
    INSERT INTO aq.t0_message (queue_id, seq, delay, expiration, id, priority, kind, enqueued_by,
                               correlation, group_key, sender, exception_queue, attributes, body)
    VALUES (source, seq, delay, expiration, id, priority, kind, caller,
            correlation, group_key, sender, exception_queue, attributes, body);
    INSERT INTO aq.t0_copy (queue_id, seq, location, arrival, version, enqueued_at, due_at, expires_at,
                            rank, state, is_sole, buffered, consumer, reader, group_key, size)
    VALUES (source, seq, source, seq, known_version, now, now + delay, now + delay + expiration, rank,
            CASE WHEN delay > 0 THEN 'waiting'::aq.copy_state ELSE 'fresh' END, true, is_buffered,
            consumer, consumer, group_key, octet_length(body) + coalesce(octet_length(attributes), 0));
    IF is_buffered THEN
        ignored := set_config('synchronous_commit', 'off', true);
    END IF;
    ignored := aq._wake(source);
    RETURN NULL;
END $$;

-- Runs as its transaction commits. The lock is released only once the commit is visible, so the
-- numbers rise in the order in which messages appear.
CREATE OR REPLACE FUNCTION aq._t0_stamp() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    stamp bigint;
BEGIN
    PERFORM aq._await_commit_turn();
    stamp := nextval('aq.seq');
    UPDATE aq.t0_copy SET arrival = stamp WHERE queue_id = new.queue_id AND seq = new.seq;
    RETURN NULL;
END $$;
