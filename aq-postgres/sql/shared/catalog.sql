-- A role sees only the queues on which it has some privilege.
CREATE OR REPLACE FUNCTION aq.read_catalog(caller aq.caller, keys text[]) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan SET jit = off AS $$
BEGIN
    RETURN json_build_object(
        'format', (SELECT format FROM aq.state),
        'revision', (SELECT revision FROM aq.state),
        'tables', ARRAY(
            SELECT to_json(t) FROM aq.queue_table t
            WHERE (keys IS NULL OR t.key = ANY (keys))
              AND EXISTS (SELECT FROM aq.queue q WHERE q.table_id = t.id AND aq._may(caller, q.id, 'any'))),
        'queues', ARRAY(
            SELECT json_build_object(
                'id', q.id, 'version', q.version, 'name', q.name, 'settings', q.settings,
                'table', (SELECT to_json(t) FROM aq.queue_table t WHERE t.id = q.table_id),
                'subscribers', ARRAY(
                    SELECT json_build_object('name', s.name, 'settings', s.settings)
                    FROM aq.subscriber s WHERE s.queue_id = q.id))
            FROM aq.queue q WHERE (keys IS NULL OR q.key = ANY (keys)) AND aq._may(caller, q.id, 'any')),
        'definitions', ARRAY(
            -- Anybody can tell that there are users, so that no server takes their absence for granted.
            SELECT to_jsonb(d) || CASE WHEN d.category = 'user accounts' AND NOT aq._may(caller, NULL, 'manage')
                                       THEN '{"source": ""}' ELSE '{}'::jsonb END
            FROM aq.definition d WHERE (keys IS NULL OR d.key = ANY (keys))
              -- Reservations name clients, and whoever knows a client's number can sign it off.
              -- Links and registrations may hold secrets.
              AND (d.category !~ '^(reservation|link$|schedule$|source$|registration$)' OR aq._may(caller, NULL, 'manage'))
              AND CASE d.category WHEN 'recurring' THEN aq._may_tick(caller, d.kind::bigint) ELSE true END),
        'grants', ARRAY(
            SELECT json_build_object(
                'grantee', coalesce(pg_get_userbyid(holder), 'public'), 'privilege', p.privilege,
                'queue', (SELECT name FROM aq.queue WHERE id = p.queue_id),
                'subscriber', (SELECT name FROM aq.subscriber WHERE (queue_id, key) = (p.queue_id, p.subscriber)))
            FROM aq.privilege p, aq._holder_of(p) holder
            WHERE keys IS NULL AND (p.grantee IS NULL OR holder IS NOT NULL AND (
                pg_has_role(caller, holder, 'USAGE') OR aq._may(caller, NULL, 'manage')))));
END $$;

-- Whether a subscriber has no pending copy, and can get none before this transaction ends. Senders
-- queue up behind the lock, so it is not waited for long.
CREATE OR REPLACE FUNCTION aq._stays_empty(target bigint, who text) RETURNS boolean LANGUAGE plpgsql
SET lock_timeout = '100ms' AS $$
DECLARE
    is_empty boolean;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        -- An older snapshot would hide copies. The client answers this by using READ COMMITTED.
        RAISE serialization_failure;
    END IF;
    PERFORM pg_advisory_xact_lock(aq._lock_key('enqueue', target));
    EXECUTE format($q$SELECT NOT EXISTS (SELECT FROM aq.t%s_copy WHERE location = $1 AND reader = $2
                                           AND (state IN ('fresh', 'ready', 'in_flight') OR state = 'waiting'))$q$,
                   (SELECT table_id FROM aq.queue WHERE id = target)) INTO is_empty USING target, who;
    RETURN is_empty;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Gives false if the catalog has moved on from that revision, or a subscriber is not empty that must be.
CREATE OR REPLACE FUNCTION aq._change_catalog(caller aq.caller, known_revision bigint, changes jsonb)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET lock_timeout = '10s' AS $$
DECLARE
    new_revision bigint;
    change jsonb;
