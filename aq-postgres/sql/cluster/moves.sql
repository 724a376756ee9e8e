-- Moves a queue table to another node, in one transaction of the coordinator's, so an interruption leaves it where it was.
--
-- Rows keep their numbers, so leases, receipts and checkpoints still hold. Whoever uses a queue shares its "moving" lock
-- (see calls.sql), and so waits for a move; after it they find their version stale, or the queue gone, and look again.

CREATE OR REPLACE FUNCTION aq._move_table(caller aq.caller, moved bigint, target integer) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET citus.enable_ddl_propagation = off AS $$
DECLARE
    storage aq.queue_table;
    origin integer;
    queues bigint[];
    highest bigint;
    new_revision bigint;
BEGIN
    PERFORM aq._lock_catalog(caller), aq._require_enlisted(target);
    SELECT * INTO storage FROM aq.queue_table WHERE id = moved;
    origin := aq._node_in(storage.settings);
    IF storage.id IS NULL OR origin = target THEN
        RETURN;
    END IF;
    queues := ARRAY(SELECT id FROM aq.queue WHERE table_id = moved ORDER BY id);
    highest := (SELECT answer ->> 'highest'
                FROM aq._on_node(origin, format('SELECT aq._seize_table(%s, %L) AS highest', moved, queues)) answer);

    UPDATE aq.state SET revision = aq._number_above(revision) RETURNING revision INTO new_revision;
    UPDATE aq.queue SET version = new_revision WHERE table_id = moved;
    UPDATE aq.queue_table SET settings = settings || jsonb_build_object('node', target::text) WHERE id = moved RETURNING * INTO storage;
    PERFORM aq._on_node(target, format('SELECT aq._make_room(%L, %L, %s)', storage, queues, greatest(highest, new_revision)));
    IF target <> 0 THEN
        PERFORM aq._copy_rows(0, target, 'queue', format('table_id = %s', moved)),
                aq._copy_rows(0, target, 'subscriber', format('queue_id = ANY (%L)', queues)), aq._share_with(target);
    END IF;
    PERFORM aq._copy_rows(origin, target, part, format('queue_id = ANY (%L)', queues)) FROM unnest(aq._parts_of(moved)) part;
    PERFORM aq._copy_rows(origin, target, 'client', format(
        'id IN (SELECT holder FROM aq.t%s_copy) AND aq._lapses_at(renewed_at, ttl) > current_setting(''aq.seized_at'')::bigint', moved));
    PERFORM aq._on_node(target, format('SELECT aq._open_table(%s, %L)', moved, queues));
    PERFORM aq._on_node(origin, format('SELECT aq._release_table(%s, %L)', moved, queues));
END $$;

-- The tables whose rows belong to a queue and go with it. Stored counts stay behind, and are made again.
CREATE OR REPLACE FUNCTION aq._parts_of(table_id bigint) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY['t' || table_id || '_message', 't' || table_id || '_copy', 't' || table_id || '_leftover']
           || '{dedup_key, checkpoint, total, tally, failure, miss, turned_down, discarded, withdrawal, shared_loss, awaiting_judgement}'
$$;

-- Waits until nobody uses the queue table, keeps all others out, and gives a number above all that it has. At first it
-- waits in spells that are shorter than deadlock_timeout, so that no application's transaction must give way. Only if
-- those overlap without end does it make new ones queue up behind it.
CREATE OR REPLACE FUNCTION aq._seize_table(table_id bigint, queues bigint[]) RETURNS bigint
LANGUAGE plpgsql SET lock_timeout = '400ms' AS $$
BEGIN
    FOR spell IN 1..11 LOOP
        PERFORM set_config('lock_timeout', '25s', true) WHERE spell = 11;
        BEGIN
            PERFORM pg_advisory_xact_lock(aq._lock_key('moving', id)) FROM unnest(queues) id;
            PERFORM pg_advisory_xact_lock(aq._lock_key('sweep', table_id)), pg_advisory_xact_lock(aq._lock_key('sweep', 0));
            EXECUTE format('LOCK aq.t%1$s_copy, aq.t%1$s_message, aq.t%1$s_leftover, aq.t%1$s_housekeeper', table_id);
            PERFORM set_config('aq.seized_at', aq._now()::text, true);
            RETURN nextval('aq.seq');
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.1);
        END;
    END LOOP;
    PERFORM aq._refuse('lock_not_available', NULL, 'open transactions have kept the queue table in use for 30 s; try again');
END $$;

