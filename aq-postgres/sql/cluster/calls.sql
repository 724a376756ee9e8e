-- How a transaction on one node runs a statement on another, with the same role, and commits there too.
--
-- Citus sends a query on one shard of a gate (see nodes.sql) whole to that shard's node, on a connection that belongs to
-- the transaction. It commits in two phases only if it has itself seen writes on two nodes, and it does not see AQ's. A
-- crash could then keep an application's row and lose the acknowledgement that went with it. So:
--   * a remote call that writes also deletes from the empty gate, which marks its connection as one to prepare;
--   * every call that writes, remote or not, asks for two phases (aq._commit_in_two_phases).
--
-- A prepared transaction cannot notify. The remote call reports whom it would wake, and the calling transaction, which
-- is never prepared, notifies on its own node. That is why clients listen on every node.

-- A copy into a distributed table has Citus use two phases, even with no rows, and then it opens no connection.
CREATE OR REPLACE FUNCTION aq._commit_in_two_phases() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF aq._is_delegated() THEN
        -- Citus takes a query that it has sent to a shard for a read, whatever that calls. A trigger comes with a write.
        IF current_setting('aq.is_serving', true) IS DISTINCT FROM 'on' AND pg_trigger_depth() = 0 THEN
            PERFORM aq._refuse('feature_not_supported', NULL,
                'Citus has sent this call to a worker, as part of a query on a distributed table or of a distributed function, '
                'and there it may not commit with the rest of the transaction; call AQ in a statement of its own');
        END IF;
    ELSIF current_setting('transaction_read_only') = 'off' THEN
        -- The commit here is the decision, which must outlast a crash if the other nodes' parts do.
        PERFORM set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
        IF current_setting('aq.has_two_phases', true) IS DISTINCT FROM 'on' AND to_regclass('aq_cluster.workers') IS NOT NULL THEN
            INSERT INTO aq_cluster.workers SELECT 0 WHERE false;
            PERFORM set_config('aq.has_two_phases', 'on', true);
        END IF;
    END IF;
END $$;

-- Whether this session works for a transaction on another node, which may prepare it.
CREATE OR REPLACE FUNCTION aq._is_delegated() RETURNS boolean LANGUAGE sql STABLE
AS $$ SELECT pg_catalog.starts_with(pg_catalog.current_setting('application_name'), 'citus_internal') $$;