BEGIN
    PERFORM aq._require(caller, NULL, 'manage');
    UPDATE aq.state SET revision = aq._number_above(revision) WHERE revision = known_revision
    RETURNING revision INTO new_revision;
    IF NOT FOUND OR (SELECT bool_and(aq._stays_empty((one ->> 'queue')::bigint, one ->> 'consumer'))
                     FROM jsonb_array_elements(changes) one WHERE one ->> 'if_empty' = 'true') IS FALSE THEN
        RETURN false;
    END IF;
    FOR change IN SELECT jsonb_array_elements(changes) LOOP
        IF change #>> '{definition,category}' = 'registration' THEN
            -- Its function must be this role's, so no client gets to name the registrant.
            change := jsonb_set(change, '{definition,kind}', to_jsonb(caller::text));
        END IF;
        PERFORM aq._apply_change(change, new_revision);
    END LOOP;
    RETURN true;
END $$;

-- A cluster's worker is given the "id" that a new queue or table has on the coordinator.
CREATE OR REPLACE FUNCTION aq._apply_change(change jsonb, new_revision bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    target bigint := change ->> 'queue';
    storage bigint := (SELECT table_id FROM aq.queue WHERE id = target);
BEGIN
    CASE change ->> 'change'
    WHEN 'put_table' THEN
        UPDATE aq.queue_table SET settings = change -> 'settings'
        WHERE key = lower(change ->> 'name' COLLATE "C");
        IF NOT FOUND THEN
            PERFORM aq._create_storage(change ->> 'name', change -> 'settings', (change ->> 'id')::bigint);
        END IF;
    WHEN 'drop_table' THEN
        PERFORM aq._drop_storage((change ->> 'table')::bigint);
    WHEN 'create_queue' THEN
        INSERT INTO aq.queue (id, name, table_id, version, settings)
        SELECT coalesce((change ->> 'id')::bigint, nextval('aq.seq')), change ->> 'name', id, new_revision, change -> 'settings'
        FROM aq.queue_table WHERE key = lower(change ->> 'table' COLLATE "C");
        PERFORM aq._provide_ticket_sequence(id, '', settings) FROM aq.queue WHERE key = lower(change ->> 'name' COLLATE "C");
    WHEN 'update_queue' THEN
        PERFORM aq._provide_ticket_sequence(target, '', change -> 'settings');
        UPDATE aq.queue SET settings = change -> 'settings' WHERE id = target;
    WHEN 'drop_queue' THEN
        PERFORM pg_advisory_xact_lock(aq._lock_key('sweep', storage));
        EXECUTE format('SELECT aq._t%s_empty($1)', storage) USING target;
        DELETE FROM aq.dedup_key WHERE queue_id = target;
        DELETE FROM aq.definition WHERE category = 'recurring' AND kind = target::text;
        -- Totals before stretches, as aq._fold_tally locks them.
        DELETE FROM aq.total WHERE queue_id = target;
        DELETE FROM aq.stretch_horizon WHERE queue_id = target;
        DELETE FROM aq.stretch WHERE queue_id = target;
        DELETE FROM aq.queue WHERE id = target;
        PERFORM aq._drop_ticket_sequences(target);
        PERFORM aq._forget_misses(target, target);
    WHEN 'put_subscriber' THEN
        PERFORM aq._provide_ticket_sequence(target, lower(change #>> '{subscriber,name}' COLLATE "C"), change #> '{subscriber,settings}');
        INSERT INTO aq.subscriber (queue_id, name, key, settings, added_in, diagnosis)
        VALUES (target, change #>> '{subscriber,name}', lower(change #>> '{subscriber,name}' COLLATE "C"), change #> '{subscriber,settings}',
                new_revision, nullif(change -> 'diagnosis', 'null'))
        ON CONFLICT (queue_id, key) DO UPDATE SET settings = excluded.settings, diagnosis = excluded.diagnosis;
    WHEN 'remove_subscriber' THEN
        DELETE FROM aq.subscriber WHERE queue_id = target AND key = change ->> 'consumer';
        PERFORM aq._forget_misses(target, target);
        PERFORM pg_advisory_xact_lock(aq._lock_key('sweep', storage));
        INSERT INTO aq.withdrawal VALUES (target, change ->> 'consumer', new_revision, aq._now());
        EXECUTE format('SELECT aq._t%s_withdraw($1, $2, $3)', storage)
        USING target, change ->> 'consumer', new_revision;
    WHEN 'put_definition' THEN
        INSERT INTO aq.definition (category, name, kind, source, key)
        SELECT *, lower(name COLLATE "C")
        FROM jsonb_to_record(change -> 'definition') AS d(category text, name text, kind text, source text)
        ON CONFLICT (key, category) DO UPDATE SET kind = excluded.kind, source = excluded.source;
    WHEN 'drop_definition' THEN
        DELETE FROM aq.definition WHERE key = change ->> 'name' AND category = change ->> 'category';
    WHEN 'grant', 'revoke' THEN
        PERFORM aq._set_privilege(change #>> '{grant,privilege}', change #>> '{grant,queue}', change #>> '{grant,subscriber}',
                                 change #>> '{grant,grantee}', change ->> 'change' = 'grant');
    ELSE
        RAISE feature_not_supported USING MESSAGE = format('unknown change %s', change -> 'change');
    END CASE;
    IF target IS NOT NULL THEN
        UPDATE aq.queue SET version = new_revision WHERE id = target AND version <> new_revision;
        PERFORM aq._wake(target);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION aq._run_template(template_name text, table_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT regexp_replace(sql, E'\\m(_?t)0_', E'\\1' || table_id || '_', 'g')
             FROM aq.template WHERE name = template_name);
END $$;

CREATE OR REPLACE FUNCTION aq._create_storage(table_name text, table_settings jsonb, given_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- The lowest free number, since a dropped table leaves its functions behind.
    table_id bigint := coalesce(given_id, (
        SELECT min(id + 1) FROM (SELECT 0 AS id UNION ALL SELECT id FROM aq.queue_table) taken
        WHERE NOT EXISTS (SELECT FROM aq.queue_table WHERE id = taken.id + 1)));
BEGIN
    INSERT INTO aq.queue_table (id, name, settings) VALUES (table_id, table_name, table_settings);
    PERFORM aq._run_template('tables', table_id);
    PERFORM aq._run_template('functions', table_id);
    PERFORM aq._reset_access(format('t%s_', table_id)), aq._reset_access(format('_t%s_', table_id));
    IF table_settings ->> 'sort_order' IN ('commit_time', 'priority_commit_time') THEN
        EXECUTE format('CREATE CONSTRAINT TRIGGER stamp AFTER INSERT ON aq.t%1$s_message
                        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION aq._t%1$s_stamp()',
                       table_id);
    END IF;
END $$;

-- The functions stay: a client that still calls them is told that its queue is stale, where a
-- missing function would abort its transaction.
CREATE OR REPLACE FUNCTION aq._drop_storage(table_id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(aq._lock_key('sweep', table_id));
    DELETE FROM aq.queue_table WHERE id = table_id;
    EXECUTE format('DROP TABLE aq.t%1$s_copy, aq.t%1$s_message, aq.t%1$s_leftover, aq.t%1$s_housekeeper', table_id);
END $$;

CREATE OR REPLACE FUNCTION aq._is_idle(caller aq.caller, queue_id bigint, direction text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM aq._require(caller, NULL, 'manage');
    RETURN (SELECT bool_and(aq._is_unlocked(aq._lock_key(way, queue_id)))
            FROM unnest(ARRAY['enqueue', 'dequeue']) way WHERE direction IN (way, 'both'));
END $$;

-- The address of a queue table's node, which it has only on a cluster.
CREATE OR REPLACE FUNCTION aq._address_of(table_settings jsonb) RETURNS text LANGUAGE sql STABLE AS $$ SELECT NULL::text $$;
