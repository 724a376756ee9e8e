-- A consumer loop for SQL, in which each message, or each transaction group, has a transaction of its own:
--
--   hold      claims a copy, and marks it as a removal does (see storage/marks.sql)
--   handle    any transformation, the handler and its deferred constraints, in a subtransaction
--   settle    consumes the copy, or fails it with the error that undid the subtransaction
--
-- The copy stays locked throughout, so no rival can take it between a failure and its count. If the whole transaction is
-- lost, as by a cancel or a crash, the mark counts that. Only the outer transaction may touch the copy: a lock of its own
-- and a write of the subtransaction would merge into a multixact, in which no mark can be read.

-- The routine of this name that takes just that type, by the caller's search path.
CREATE OR REPLACE FUNCTION aq._find_routine(routine_name text, argument_type text) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    routine oid;
BEGIN
    BEGIN
        routine := to_regprocedure(routine_name || '(' || argument_type || ')');
    EXCEPTION WHEN syntax_error OR invalid_name OR feature_not_supported OR invalid_text_representation THEN
        -- Some versions raise an error for a text that is no name.
    END;
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE oid = routine AND NOT proretset
                     AND (prokind = 'f' OR prokind = 'p' AND coalesce(cardinality(proallargtypes), 1) = 1)) THEN
        PERFORM aq._refuse('undefined_function', NULL, 'there is no function or procedure %L that takes one %s',
                          left(routine_name, 200), replace(argument_type, 'pg_catalog.', ''));
    ELSIF NOT has_function_privilege(routine, 'EXECUTE') THEN
        PERFORM aq._refuse('insufficient_privilege', NULL, 'role "%s" lacks EXECUTE on %s', current_user, routine::regprocedure::text);
    END IF;
    RETURN routine;
END $$;