CREATE OR REPLACE FUNCTION aq._notify(queue_id bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN NOT aq._is_delegated() THEN pg_notify('aq', queue_id::text) IS NOT NULL
                ELSE set_config('aq.woken', concat_ws(',', nullif(current_setting('aq.woken', true), ''), queue_id), true) IS NOT NULL END
$$;

-- Citus prepares all nodes at once. Two transactions that send to queues in commit-time order on two nodes could each be
-- prepared with the "commit" lock of one, and wait for the other's. So such transactions take turns on the coordinator.
CREATE OR REPLACE FUNCTION aq._note_commit_order(node integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF nullif(current_setting('aq.ordered_on', true), '') IS NULL THEN
        PERFORM set_config('aq.ordered_on', node::text, true);
    ELSIF current_setting('aq.ordered_on') <> node::text THEN
        PERFORM aq._on_node(0, 'SELECT pg_advisory_xact_lock(aq._lock_key(''commit'', 1))', false);
    END IF;
END $$;

-- Follows a call on this node. It has the caller's rights, since a transaction can reach the coordinator as one role only.
CREATE OR REPLACE FUNCTION aq._note_own_commit_order() RETURNS void LANGUAGE sql
AS $$ SELECT CASE WHEN current_setting('aq.is_ordered_here', true) = 'on' THEN aq._note_commit_order(aq._this_node()) END $$;

-- A transaction that is left prepared keeps that lock for long.
ALTER FUNCTION aq._await_commit_turn SET lock_timeout = '10s';

-- Whether the queue lives here. If so, it cannot be moved before this transaction ends.
CREATE OR REPLACE FUNCTION aq._stays_here(source bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN pg_catalog.pg_advisory_xact_lock_shared(aq._lock_key('moving', source)) IS NOT NULL THEN aq._lives_here(source) END
$$;

-- A call that goes by a version waits for a move, which leaves that version stale.
SELECT aq._keep_original('_refusal');
CREATE OR REPLACE FUNCTION aq._refusal(who name, on_queue bigint, known_version bigint, wanted text, consumers text[] DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    ignored text := pg_advisory_xact_lock_shared(aq._lock_key('moving', on_queue));
BEGIN
    IF citus_is_coordinator() AND aq._node_of(on_queue) <> 0 THEN
        RETURN 'stale';
    ELSIF current_setting('transaction_isolation') <> 'read committed' AND current_setting('transaction_read_only') = 'off' THEN
        -- This fails a transaction whose snapshot is older than a move.
        PERFORM FROM aq.queue_table WHERE id = (SELECT table_id FROM aq.queue WHERE id = on_queue) FOR SHARE;
    END IF;
    IF wanted = 'enqueue' AND (aq._is_delegated() OR current_setting('aq.has_two_phases', true) = 'on') THEN
        -- A sender in SQL has no other name than its session.
        PERFORM aq._after_prepared(on_queue, citus_backend_gpid());
        PERFORM set_config('aq.is_ordered_here', 'on', true) FROM aq.queue q JOIN aq.queue_table t ON t.id = q.table_id
        WHERE q.id = on_queue AND t.settings ->> 'sort_order' LIKE '%commit_time';
    END IF;
    RETURN aq._here_refusal(who, on_queue, known_version, wanted, consumers);
END $$;

-- Citus reports a commit as done even if it could not finish it on some node, where a send then stays prepared for a
-- while. The sender's next must not overtake it. So a send that may be prepared shares a lock with its sender's name,
-- and this waits for the prepared holders. It gives "source".
CREATE OR REPLACE FUNCTION aq._after_prepared(source bigint, sender bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    key constant bigint := pg_catalog.hashint8extended(sender, source);
    awaited text[];
BEGIN
    IF NOT aq._is_unlocked(key) AND EXISTS (SELECT FROM pg_catalog.pg_prepared_xact()) THEN
        LOOP
            awaited := ARRAY(
                SELECT virtualtransaction FROM pg_catalog.pg_locks
                WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = key AND pid IS NULL
                  AND (virtualtransaction = ANY (awaited)) IS NOT FALSE);
            EXIT WHEN awaited = '{}';
            PERFORM pg_catalog.pg_sleep(0.002);
        END LOOP;
    END IF;
    IF aq._is_delegated() THEN
        PERFORM pg_catalog.pg_advisory_xact_lock_shared(key);
    END IF;
    RETURN source;
END $$;

-- Gives each row as a JSON object.
CREATE OR REPLACE FUNCTION aq._execute(statement text) RETURNS SETOF json LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET datestyle = ISO SET intervalstyle = postgres AS $$
BEGIN
    IF starts_with(statement, 'CALL ') THEN
        EXECUTE statement;
    ELSE
        RETURN QUERY EXECUTE 'SELECT to_json(answer_row) FROM (' || statement || ') answer_row';
    END IF;
END $$;

-- The far end of aq._on_node. Nothing comes if this is the wrong place. Otherwise the rows are followed by an array:
-- the queues to wake, and whether the transaction has sent here in commit-time order.
CREATE OR REPLACE FUNCTION aq._serve(node integer, source bigint, statement text, settings jsonb) RETURNS SETOF json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF node <> aq._this_node() OR source IS NOT NULL AND NOT aq._stays_here(source) THEN
        RETURN;
    END IF;
    PERFORM set_config(key, value, true) FROM jsonb_each_text(settings || '{"aq.woken": "", "aq.is_serving": "on"}');
    RETURN QUERY SELECT * FROM aq._execute(statement);
    PERFORM set_config('aq.is_serving', 'off', true);
    RETURN NEXT json_build_array(string_to_array(current_setting('aq.woken'), ','), current_setting('aq.is_ordered_here', true) = 'on');
END $$;

-- Runs a statement on a node, provided that the queue "source", if any, lives there. If not, it gives one NULL. Only a call
-- for a queue notes the commit order, since noting it makes a call too.
CREATE OR REPLACE FUNCTION aq._on_node(node integer, statement text, writes boolean DEFAULT true, source bigint DEFAULT NULL)
RETURNS SETOF json LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    way text;
    answer json;
BEGIN
    IF writes THEN
        PERFORM aq._commit_in_two_phases();
    END IF;
    IF node = aq._this_node() THEN
        IF source IS NULL OR aq._stays_here(source) THEN
            RETURN QUERY SELECT * FROM aq._execute(statement);
            PERFORM aq._note_own_commit_order() WHERE source IS NOT NULL;
        ELSE
            RETURN NEXT NULL;
        END IF;
        RETURN;
    END IF;
    way := aq._way_to(node);
    IF way IS NULL THEN
        PERFORM aq._refuse('object_not_in_prerequisite_state', NULL, 'AQ has no way to the node of group %s; %s', node::text, CASE node
            WHEN 0 THEN 'name the coordinator with citus_set_coordinator_host, and run aqctl doctor as the owner of the queues'
            ELSE 'run aqctl doctor as the owner of the queues, which makes one if the node is in the cluster' END);
    END IF;
    writes := writes AND current_setting('transaction_read_only') = 'off';
    -- Citus sends a deletion along with a query only for a distributed table.
    IF writes AND node = 0 THEN
        EXECUTE 'DELETE FROM ' || way;
    END IF;
    FOR answer IN EXECUTE format(
        'WITH gate AS (%s) SELECT aq._serve($1, $2, $3, $4) FROM (SELECT count(*) FROM gate) once',
        CASE WHEN writes AND node <> 0 THEN 'DELETE FROM ' || way || ' RETURNING slot' ELSE 'SELECT slot FROM ' || way END)
    USING node, source, statement, (
        SELECT jsonb_object_agg(name, coalesce(current_setting(name, true), '')) FROM unnest(
            '{aq.notify, aq.max_body_bytes, aq.max_properties, aq.max_property_bytes, aq.max_subscribers}'::text[]) name)
    LOOP
        IF json_typeof(answer) = 'array' THEN
            PERFORM aq._notify(queue_id::bigint) FROM json_array_elements_text(answer -> 0) queue_id;
            PERFORM aq._note_commit_order(node) WHERE source IS NOT NULL AND answer ->> 1 = 'true';
            RETURN;
        END IF;
        RETURN NEXT answer;
    END LOOP;
    IF source IS NULL THEN
        PERFORM aq._refuse('serialization_failure', NULL, 'a shard of %s has just been moved; try again', way);
    END IF;
    RETURN NEXT NULL;
END $$;

-- Runs a statement where the queue lives, which is likely to be on "node". For a queue that is gone it runs on the
-- coordinator, which keeps the functions of every queue table.
CREATE OR REPLACE FUNCTION aq._at_home(source bigint, node integer, statement text, writes boolean DEFAULT true)
RETURNS SETOF json LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    answer json;
BEGIN
    node := coalesce(node, aq._node_of(source));
    FOR attempt IN 1..100 LOOP
        IF node IS NULL THEN
            node := (SELECT found_at ->> 'node' FROM aq._on_node(0, format('SELECT aq._node_of(%L) AS node', source), false) found_at);
        END IF;
        FOR answer IN SELECT * FROM aq._on_node(coalesce(node, 0), statement, writes, CASE WHEN node IS NOT NULL THEN source END) LOOP
            EXIT WHEN answer IS NULL;
            RETURN NEXT answer;
        END LOOP;
        IF NOT FOUND OR answer IS NOT NULL THEN
            RETURN;
        END IF;
        -- A change becomes visible on the nodes one after another.
        PERFORM pg_sleep(0.001 * attempt);
        node := NULL;
    END LOOP;
    PERFORM aq._refuse('serialization_failure', NULL, 'the queue is not on the node where the coordinator has it; try again');
END $$;

-- The last statement of a handler's transaction. Once its deferred triggers have run, it is known whether that has
-- used other nodes.
CREATE OR REPLACE PROCEDURE aq._acknowledge(source bigint, statement text) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT aq._stays_here(source) THEN
        PERFORM aq._at_home(source, NULL, statement);
        RETURN;
    END IF;
    EXECUTE statement;
    SET CONSTRAINTS ALL IMMEDIATE;
    IF (pg_catalog.get_current_transaction_id()).transaction_number OPERATOR(pg_catalog.<>) 0 THEN
        PERFORM aq._commit_in_two_phases();
    END IF;
END $$;
