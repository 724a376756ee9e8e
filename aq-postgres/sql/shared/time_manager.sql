-- A NULL ttl signs the client off.
CREATE OR REPLACE FUNCTION aq.heartbeat(client_id bigint, client_ttl bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF client_ttl IS NULL THEN
        DELETE FROM aq.client WHERE id = client_id;
    ELSE
        INSERT INTO aq.client VALUES (client_id, aq.now(), client_ttl)
        ON CONFLICT (id) DO UPDATE SET renewed_at = excluded.renewed_at, ttl = excluded.ttl;
    END IF;
END $$;

-- Time in which the server was down, recovering or a standby does not count against a client.
CREATE OR REPLACE FUNCTION aq.lapses_at(renewed_at bigint, ttl bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT greatest(renewed_at, (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint,
                    coalesce(aq.era_start(), (date_part('epoch', statement_timestamp()) * 1000000)::bigint)) + ttl
$$;

-- Never shortens a client's time, and never revives one, whose leases a sweep may be failing.
CREATE OR REPLACE FUNCTION aq.prolong(client_id bigint, client_ttl bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now bigint := aq.now();
BEGIN
    UPDATE aq.client SET renewed_at = now, ttl = greatest(client_ttl, aq.lapses_at(renewed_at, ttl) - now)
    WHERE id = client_id AND aq.lapses_at(renewed_at, ttl) > now;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION aq.dead_clients(caller aq.caller, clients bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM aq.require(caller, NULL, 'manage');
    RETURN ARRAY(SELECT unnest(clients)
                 EXCEPT SELECT id FROM aq.client WHERE aq.lapses_at(renewed_at, ttl) > aq.now());
END $$;

-- Does a share of one queue table's timed work, and gives whether more is left. It reveals
-- nothing, so it needs no privilege.
CREATE OR REPLACE FUNCTION aq.maintain_table(storage bigint, wait boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    queues bigint[];
    has_more boolean := false;
BEGIN
    IF wait THEN
        PERFORM pg_advisory_xact_lock(aq.lock_key('sweep', storage));
    ELSIF NOT pg_try_advisory_xact_lock(aq.lock_key('sweep', storage)) THEN
        RETURN false;
    END IF;
    PERFORM aq.open_era();
    queues := ARRAY(SELECT id FROM aq.queue WHERE table_id = storage ORDER BY id);
    IF queues <> '{}' THEN
        EXECUTE format('SELECT bool_or(aq.t%s_maintain(id)) FROM unnest($1) id', storage)
        INTO has_more USING queues;
    END IF;
    RETURN has_more;
END $$;

-- Does a share of all the timed work, and gives the table to go on from, or NULL when done.
CREATE OR REPLACE FUNCTION aq.maintain(first_table bigint DEFAULT 0) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Each table takes a dozen locks, of which the server has a few thousand.
    page constant integer := 64;
    tables bigint[] := ARRAY(SELECT id FROM aq.queue_table WHERE id >= first_table ORDER BY id LIMIT page + 1);
    table_id bigint;
    unfinished bigint;
BEGIN
    FOREACH table_id IN ARRAY tables[:page] LOOP
        IF aq.maintain_table(table_id, false) THEN
            unfinished := 0;
        END IF;
    END LOOP;
    IF first_table = 0 AND aq.maintain_shared() THEN
        unfinished := 0;
    END IF;
    RETURN coalesce(tables[page + 1], unfinished);
END $$;

CREATE OR REPLACE FUNCTION aq.maintain_shared() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    batch constant integer := 10000;
    failure_log_time constant bigint := 3600000000;
    now bigint := aq.now();
    keys_gone integer;
    failures_gone integer;
BEGIN
    IF NOT pg_try_advisory_xact_lock(aq.lock_key('sweep', 0)) THEN
        RETURN false;
    END IF;
    PERFORM aq.open_era();
    PERFORM aq.fold_tally();

    -- A removed subscriber's numbers live on only in those of its queue.
    WITH gone AS (
        DELETE FROM aq.total t USING aq.withdrawal w
        WHERE (t.queue_id, t.consumer) = (w.queue_id, w.consumer) AND w.horizon IS NOT NULL
          AND NOT EXISTS (SELECT FROM aq.subscriber WHERE queue_id = w.queue_id AND key = w.consumer)
        RETURNING t.*)
    INSERT INTO aq.tally SELECT queue_id, '', messages_gone, 0, dequeued FROM gone;

    DELETE FROM aq.client WHERE id = ANY (ARRAY(
        SELECT id FROM aq.client WHERE aq.lapses_at(renewed_at, ttl) <= now FOR UPDATE SKIP LOCKED));
    DELETE FROM aq.dedup_key WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM aq.dedup_key WHERE expires_at <= now ORDER BY expires_at LIMIT batch FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS keys_gone = ROW_COUNT;
    DELETE FROM aq.failure WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM aq.failure WHERE at <= now - failure_log_time ORDER BY at LIMIT batch));
    GET DIAGNOSTICS failures_gone = ROW_COUNT;
    RETURN batch IN (keys_gone, failures_gone);
END $$;

-- The cursor is a snapshot, so that a failure is read once however late it commits. The first row
-- has only the next cursor. Transaction ids mean nothing once a dump is restored in another cluster,
-- so the cursor also has the time, and a row whose id is yet to come is found by that alone.
CREATE OR REPLACE FUNCTION aq.read_failures(caller aq.caller, of_queue bigint, since text)
RETURNS TABLE (next_cursor text, message_id uuid, consumer text, attempts integer, error text,
               dead_reason text, at bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now bigint := aq.now();
    seen pg_snapshot := split_part(since, '@', 1);
    seen_at bigint := split_part(since, '@', 2);
BEGIN
    PERFORM aq.require(caller, of_queue, 'dequeue');
    next_cursor := format('%s@%s', pg_current_snapshot(), now);
    RETURN NEXT;
    RETURN QUERY
    SELECT NULL::text, f.message_id, f.consumer, f.attempts, f.error, f.dead_reason, f.at FROM (
        SELECT * FROM aq.failure late
        WHERE late.queue_id = of_queue AND late.xid >= pg_snapshot_xmin(seen)
          AND NOT pg_visible_in_snapshot(late.xid, seen) AND pg_visible_in_snapshot(late.xid, pg_current_snapshot())
        UNION
        SELECT * FROM aq.failure recent
        WHERE recent.at > seen_at AND recent.at <= now AND (recent.queue_id = of_queue) IS TRUE) f -- by the index on time
    ORDER BY f.seq;
END $$;