CREATE OR REPLACE FUNCTION aq._routine_name(routine oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('%I.%I', n.nspname, p.proname)
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace WHERE p.oid = routine
$$;

-- Gives no row if no message is ready. The copies are leased to this transaction, so that the handler cannot take them again.
CREATE OR REPLACE FUNCTION aq._hold_next(caller aq.caller, queue_name text, consumer_name text, pattern text, compiled text,
                                        will_wait boolean)
RETURNS TABLE (source bigint, is_group boolean, copy aq.found, message aq.message)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    queue aq.queue;
    who text;
    copies aq.found[];
BEGIN
    WHILE copies IS NULL LOOP
        queue := aq._find_queue(caller, queue_name, 'dequeue', ARRAY[lower(consumer_name COLLATE "C") COLLATE "default"]);
        who := aq._consumer_key(queue, consumer_name);
        IF NOT (queue.settings -> 'dequeue_enabled')::boolean THEN
            RETURN;
        END IF;
        copies := CASE
            WHEN num_nonnulls(pattern, compiled) > 0
            THEN aq._take_matches(caller, queue, who, 'remove', 1, aq._spell_correlation(pattern), compiled, NULL, will_wait)
            ELSE aq._take_first(caller, queue, who, 'remove', CASE WHEN aq._takes_groups(queue) THEN 2147483647 ELSE 1 END, will_wait) END;
    END LOOP;
    IF cardinality(copies) = 0 THEN
        RETURN;
    END IF;
    EXECUTE format('UPDATE aq.t%s_copy SET state = ''in_flight'', holder = -1, token = txid_current() WHERE ctid = ANY ($1)', queue.table_id)
    USING aq._mark_as_removed(queue, copies);
    RETURN QUERY SELECT * FROM aq._as_taken(queue, copies, true);
END $$;

-- Handles one message or group, and gives false if there is none.
CREATE OR REPLACE FUNCTION aq._process_one(queue text, handler text, consumer text, correlation text, compiled text, transform text,
                                          will_wait boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    may_transform constant boolean := coalesce(transform, consumer) IS NOT NULL;
    -- Both are found before each claim, so that a routine which has been dropped costs no message an attempt.
    routine oid := aq._find_routine(handler, 'aq.message');
    steps jsonb[] := CASE WHEN may_transform THEN aq._steps_to_apply(transform, queue, consumer) END;
    own_role constant text := current_setting('role');
    source bigint;
    copies aq.found[];
    messages aq.message[];
    message aq.message;
    error text;
BEGIN
    SELECT min(held.source), array_agg(held.copy ORDER BY ordinality), array_agg(held.message ORDER BY ordinality)
    INTO source, copies, messages
    FROM aq._hold_next(current_user, queue, consumer, correlation, compiled, will_wait) WITH ORDINALITY held;
    IF source IS NULL THEN
        RETURN false;
    ELSIF may_transform THEN
        -- The subscriber may have been altered meanwhile.
        steps := aq._steps_to_apply(transform, queue, consumer);
    END IF;
    BEGIN
        FOREACH message IN ARRAY messages LOOP
            EXECUTE format('%s %s($1)', (SELECT CASE prokind WHEN 'p' THEN 'CALL' ELSE 'SELECT' END FROM pg_catalog.pg_proc WHERE oid = routine),
                           aq._routine_name(routine))
            USING CASE WHEN steps IS NULL THEN message ELSE aq._transform_message(steps, message) END;
            PERFORM set_config('role', own_role, false) WHERE current_setting('role') <> own_role;
        END LOOP;
        SET CONSTRAINTS ALL IMMEDIATE;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
        error := SQLERRM;
        RAISE WARNING 'message % of queue "%" failed: %', message.id, message.queue, error;
    END;
    PERFORM aq._finish(current_user, source, copies, true, CASE WHEN error IS NULL THEN 'consumed' ELSE 'fail' END, error);
    RETURN true;
END $$;

-- The timed work of the server that has the queue. On a cluster a router uses the first two arguments to find that.
CREATE OR REPLACE FUNCTION aq._maintain_for(caller aq.caller, queue_name text, place bigint) RETURNS bigint
LANGUAGE sql AS $$ SELECT aq._maintain_queues(place, NULL) $$;

-- A procedure that commits can be neither SECURITY DEFINER nor have a SET clause.
CREATE OR REPLACE PROCEDURE aq.process(
    queue text, handler text, consumer text DEFAULT NULL, wait anycompatible DEFAULT NULL, time_limit anycompatible DEFAULT NULL,
    count bigint DEFAULT NULL, correlation text DEFAULT NULL, condition text DEFAULT NULL, transform text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    -- NULL is no end.
    idle_limit constant interval := aq._to_interval(aq._micros_or_forever('wait', coalesce(wait::text, '0'), 25230));
    ends_at constant timestamptz := clock_timestamp() + aq._to_interval(aq._micros_or_forever('time limit', time_limit::text, NULL));
    compiled constant text := aq._compile_condition(condition);
    idle_until timestamptz := clock_timestamp() + idle_limit;
    maintain_at timestamptz := '-infinity';
    place bigint;
    looked_at timestamptz;
    will_wait boolean;
    has_handled boolean;
BEGIN
    IF count < 1 THEN
        PERFORM aq._refuse('invalid_parameter_value', 25327, 'the count must be 1 or more');
    END IF;
    IF consumer IS NOT NULL AND NOT EXISTS (
        SELECT FROM aq.subscribers s WHERE lower(s.queue COLLATE "C") = lower(process.queue COLLATE "C") AND lower(s.name COLLATE "C") = lower(process.consumer COLLATE "C")
    ) THEN
        RAISE WARNING '"%" is no subscriber of queue "%", so it gets only the messages that name it as a recipient', consumer, queue;
    END IF;
    -- Inside a transaction block this fails, before any message is touched.
    COMMIT;
    LOOP
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            PERFORM aq._refuse('feature_not_supported', NULL,
                'aq.process needs READ COMMITTED, since it could not catch a conflict at a commit; '
                'set default_transaction_isolation for this session');
        ELSIF place IS NOT NULL OR clock_timestamp() >= maintain_at THEN
            place := aq._maintain_for(current_user, queue, coalesce(place, 0));
            maintain_at := clock_timestamp() + interval '1 s';
            COMMIT;
        END IF;
        looked_at := clock_timestamp();
        will_wait := (looked_at >= least(idle_until, ends_at)) IS NOT TRUE;
        has_handled := aq._process_one(queue, handler, consumer, correlation, compiled, transform, will_wait);
        COMMIT;
        IF has_handled THEN
            count := count - 1;
            idle_until := clock_timestamp() + idle_limit;
        END IF;
        EXIT WHEN count = 0 OR clock_timestamp() >= ends_at;
        CONTINUE WHEN has_handled OR place IS NOT NULL;
        EXIT WHEN NOT will_wait;
        -- Each sleep is a transaction of its own, so no snapshot is kept for longer.
        PERFORM aq._pause(looked_at, least(idle_until, ends_at));
        COMMIT;
    END LOOP;
END $$;
