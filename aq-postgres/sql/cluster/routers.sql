-- Makes the SQL interface find a queue on any node. Each function that touches a queue's messages or progress gives way
-- to a *router*, which has the caller's rights and calls the original where the queue lives.

CREATE OR REPLACE FUNCTION aq._here_queue_id(caller aq.caller, queue_name text) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT id FROM aq.queue WHERE key = lower(queue_name COLLATE "C") AND aq._may(caller, id, 'any') $$;

CREATE OR REPLACE FUNCTION aq._queue_id(caller aq.caller, queue_name text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    source constant bigint := aq._here_queue_id(caller, queue_name);
BEGIN
    IF source IS NOT NULL OR queue_name IS NULL THEN
        RETURN source;
    END IF;
    RETURN (SELECT answer ->> 'id' FROM aq._on_node(0, format('SELECT aq._here_queue_id(%L, %L) AS id', caller, queue_name), false) answer);
END $$;

-- "queue_id" is an expression over the function's arguments; where it is NULL the original runs here. Arguments and
-- results travel as text, which every type has.
CREATE OR REPLACE FUNCTION aq._add_router(function_name text, queue_id text, writes boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routed constant pg_proc := (SELECT p FROM pg_proc p WHERE oid = ('aq.' || function_name)::regproc);
    original constant text := 'aq._here' || function_name;
    gives_one constant boolean := NOT routed.proretset AND routed.prorettype <> 'void'::regtype;
    arguments text;
    literals text;
    names text;
    as_texts text;
    from_texts text;
    remote text;
BEGIN
    SELECT string_agg('$' || n, ', '), string_agg('%L::' || type::regtype, ', ') INTO arguments, literals
    FROM unnest(routed.proargtypes) WITH ORDINALITY argument (type, n);
    SELECT '(' || string_agg('c' || n, ', ') || ')', string_agg(format('c%s::text', n), ', '),
           string_agg(format('(answer ->> ''c%s'')::%s', n, type::regtype), ', ') INTO names, as_texts, from_texts
    FROM unnest(routed.proallargtypes[routed.pronargs + 1:]) WITH ORDINALITY result (type, n);
    remote := format('SELECT %s FROM aq._at_home(routed_queue, NULL, format(%L, %s), %L) answer',
        coalesce(from_texts, 'whole.*'),
        format('SELECT %s FROM %s(%s) whole %s', coalesce(as_texts, 'whole::text'), original, literals, names), arguments, writes)
        || CASE WHEN names IS NULL THEN format(', CAST(answer ->> ''whole'' AS %s) whole', routed.prorettype::regtype) ELSE '' END;

    PERFORM aq._keep_original(function_name);
    EXECUTE format($router$
        CREATE OR REPLACE FUNCTION aq.%1$I(%2$s) RETURNS %3$s LANGUAGE plpgsql
        SET search_path = pg_catalog, pg_temp SET datestyle = ISO SET intervalstyle = postgres AS $body$
        DECLARE
            routed_queue constant bigint := %4$s;
            routed_result %5$s;
        BEGIN
            IF routed_queue IS NULL OR aq._lives_here(routed_queue) AND (NOT %6$L OR aq._stays_here(routed_queue)) THEN
                PERFORM aq._commit_in_two_phases() WHERE %6$L;
                %7$s (SELECT %8$s);
                PERFORM aq._note_own_commit_order() WHERE %9$L;
            ELSE
                %7$s (%10$s);
            END IF;
            RETURN %11$s;
        END $body$
    $router$,
        function_name, pg_get_function_arguments(routed.oid), pg_get_function_result(routed.oid), queue_id,
        CASE WHEN gives_one THEN routed.prorettype ELSE 'text'::regtype END::regtype, writes,
        CASE WHEN routed.proretset THEN 'RETURN QUERY' ELSE 'routed_result :=' END,
        format(CASE WHEN routed.proretset THEN '* FROM %s(%s)' ELSE '%s(%s)' END, original, arguments),
        function_name = '_send', remote, CASE WHEN gives_one THEN 'routed_result' END);
END $$;

SELECT aq._add_router(name, 'aq._queue_id(caller, queue_name)', name <> '_functions_to_apply')
FROM unnest('{_send, _amend, _take, _hold_next, _settle_chosen, _replay, _maintain_for, _functions_to_apply}'::text[]) name;
SELECT aq._add_router(name, 'source', false)
FROM unnest('{_read_stats, _read_copies, _read_clients, _read_checkpoints}'::text[]) name;
SELECT aq._add_router('_read_misses', 'CASE cardinality(sources) WHEN 1 THEN sources[1] END', false),
       aq._add_router('_finish', 'source', true),
       aq._add_router('_put_checkpoint', 'of_queue', true),
       aq._add_router('_seize_queue', 'queue.id', true),
       aq._add_router('_stays_empty', 'target', true),
       aq._add_router('_begin_progress', 'queue.id', true),
       aq._add_router('_forget_progress', $$registration #>> '{terms,queue_id}'$$, true);

-- The other nodes do their timed work in transactions of their own, so one that is down fails nothing here.
CREATE OR REPLACE FUNCTION aq.maintain(place bigint DEFAULT 0) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET citus.node_connection_timeout = '2s' AS $$
BEGIN
    place := aq._maintain_queues(place, NULL);
    PERFORM master_run_on_worker(array_agg(nodename), array_agg(nodeport), array_agg($all$
        DO 'DECLARE place bigint := 0; BEGIN WHILE place IS NOT NULL LOOP
                place := aq._maintain_queues(place, NULL); COMMIT;
            END LOOP; END'$all$::text), true)
    FROM pg_dist_node WHERE place IS NULL AND groupid <> aq._this_node() AND noderole = 'primary' AND isactive HAVING count(*) > 0;
    RETURN place;
END $$;
