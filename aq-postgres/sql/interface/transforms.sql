-- Transformations whose steps are all stored functions, which SQL can apply too.
--
-- An application's function must run as the caller, and under the caller's search_path. So it is called only
-- from aq.enqueue and aq.dequeue by way of aq._transform_body, and none of those is SECURITY DEFINER.

CREATE OR REPLACE FUNCTION aq._find_transform(transform_name text) RETURNS aq.definition LANGUAGE plpgsql AS $$
DECLARE
    transform_key constant text := aq._name_key('transformation', transform_name, 24000);
    stored aq.definition;
BEGIN
    SELECT * INTO stored FROM aq.definition WHERE key = transform_key AND category = 'transform';
    IF NOT FOUND THEN
        PERFORM aq._refuse('undefined_object', 24185, 'transformation "%s" does not exist; create it first', transform_name);
    END IF;
    RETURN stored;
END $$;

-- The functions of the transformation that is named, or else of the consumer's own. NULL if there is neither.
-- Like aq.read_catalog, this shows a transformation to anybody.
CREATE OR REPLACE FUNCTION aq._functions_to_apply(caller aq.caller, transform_name text, queue_name text, consumer_name text)
RETURNS text[] LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored aq.definition;
    pipeline jsonb;
BEGIN
    IF transform_name IS NULL THEN
        SELECT s.settings ->> 'transform' INTO transform_name FROM aq.queue q JOIN aq.subscriber s ON s.queue_id = q.id
        WHERE q.key = lower(queue_name COLLATE "C") AND s.key = lower(consumer_name COLLATE "C")
          AND CASE WHEN s.settings ->> 'transform' IS NOT NULL THEN aq._may(caller, q.id, 'dequeue') END;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    stored := aq._find_transform(transform_name);
    pipeline := CASE stored.kind WHEN 'pipeline' THEN aq._try_jsonb(stored.source) END;
    IF (pipeline - 'steps' = '{}' AND pipeline #> '{steps,0}' IS NOT NULL AND NOT EXISTS (
            SELECT FROM jsonb_array_elements(pipeline -> 'steps') step WHERE step - 'name' <> '{"type": "stored_function"}')) IS NOT TRUE THEN
        PERFORM aq._refuse('feature_not_supported', NULL,
            'SQL cannot run the transformation "%s", which is more than stored functions; use Rust or aqctl, '
            'or have a subscriber with it forward to a plain queue', stored.name);
    END IF;
    RETURN ARRAY(SELECT step ->> 'name' FROM jsonb_array_elements(pipeline -> 'steps') step);
END $$;

