-- The files of this folder are run only in a database that has Citus, after all the others. They add functions, and put
-- others in the place of some. Every node gets the whole schema aq, as local objects of which Citus knows nothing.
--
-- A node is known by its group in pg_dist_node, which outlasts a failover. The coordinator's is 0.

-- The workers that have AQ and the grants, and so can be given queue tables. Only the coordinator has rows.
CREATE TABLE IF NOT EXISTS aq.enlisted_node (id integer PRIMARY KEY);

-- Copies a function to the same name with "_here" in front, before another takes its place.
CREATE OR REPLACE FUNCTION aq._keep_original(function_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('DROP FUNCTION IF EXISTS aq.%I', '_here' || function_name);
    EXECUTE regexp_replace(pg_get_functiondef(('aq.' || function_name)::regproc), 'FUNCTION aq[.]', 'FUNCTION aq._here');
END $$;

CREATE OR REPLACE FUNCTION aq._this_node() RETURNS integer LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT groupid FROM pg_catalog.pg_dist_local_group);
END $$;

CREATE OR REPLACE FUNCTION aq._node_in(table_settings jsonb) RETURNS integer LANGUAGE sql IMMUTABLE
AS $$ SELECT coalesce((table_settings ->> 'node')::integer, 0) $$;

-- NULL for a queue that this node does not know. A worker knows only its own.
CREATE OR REPLACE FUNCTION aq._node_of(source bigint) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT aq._node_in(t.settings) FROM aq.queue q JOIN aq.queue_table t ON t.id = q.table_id WHERE q.id = source);
END $$;

-- Every acknowledgement asks this, so a worker reads one row for it.
CREATE OR REPLACE FUNCTION aq._lives_here(source bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF citus_is_coordinator() THEN
        RETURN (aq._node_of(source) = 0) IS TRUE;
    END IF;
    PERFORM FROM aq.queue WHERE id = source;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION aq._absent(sources bigint[]) RETURNS SETOF bigint LANGUAGE sql
AS $$ SELECT source FROM unnest(sources) source WHERE NOT aq._lives_here(source) $$;

CREATE OR REPLACE FUNCTION aq._address_of(table_settings jsonb) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT nodename || ':' || nodeport FROM pg_catalog.pg_dist_node WHERE groupid = aq._node_in(table_settings) AND noderole = 'primary'
$$;

CREATE OR REPLACE FUNCTION aq._workers()
RETURNS TABLE (id integer, host text, port integer, takes_shards boolean, is_enlisted boolean, tables bigint)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT groupid, nodename, nodeport, shouldhaveshards, groupid IN (SELECT id FROM aq.enlisted_node),
           (SELECT count(*) FROM aq.queue_table WHERE aq._node_in(settings) = groupid)
    FROM pg_dist_node WHERE groupid <> 0 AND noderole = 'primary' AND isactive AND nodecluster = 'default' ORDER BY groupid
$$;

-- Citus takes a transaction to a node only by way of a shard there. So AQ has two *gates*, tables that never get a row:
-- one with a shard on each worker, and one on the coordinator. The rebalancer may move the shards, so the way to a node
-- is looked up each time. This gives a gate with the condition that leads to the node, or NULL.
CREATE OR REPLACE FUNCTION aq._way_to(node integer) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gate constant regclass := to_regclass(CASE node WHEN 0 THEN 'aq_cluster.coordinator' ELSE 'aq_cluster.workers' END);
    shards constant bigint[] := ARRAY(
        SELECT shardid FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) WHERE logicalrelid = gate AND groupid = node);
BEGIN
    FOR slot IN 0 .. CASE WHEN shards = '{}' THEN -1 ELSE 100000 END LOOP
        IF get_shard_id_for_distribution_column(gate, slot) = ANY (shards) THEN
            RETURN format('%s WHERE slot = %s', gate, slot);
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Making a gate takes every node. A worker that has been drained gets a shard back only if it still has queue tables.
CREATE OR REPLACE FUNCTION aq._provide_gates() RETURNS void LANGUAGE plpgsql
SET citus.enable_ddl_propagation = on SET citus.shard_replication_factor = 1 SET lock_timeout = '2s' SET client_min_messages = warning AS $$
DECLARE
    stranded record;
BEGIN
    IF to_regnamespace('aq_cluster') IS NULL THEN
        CREATE SCHEMA aq_cluster;
    END IF;
    IF EXISTS (SELECT FROM aq._workers() WHERE takes_shards AND aq._way_to(id) IS NULL) THEN
        DROP TABLE IF EXISTS aq_cluster.workers;
        CREATE TABLE aq_cluster.workers (slot integer PRIMARY KEY CHECK (false));
        GRANT SELECT, DELETE ON aq_cluster.workers TO PUBLIC;
        PERFORM create_distributed_table('aq_cluster.workers', 'slot', colocate_with => 'none',
                                         shard_count => (SELECT count(*)::integer * 2 FROM pg_dist_node));
    END IF;
    IF aq._way_to(0) IS NULL AND EXISTS (SELECT FROM pg_dist_node WHERE groupid = 0) THEN
        CREATE TABLE aq_cluster.coordinator (slot integer PRIMARY KEY CHECK (false));
        GRANT SELECT, DELETE ON aq_cluster.coordinator TO PUBLIC;
        PERFORM citus_add_local_table_to_metadata('aq_cluster.coordinator');
    END IF;
    FOR stranded IN SELECT * FROM aq._workers() WHERE tables > 0 AND aq._way_to(id) IS NULL LIMIT 1 LOOP
        PERFORM citus_move_shard_placement(min(shardid), nodename, nodeport, stranded.host, stranded.port, 'block_writes')
        FROM (SELECT min(shardid) AS shardid, nodename, nodeport
              FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) JOIN pg_dist_node USING (groupid)
              WHERE logicalrelid = 'aq_cluster.workers'::regclass AND noderole = 'primary'
              GROUP BY nodename, nodeport ORDER BY count(*) DESC LIMIT 1) spare
        GROUP BY nodename, nodeport;
    END LOOP;
END $$;

-- Does one step toward readying the workers, of which these have AQ installed. Gives whether it did anything.
CREATE OR REPLACE FUNCTION aq._enlist(caller aq.caller, installed integer[]) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lacks_gates constant boolean := EXISTS (
        SELECT FROM aq._workers() WHERE (takes_shards OR tables > 0) AND aq._way_to(id) IS NULL
                                     OR aq._way_to(0) IS NULL AND EXISTS (SELECT FROM pg_dist_node WHERE groupid = 0));
    newcomer constant integer := (
        SELECT min(id) FROM aq._workers() WHERE id = ANY (installed) AND NOT is_enlisted AND aq._way_to(id) IS NOT NULL);
BEGIN
    IF NOT (lacks_gates OR newcomer IS NOT NULL) OR NOT aq._may(caller, NULL, 'manage') THEN
        RETURN false;
    END IF;
    PERFORM aq._lock_catalog(caller);
    IF newcomer IS NULL THEN
        PERFORM aq._provide_gates();
    ELSE
        INSERT INTO aq.enlisted_node VALUES (newcomer) ON CONFLICT DO NOTHING;
        PERFORM aq._share_with(0), aq._share_with(newcomer);
    END IF;
    RETURN true;
END $$;