-- Deletes what is kept with these queues outside their table's storage.
CREATE OR REPLACE FUNCTION aq._forget_queues(table_id bigint, queues bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    part text;
BEGIN
    FOREACH part IN ARRAY (aq._parts_of(table_id))[4:] || '{stretch_horizon, stretch}' LOOP
        EXECUTE format('DELETE FROM aq.%I WHERE queue_id = ANY ($1)', part) USING queues;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION aq._make_room(storage aq.queue_table, queues bigint[], highest bigint) RETURNS void
LANGUAGE plpgsql SET citus.enable_ddl_propagation = off AS $$
BEGIN
    PERFORM aq._raise_sequence(highest), aq._forget_queues(storage.id, queues);
    IF aq._this_node() = 0 THEN
        EXECUTE format('ALTER TABLE aq.t%s_copy DROP CONSTRAINT lives_on_another_node', storage.id);
    ELSE
        PERFORM aq._create_storage(storage.name, storage.settings, storage.id);
    END IF;
    -- The trigger for commit-time order would give the messages new places.
    EXECUTE format('ALTER TABLE aq.t%s_message DISABLE TRIGGER USER', storage.id);
END $$;

CREATE OR REPLACE FUNCTION aq._copy_rows(origin integer, target integer, part text, condition text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    page text;
BEGIN
    PERFORM aq._on_node(origin, format('SELECT aq._open_rows(%L, %L)', part, condition));
    LOOP
        page := (SELECT answer ->> 'page' FROM aq._on_node(origin, 'SELECT aq._next_rows() AS page') answer);
        EXIT WHEN page IS NULL;
        PERFORM aq._on_node(target, format('SELECT aq._insert_rows(%L, %L)', part, page));
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION aq._open_rows(part text, condition text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    rows refcursor := 'aq_moved_rows';
BEGIN
    OPEN rows NO SCROLL FOR EXECUTE format('SELECT to_json(moved_row) FROM aq.%I moved_row WHERE %s', part, condition);
END $$;

-- A few megabytes of rows, or NULL at their end.
CREATE OR REPLACE FUNCTION aq._next_rows() RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    rows refcursor := 'aq_moved_rows';
    one text;
    page text[];
    size bigint := 0;
BEGIN
    WHILE size < 4000000 LOOP
        FETCH rows INTO one;
        EXIT WHEN NOT FOUND;
        page := array_append(page, one);
        size := size + octet_length(one);
    END LOOP;
    IF page IS NULL THEN
        CLOSE rows;
    END IF;
    RETURN '[' || array_to_string(page, ',') || ']';
END $$;

-- By name, since a table that was migrated has its columns in another order. Transaction ids mean nothing on another
-- node, and a client could not renew its leases during the move.
CREATE OR REPLACE FUNCTION aq._insert_rows(part text, page json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (
        SELECT format('INSERT INTO aq.%1$I (%2$s) SELECT %3$s FROM json_populate_recordset(NULL::aq.%1$I, $1) %4$s', part,
                      string_agg(quote_ident(attname), ', '),
                      string_agg(CASE part || '.' || attname WHEN 'failure.xid' THEN '''3''' WHEN 'withdrawal.horizon' THEN 'NULL'
                                                             WHEN 'client.renewed_at' THEN 'aq._now()' ELSE quote_ident(attname) END, ', '),
                      CASE part WHEN 'client' THEN 'ON CONFLICT (id) DO UPDATE SET (renewed_at, ttl) = (excluded.renewed_at, excluded.ttl)' END)
        FROM pg_attribute WHERE attrelid = ('aq.' || part)::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = '')
    USING page;
END $$;

CREATE OR REPLACE FUNCTION aq._open_table(table_id bigint, queues bigint[]) RETURNS void
LANGUAGE plpgsql SET citus.enable_ddl_propagation = off AS $$
BEGIN
    EXECUTE format('ALTER TABLE aq.t%s_message ENABLE TRIGGER USER', table_id);
    -- Those who come before this node has committed then wait for that, and need not try again. Waiting for the lock could deadlock.
    PERFORM pg_try_advisory_xact_lock(aq._lock_key('moving', id)) FROM unnest(queues) id;
    PERFORM aq._provide_ticket_sequence(id, '', settings) FROM aq.queue WHERE id = ANY (queues);
    PERFORM aq._provide_ticket_sequence(queue_id, key, settings) FROM aq.subscriber WHERE queue_id = ANY (queues);
END $$;

CREATE OR REPLACE FUNCTION aq._release_table(moved bigint, queues bigint[]) RETURNS void
LANGUAGE plpgsql SET citus.enable_ddl_propagation = off AS $$
BEGIN
    PERFORM aq._forget_queues(moved, queues);
    PERFORM aq._wake(id) FROM unnest(queues) id;
    IF aq._this_node() = 0 THEN
        EXECUTE format('TRUNCATE aq.t%1$s_copy, aq.t%1$s_message, aq.t%1$s_leftover', moved);
        PERFORM aq._seal(moved);
    ELSE
        DELETE FROM aq.definition WHERE category = 'recurring' AND kind = ANY (queues::text[]);
        DELETE FROM aq.queue WHERE table_id = moved;
        PERFORM aq._drop_ticket_sequences(id) FROM unnest(queues) id;
        PERFORM aq._drop_storage(moved);
    END IF;
END $$;