-- How to call a function, as aq._describe_function gives it. It is an error if it cannot be a transformation's.
CREATE OR REPLACE FUNCTION aq._callable(function_id oid, function_name text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    described record;
BEGIN
    SELECT * INTO described FROM aq._describe_function(function_id);
    IF NOT FOUND THEN
        PERFORM aq._refuse('undefined_function', NULL,
            'the stored function "%s" does not exist, is overloaded, or does not take one value and return one', function_name);
    ELSIF NOT described.may_execute THEN
        PERFORM aq._refuse('insufficient_privilege', NULL, 'the stored function "%s" may not be executed by this role', function_name);
    ELSIF described.takes IS NULL OR described.gives IS NULL THEN
        PERFORM aq._refuse('datatype_mismatch', NULL,
            'the stored function "%s" takes %s and returns %s; each must be json, jsonb, xml, text, bytea or a composite type',
            function_name, described.argument, described.result);
    END IF;
    RETURN to_jsonb(described);
END $$;

-- Comes before a claim, so that a function which is missing or out of reach costs no message an attempt.
CREATE OR REPLACE FUNCTION aq._steps_to_apply(transform_name text, queue_name text, consumer_name text) RETURNS jsonb[]
LANGUAGE plpgsql AS $$
DECLARE
    function_name text;
    steps jsonb[];
BEGIN
    FOREACH function_name IN ARRAY coalesce(aq._functions_to_apply(current_user, transform_name, queue_name, consumer_name), '{}') LOOP
        steps := pg_catalog.array_append(steps, aq._callable(pg_catalog.to_regproc(function_name), function_name));
    END LOOP;
    RETURN steps;
END $$;

-- A body as the text that a function takes, by the rules of aq-postgres/src/functions.rs.
CREATE OR REPLACE FUNCTION aq._argument_for(takes text, kind text, body bytea) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    content constant text := CASE
        WHEN kind IN ('map', 'stream') THEN CASE takes WHEN 'json' THEN aq._body_as_jsonb(kind, body)::text END
        WHEN takes = 'xml' THEN aq._declared_as_utf8(ltrim(
            CASE kind WHEN 'bytes' THEN aq._decode_xml(body) WHEN 'xml' THEN aq._try_text(body) WHEN 'text' THEN aq._try_text(body) END, E' \t\r\n'))
        WHEN takes = 'json' AND kind IN ('text', 'bytes') THEN aq._decode_text(body)
        WHEN kind IN ('json', 'object') OR takes = 'text' AND kind <> 'bytes' THEN aq._try_text(body) END;
BEGIN
    IF content IS NULL AND kind <> 'empty' THEN
        PERFORM aq._refuse('datatype_mismatch', NULL, 'it takes %s, not %s', takes, kind);
    END IF;
    RETURN content;
END $$;

-- As in Rust, a function cannot write, and NULL is the empty body.
CREATE OR REPLACE FUNCTION aq._transform_body(steps jsonb[], INOUT kind text, INOUT body bytea) LANGUAGE plpgsql AS $$
DECLARE
    step jsonb;
    result text;
    is_done boolean := false;
BEGIN
    PERFORM pg_catalog.set_config('transaction_read_only', 'on', true);
    FOREACH step IN ARRAY steps LOOP
        IF step ->> 'takes' = 'bytes' AND kind NOT IN ('map', 'stream') THEN
            IF step ->> 'gives' = 'bytes' THEN
                EXECUTE step ->> 'statement' INTO body USING CASE WHEN kind <> 'empty' THEN body END;
            ELSE
                EXECUTE step ->> 'statement' INTO result USING CASE WHEN kind <> 'empty' THEN body END;
            END IF;
        ELSIF step ->> 'gives' = 'bytes' THEN
            EXECUTE step ->> 'statement' INTO body USING aq._argument_for(step ->> 'takes', kind, body);
        ELSE
            EXECUTE step ->> 'statement' INTO result USING aq._argument_for(step ->> 'takes', kind, body);
        END IF;
        IF step ->> 'gives' <> 'bytes' THEN
            body := pg_catalog.convert_to(result, 'UTF8');
        END IF;
        kind := CASE WHEN body IS NULL THEN 'empty' ELSE step ->> 'gives' END;
    END LOOP;
    -- Only an error lets the transaction write again.
    is_done := true;
    RAISE SQLSTATE 'AQ000';
EXCEPTION WHEN OTHERS OR assert_failure THEN
    IF NOT is_done THEN
        RAISE USING ERRCODE = SQLSTATE,
                    MESSAGE = pg_catalog.format('the transformation''s function %s failed: %s (ORA-25229)', step ->> 'full_name', SQLERRM);
    END IF;
END $$;

-- For the arguments of aq._send. The kind of a text is in "text_kind", if it has been said.
CREATE OR REPLACE FUNCTION aq._transform_payload(transform_name text, INOUT kind text, text_kind text, content text, INOUT body bytea)
LANGUAGE plpgsql AS $$
BEGIN
    body := coalesce(body, pg_catalog.convert_to(content, 'UTF8'));
    PERFORM aq._check_limit('the body''s size in bytes', pg_catalog.length(body), 'aq.max_body_bytes', 64 << 20);
    kind := CASE WHEN body IS NULL THEN 'empty'
                 ELSE coalesce(kind, aq._choice('payload type for text', coalesce(text_kind, 'text'), 'text', 'json', 'xml')) END;
    SELECT * INTO kind, body FROM aq._transform_body(aq._steps_to_apply(transform_name, NULL, NULL), kind, body);
END $$;

CREATE OR REPLACE FUNCTION aq._transform_message(steps jsonb[], message aq.message) RETURNS aq.message LANGUAGE plpgsql AS $$
DECLARE
    made record := aq._transform_body(steps, message.payload_type, message.payload_bytes);
BEGIN
    message.payload_type := made.kind;
    message.payload := aq._body_as_jsonb(made.kind, made.body);
    message.payload_text := CASE WHEN made.kind <> 'bytes' THEN aq._try_text(made.body) END;
    message.payload_bytes := made.body;
    RETURN message;
END $$;

CREATE OR REPLACE FUNCTION aq._define_transform(caller aq.caller, transform_name text, function_name text, if_not_exists boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    transform_key constant text := aq._name_key('transformation', transform_name, 24000);
BEGIN
    PERFORM aq._lock_catalog(caller);
    IF NOT EXISTS (SELECT FROM aq.definition WHERE key = transform_key AND category = 'transform') THEN
        -- The text is the one that Rust stores for Step::stored_function.
        PERFORM aq._make_change('put_definition', jsonb_build_object('definition', jsonb_build_object(
            'category', 'transform', 'name', transform_name, 'kind', 'pipeline',
            'source', format('{"steps":[{"type":"stored_function","name":%s}]}', to_jsonb(function_name)))));
    ELSIF if_not_exists IS NOT TRUE THEN
        PERFORM aq._refuse('duplicate_object', 24184, 'transformation "%s" already exists', transform_name);
    END IF;
END $$;

-- The twin of Admin::drop_transform.
CREATE OR REPLACE FUNCTION aq._discard_transform(caller aq.caller, transform_name text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored aq.definition;
    dependent text;
BEGIN
    PERFORM aq._lock_catalog(caller);
    stored := aq._find_transform(transform_name);
    SELECT format('subscriber "%s" of queue "%s"', name, aq._queue_name(queue_id)) INTO dependent
    FROM aq.subscriber WHERE lower(settings ->> 'transform' COLLATE "C") = stored.key
    UNION ALL
    SELECT format('source "%s"', name) FROM aq.definition
    WHERE CASE category WHEN 'source' THEN lower(source::json ->> 'transform' COLLATE "C") = stored.key END;
    IF FOUND THEN
        PERFORM aq._refuse('dependent_objects_still_exist', NULL, 'transformation "%s" is used by %s', stored.name, dependent);
    END IF;
    PERFORM aq._undefine('transform', stored.key);
    -- The grants of the servers' users must not pass to a later transformation of this name.
    UPDATE aq.definition SET source = (
        SELECT jsonb_object_agg(user_name, CASE WHEN account ? 'grants' THEN jsonb_set(account, '{grants}', (
            SELECT coalesce(jsonb_agg(given), '[]') FROM jsonb_array_elements(account -> 'grants') given
            WHERE lower(given ->> 'transform' COLLATE "C") IS DISTINCT FROM stored.key)) ELSE account END)
        FROM jsonb_each(source::jsonb) accounts (user_name, account))
    WHERE CASE WHEN category = 'user accounts' AND source <> '' THEN source::jsonb @? '$.*.grants.transform' END;
    -- Clients keep what they have compiled for as long as a queue's version stands.
    PERFORM aq._make_change('update_queue', jsonb_build_object('queue', id, 'settings', settings)) FROM aq.queue;
END $$;

CREATE OR REPLACE FUNCTION aq.create_transform(name text, function regproc, if_not_exists boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT aq._define_transform(current_user, name, aq._callable(function, function::text) ->> 'full_name', if_not_exists)
$$;

CREATE OR REPLACE FUNCTION aq.drop_transform(name text) RETURNS void
LANGUAGE sql AS $$ SELECT aq._discard_transform(current_user, name) $$;
