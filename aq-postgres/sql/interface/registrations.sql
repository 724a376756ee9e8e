-- Stored registrations for functions and procedures, in the form of aq-core/src/notify. A runner serves them.

-- The checkpoint of a new registration, to which nothing that has happened so far is news. This repeats Memory::from_now.
CREATE OR REPLACE FUNCTION aq._starting_point(caller aq.caller, queue aq.queue, who text, event text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    memory jsonb := '{}';
BEGIN
    IF event <> 'push' THEN
        memory := jsonb_build_object('cursor', (SELECT max(next_cursor) FROM aq._read_failures(caller, queue.id, NULL)));
    END IF;
    IF event = 'ready' THEN
        memory := memory || jsonb_build_object('announced', ARRAY(
            SELECT jsonb_build_array(jsonb_build_array(mark, attempts, min(seq)), max(seq)) FROM (
                SELECT mark, attempts, seq, seq - row_number() OVER (PARTITION BY mark, attempts ORDER BY seq) AS run
                FROM aq._scan_copies(caller, queue, 'queued', who, NULL, false) c,
                     concat(c.consumer, '@' || c.dequeued_at / 1000, '+' || nullif(c.postponements, 0)) mark) marks
            GROUP BY mark, attempts, run));
    END IF;
    RETURN '{"runner": null, "ttl": 0, "sent": 0, "failures": 0}' || jsonb_build_object('memory', memory);
END $$;

CREATE OR REPLACE FUNCTION aq._begin_progress(registrant name, queue aq.queue, checkpoint_name text, who text, event text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO aq.checkpoint (queue_id, name, version, written_at, made_by, state)
    SELECT queue.id, checkpoint_name, nextval('aq.seq'), aq._now(), registrant, aq._starting_point(current_user, queue, who, event)
    WHERE NOT EXISTS (SELECT FROM aq.checkpoint WHERE queue_id = queue.id AND name = checkpoint_name);
END $$;

CREATE OR REPLACE FUNCTION aq._forget_progress(registration jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM aq.checkpoint
    WHERE queue_id = (registration #>> '{terms,queue_id}')::bigint AND name = 'registration/' || (registration ->> 'id');
END $$;

CREATE OR REPLACE FUNCTION aq._register(
    caller aq.caller, registration_name text, queue_name text, routine oid, consumer_name text, event text, context text,
    once boolean, expires_in interval, time_limit interval)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most_micros bigint := coalesce(aq._to_micros('time limit', time_limit, NULL), 10000000);
    edition text := aq._new_definition_id();
    address text := aq._routine_name(routine);
    queue aq.queue;
    who text;
    subscriber aq.subscriber;
    earlier jsonb;
    terms jsonb;
    endpoint jsonb;
BEGIN
    PERFORM aq._lock_catalog(caller), aq._name_key('registration', registration_name);
    queue := aq._find_queue(caller, queue_name, 'manage');
    event := aq._choice('kind of event', event, 'ready', 'push', 'failure', 'dead_letter');
    IF event IN ('failure', 'dead_letter') AND (queue.settings -> 'is_exception')::boolean THEN
        PERFORM aq._refuse('wrong_object_type', NULL, 'failures are reported on the queue that a message was sent to');
    ELSIF consumer_name IS NOT NULL OR event IN ('ready', 'push') THEN
        who := aq._consumer_key(queue, consumer_name);
        SELECT * INTO subscriber FROM aq.subscriber WHERE queue_id = queue.id AND key = who;
    END IF;
    IF consumer_name IS NOT NULL AND subscriber.name IS NULL THEN
        PERFORM aq._refuse('undefined_object', 24035, '"%s" is not a subscriber of queue "%s"', consumer_name, queue.name);
    ELSIF event = 'push' AND subscriber.settings ->> 'forward' IS NOT NULL THEN
        PERFORM aq._refuse('wrong_object_type', NULL, 'subscriber "%s" is remote, so its messages cannot be pushed', subscriber.name);
    ELSIF most_micros NOT BETWEEN 1 AND 3600000000 THEN
        PERFORM aq._refuse('invalid_parameter_value', NULL, 'the time limit must be above zero and at most an hour');
    ELSIF NOT EXISTS (SELECT FROM pg_proc WHERE oid = routine AND prosecdef AND pg_get_userbyid(proowner) = caller) THEN
        PERFORM aq._refuse('insufficient_privilege', NULL,
            '%s must be SECURITY DEFINER and owned by its registrant "%s", so that it never has the runner''s rights', address, caller);
    END IF;
    PERFORM aq._count_characters(context), aq._check_limit('the context''s size in bytes', octet_length(context), 'aq.max_property_bytes', 1 << 20);

    terms := jsonb_build_object(
        'queue', queue.name, 'queue_id', queue.id, 'consumer', subscriber.name, 'event', event, 'context', context,
        'is_one_shot', once IS TRUE, 'expires_at', aq._now() + aq._to_micros('lifetime', expires_in, NULL));
    endpoint := jsonb_build_object(
        'kind', 'function', 'address', address, 'shown', address, 'secret', NULL,
        'time_limit', jsonb_build_object('secs', most_micros / 1000000, 'nanos', most_micros % 1000000 * 1000));
    earlier := aq._definition('registration', registration_name);
    -- One that watches the same events inherits what is yet to be sent.
    IF (earlier -> 'terms' @> jsonb_build_object('queue_id', queue.id, 'consumer', subscriber.name, 'event', event)) IS NOT TRUE THEN
        PERFORM aq._forget_progress(earlier);
        earlier := jsonb_build_object('id', edition, 'terms', '{}'::jsonb);
    END IF;
    PERFORM aq._begin_progress(caller, queue, 'registration/' || (earlier ->> 'id'), who, event);
    PERFORM aq._define('registration', registration_name, kind => caller, content => earlier || jsonb_build_object(
        'edition', edition, 'terms', (earlier -> 'terms') || terms,
        'endpoint', CASE WHEN earlier #>> '{endpoint,kind}' = 'function' THEN (earlier -> 'endpoint') || endpoint ELSE endpoint END));
END $$;

CREATE OR REPLACE FUNCTION aq._unregister(caller aq.caller, registration_name text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier jsonb;
BEGIN
    PERFORM aq._lock_catalog(caller), aq._name_key('registration', registration_name);
    earlier := aq._definition('registration', registration_name);
    IF earlier IS NULL THEN
        PERFORM aq._refuse('undefined_object', NULL, 'registration "%s" does not exist', registration_name);
    END IF;
    PERFORM aq._undefine('registration', registration_name), aq._forget_progress(earlier);
END $$;

CREATE OR REPLACE FUNCTION aq.register(
    name text, queue text, callback text, consumer text DEFAULT NULL, event text DEFAULT 'ready', context text DEFAULT NULL,
    once boolean DEFAULT false, expires_in anycompatible DEFAULT NULL, time_limit anycompatible DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT aq._register(current_user, name, queue, aq._find_routine(callback, 'pg_catalog.jsonb'), consumer, event, context, once,
                       aq._to_span(expires_in::text), aq._to_span(time_limit::text))
$$;

CREATE OR REPLACE FUNCTION aq.unregister(name text) RETURNS void
LANGUAGE sql AS $$ SELECT aq._unregister(current_user, name) $$;
