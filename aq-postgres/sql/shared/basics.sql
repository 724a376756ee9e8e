-- Functions without SECURITY DEFINER are helpers: called from outside, they reach no table.

CREATE OR REPLACE FUNCTION aq.format() RETURNS integer
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT format FROM aq.state $$;

CREATE OR REPLACE FUNCTION aq.edition() RETURNS integer
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT edition FROM aq.state $$;

-- For a client to test its driver, with the kinds of argument that a removal has.
CREATE OR REPLACE FUNCTION aq._mark_driver_check(marks text[], numbers bigint[]) RETURNS text LANGUAGE sql
AS $$ SELECT set_config('aq.driver_check', marks[1], true) $$;

CREATE OR REPLACE FUNCTION aq._now() RETURNS bigint LANGUAGE sql VOLATILE
AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1000000)::bigint $$;

-- Advisory locks, all with the top bytes "aq":
--   enqueue    shared by each transaction that enqueues to a queue
--   dequeue    shared by each transaction that dequeues from it
--   awaited    shared by each process with a consumer asleep on a queue
--   signalling shared by each transaction that has looked at "awaited"
--   sweep      held while a queue table's timed work is done
--   commit     held from the stamping of commit-time order to the commit
--   sequence   held while aq.seq is moved ahead
--   admission  held while a claim is counted against a queue's delivery limits
--   choosing   held while a claim under those limits chooses its copies
--   readying   held while a queue's copies whose wait has ended are made ready
--   moving     on a cluster, shared by each transaction that uses a queue, and held by its move
CREATE OR REPLACE FUNCTION aq._lock_key(purpose text, id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT x'6171000000000000'::bigint | (id & x'fffffffffff'::bigint) | (CASE purpose
        WHEN 'enqueue' THEN 1 WHEN 'awaited' THEN 2 WHEN 'signalling' THEN 3 WHEN 'sweep' THEN 4
        WHEN 'commit' THEN 5 WHEN 'dequeue' THEN 6 WHEN 'sequence' THEN 7 WHEN 'admission' THEN 12
        WHEN 'choosing' THEN 13 WHEN 'readying' THEN 14 WHEN 'moving' THEN 15 END::bigint << 44)
$$;

CREATE OR REPLACE FUNCTION aq._await_commit_turn() RETURNS void LANGUAGE sql VOLATILE
AS $$ SELECT pg_advisory_xact_lock(aq._lock_key('commit', 0)) $$;

CREATE OR REPLACE FUNCTION aq._is_unlocked(key bigint) RETURNS boolean LANGUAGE sql VOLATILE
AS $$ SELECT CASE WHEN pg_try_advisory_lock(key) THEN pg_advisory_unlock(key) ELSE false END $$;

-- Tells this cluster from any that a dump is restored into. Some hosted servers do not tell.
CREATE OR REPLACE FUNCTION aq._cluster_id() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (pg_control_system()).system_identifier;
EXCEPTION WHEN insufficient_privilege OR feature_not_supported THEN
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION aq._queue_name(queue_id bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT name FROM aq.queue WHERE id = queue_id);
END $$;

CREATE OR REPLACE FUNCTION aq._remark(retry_in bigint, refusal text, era bigint DEFAULT NULL, is_cut boolean DEFAULT false)
RETURNS aq.found LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    remark aq.found;
BEGIN
    remark.retry_in := retry_in;
    remark.refusal := refusal;
    remark.era := era;
    remark.is_cut := is_cut;
    RETURN remark;
END $$;

CREATE OR REPLACE FUNCTION aq._next_xid() RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT txid_snapshot_xmax(txid_current_snapshot()) $$;

-- What has become of the transaction in a row's xmax: 'in progress', 'committed' or 'aborted'.
-- A SQL function would be inlined and read xmax twice, and another session can change it in between.
CREATE OR REPLACE FUNCTION aq._xact_status(short xid, next_xid bigint) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    behind bigint := (next_xid - short::text::bigint) & 4294967295;
BEGIN
    IF behind BETWEEN 1 AND least(next_xid, 2147483647) THEN
        RETURN txid_status(next_xid - behind);
    END IF;
    RETURN 'in progress';
END $$;

-- Gives for each message its own id or, if its key is taken, that of the first. A key that an open
-- transaction has stored is waited for; they are taken in order, so that two batches cannot deadlock.
CREATE OR REPLACE FUNCTION aq._deduplicate(target bigint, ids uuid[], keys text[], copy_counts integer[]) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    now bigint := aq._now();
    kept_for bigint := (SELECT settings ->> 'dedup_window' FROM aq.queue WHERE id = target);
    first_ids uuid[];
    stored integer;
BEGIN
    LOOP
        -- The lock is a write, which makes this commit wait for the disk and the standby. The
        -- first send may be visible without having reached either, if its own wait was cut short.
        first_ids := ARRAY(
            SELECT (SELECT message_id FROM aq.dedup_key
                    WHERE queue_id = target AND key = asked AND (expires_at > now) IS TRUE -- not by the index on time
                    FOR KEY SHARE)
            FROM unnest(keys) asked);
        INSERT INTO aq.dedup_key AS d
        SELECT DISTINCT ON (key COLLATE "C") target, key, id, now + kept_for, copies
        FROM unnest(keys, ids, copy_counts, first_ids) WITH ORDINALITY asked (key, id, copies, first_id, place)
        WHERE key IS NOT NULL AND first_id IS NULL ORDER BY key COLLATE "C", place
        ON CONFLICT (queue_id, key) DO UPDATE
        SET message_id = excluded.message_id, expires_at = excluded.expires_at, copies = excluded.copies
        WHERE d.expires_at <= now;
        GET DIAGNOSTICS stored = ROW_COUNT;
        -- A key that is left comes twice in the batch, or a rival has just stored it. The next round finds it.
        EXIT WHEN kept_for = 0
               OR stored + cardinality(array_remove(first_ids, NULL)) = cardinality(array_remove(keys, NULL));
    END LOOP;
    RETURN ARRAY(SELECT coalesce(first_id, id) FROM unnest(first_ids, ids) given (first_id, id));
END $$;

-- Makes transactions that cancel or reschedule the same thing take turns. The server has room for only a
-- few thousand locks, so past its thousandth a transaction waits for its turn but keeps none.
CREATE OR REPLACE FUNCTION aq._await_amendments(source bigint, subject text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    taken integer := coalesce(nullif(current_setting('aq.amendments', true), ''), '0');
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('amend ' || subject, ~source));
    IF taken >= 1000 THEN
        RAISE SQLSTATE 'AQ000';
    END IF;
    PERFORM set_config('aq.amendments', (taken + 1)::text, true);
EXCEPTION WHEN SQLSTATE 'AQ000' THEN
    NULL;
END $$;

-- This repeats aq_store::jitter.
CREATE OR REPLACE FUNCTION aq._with_jitter(delay bigint, seq bigint, group_key text, attempts integer) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT delay + least(delay / 10, 300000000) * ((
        (coalesce(substring(group_key FROM '^tx:([0-9]{1,18})$')::bigint, seq) & 65535) * 40503 + attempts::bigint * 27145) % 65536) / 65536
$$;

CREATE OR REPLACE FUNCTION aq._is_due(state aq.copy_state, due_at bigint, now bigint, early boolean)
RETURNS boolean LANGUAGE sql IMMUTABLE
AS $$ SELECT CASE state WHEN 'fresh' THEN true WHEN 'ready' THEN true WHEN 'waiting' THEN early OR due_at <= now ELSE false END $$;

-- Whether aq.process has leased a copy to this very transaction, whose handler is then the caller.
CREATE OR REPLACE FUNCTION aq._is_in_hand(holder bigint, token bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (holder = -1 AND token = txid_current_if_assigned()) IS TRUE
$$;

-- Whether a copy is held as a 'lease' with this token, or by a 'lock' after this many attempts.
CREATE OR REPLACE FUNCTION aq._is_proven(proof text, number bigint, is_here boolean, state aq.copy_state, token bigint,
                                        attempts integer)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN NOT is_here THEN false WHEN proof = 'lease' THEN token = number
                ELSE attempts = number AND aq._is_due(state, 0, 0, true) END
$$;
