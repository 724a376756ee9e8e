-- The coordinator has the whole catalog. A worker has the rows of its own queue tables, under the same numbers and versions,
-- so that it checks a send or a claim alone. A change is made on both, in one transaction.
--
-- The coordinator also has storage for the queue tables that live elsewhere, so that the same changes work there. That
-- storage is *sealed*: it is empty, and takes no row.

CREATE OR REPLACE FUNCTION aq._require_coordinator() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF aq._this_node() <> 0 THEN
        PERFORM aq._refuse('feature_not_supported', NULL, 'this is a worker; change AQ''s definitions on the coordinator');
    END IF;
END $$;

SELECT aq._keep_original('_lock_catalog');
CREATE OR REPLACE FUNCTION aq._lock_catalog(who name) RETURNS void LANGUAGE sql
AS $$ SELECT aq._require_coordinator(); SELECT aq._here_lock_catalog(who) $$;

CREATE OR REPLACE FUNCTION aq._seal(table_id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER TABLE aq.t%s_copy ADD CONSTRAINT lives_on_another_node CHECK (false)', table_id);
END $$;

CREATE OR REPLACE FUNCTION aq._require_enlisted(node integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF node <> 0 AND NOT EXISTS (SELECT FROM aq._workers() WHERE id = node AND is_enlisted) THEN
        PERFORM aq._refuse('undefined_object', NULL, 'the node of group %s is not ready for queues; aqctl doctor says why', node::text);
    END IF;
END $$;

SELECT aq._keep_original('_apply_change');
CREATE OR REPLACE FUNCTION aq._apply_change(change jsonb, new_revision bigint) RETURNS void
LANGUAGE plpgsql SET citus.enable_ddl_propagation = off AS $$
DECLARE
    kind constant text := change ->> 'change';
    category constant text := coalesce(change #>> '{definition,category}', change ->> 'category');
    name_key constant text := lower(coalesce(change #>> '{definition,name}', change ->> 'name') COLLATE "C");
    storage aq.queue_table := CASE kind
        WHEN 'put_table' THEN (SELECT t FROM aq.queue_table t WHERE key = name_key)
        WHEN 'drop_table' THEN (SELECT t FROM aq.queue_table t WHERE id = (change ->> 'table')::bigint)
        WHEN 'create_queue' THEN (SELECT t FROM aq.queue_table t WHERE key = lower(change ->> 'table' COLLATE "C"))
        ELSE (SELECT t FROM aq.queue_table t JOIN aq.queue q ON q.table_id = t.id WHERE q.id = (change ->> 'queue')::bigint) END;
    node constant integer := aq._node_in(coalesce(storage.settings, CASE kind WHEN 'put_table' THEN change -> 'settings' END));
    concerned constant integer[] := ARRAY(
        SELECT id FROM aq._workers() WHERE is_enlisted AND CASE
            WHEN category = 'recurring' THEN id IN (
                SELECT aq._node_of(queue_id::bigint) FROM (
                    SELECT change #>> '{definition,kind}' UNION
                    SELECT d.kind FROM aq.definition d WHERE (d.key, d.category) = (name_key, 'recurring')) queues (queue_id))
            WHEN kind = 'revoke' AND change #>> '{grant,queue}' IS NOT NULL
            THEN id = (SELECT aq._node_of(q.id) FROM aq.queue q WHERE key = lower(change #>> '{grant,queue}' COLLATE "C"))
            ELSE category = 'transform' OR kind IN ('grant', 'revoke') END);
BEGIN
    PERFORM aq._require_coordinator();
    IF kind = 'put_table' THEN
        PERFORM aq._require_enlisted(node) WHERE storage.id IS NULL;
        change := jsonb_set(change, '{settings,node}', to_jsonb(node::text));
    END IF;
    PERFORM aq._here_apply_change(change, new_revision);
    IF node <> 0 THEN
        change := change || jsonb_build_object('id', CASE kind
            WHEN 'put_table' THEN (SELECT id FROM aq.queue_table WHERE key = name_key)
            WHEN 'create_queue' THEN (SELECT id FROM aq.queue WHERE key = name_key) END);
        PERFORM aq._seal((change ->> 'id')::bigint) WHERE kind = 'put_table' AND storage.id IS NULL;
        PERFORM aq._on_node(node, format('SELECT aq._follow_change(%L, %s)', change, new_revision));
    END IF;
    PERFORM aq._share_with(worker) FROM unnest(CASE kind WHEN 'grant' THEN 0 || concerned ELSE concerned END) worker;
END $$;
ALTER FUNCTION aq._reset_access SET citus.enable_ddl_propagation = off;

CREATE OR REPLACE FUNCTION aq._follow_change(change jsonb, new_revision bigint) RETURNS void
LANGUAGE sql SET citus.enable_ddl_propagation = off SET lock_timeout = '10s'
AS $$ SELECT aq._raise_sequence(new_revision); SELECT aq._here_apply_change(change, new_revision) $$;

-- Gives a worker, anew, the grants and definitions that it checks or applies itself. Every role that may use AQ may do so
-- by way of any node.
CREATE OR REPLACE FUNCTION aq._share_with(node integer) RETURNS void LANGUAGE sql AS $$
    SELECT aq._on_node(node, format('SELECT aq._admit_roles(%L)', ARRAY(
        SELECT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END
        FROM pg_namespace, aclexplode(nspacl) WHERE nspname = 'aq' AND privilege_type = 'USAGE')));
    SELECT aq._on_node(node, format('SELECT aq._follow_shares(%L, %L)',
        (SELECT json_agg(d) FROM aq.definition d
         WHERE CASE category WHEN 'recurring' THEN aq._node_of(kind::bigint) = node ELSE category = 'transform' END),
        (SELECT json_agg(json_build_object('queue_id', queue_id, 'subscriber', subscriber, 'privilege', privilege,
                                           'grantee_name', pg_get_userbyid(holder)))
         FROM aq.privilege p, aq._holder_of(p) holder
         WHERE (grantee IS NULL OR holder IS NOT NULL) AND (queue_id IS NULL OR aq._node_of(queue_id) = node))))
    WHERE node <> 0;
$$;

CREATE OR REPLACE FUNCTION aq._admit_roles(role_names name[]) RETURNS void
LANGUAGE plpgsql SET citus.enable_ddl_propagation = off AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT USAGE ON SCHEMA %I TO %I', nspname, role_name) FROM pg_namespace, unnest(role_names) role_name
        WHERE CASE WHEN nspname IN ('aq', 'aq_cluster') AND (role_name = 'public' OR role_name IN (SELECT rolname FROM pg_roles))
                   THEN NOT has_schema_privilege(role_name, oid, 'USAGE') END
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- A role has another number on each node.
CREATE OR REPLACE FUNCTION aq._follow_shares(definitions json, privileges json) RETURNS void LANGUAGE sql AS $$
    DELETE FROM aq.definition;
    INSERT INTO aq.definition SELECT * FROM json_populate_recordset(NULL::aq.definition, definitions);
    DELETE FROM aq.privilege;
    INSERT INTO aq.privilege (queue_id, subscriber, privilege, grantee, grantee_name, recorded_in)
    SELECT queue_id, subscriber, privilege, r.oid, grantee_name, aq._installation()
    FROM json_populate_recordset(NULL::aq.privilege, privileges) LEFT JOIN pg_roles r ON rolname = grantee_name
    WHERE grantee_name IS NULL OR r.oid IS NOT NULL;
$$;
