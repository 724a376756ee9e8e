-- The twin of the engine's routing.rs, for an enqueue from SQL. A subscriber's "diagnosis" has the
-- predicates and the sentences, which aq-core/src/expr/jsonpath/diagnosis.rs made from its rule.

-- "is_split" says that the document has characters which SQL_ASCII takes for several.
CREATE OR REPLACE FUNCTION aq.holds(document jsonb, is_split boolean, predicate text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN is_split THEN jsonb_path_match(aq.narrow(document::text, path)::jsonb, aq.narrow(path, path)::jsonpath, silent => true)
                ELSE jsonb_path_match(document, path::jsonpath, silent => true) END IS TRUE
    FROM aq.path_for(document, predicate) path
$$;

-- The sentences of the first causes that hold.
CREATE OR REPLACE FUNCTION aq.causes(document jsonb, is_split boolean, causes jsonb, most integer DEFAULT 1) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    cause jsonb;
    value jsonb;
    sentences text[] := '{}';
BEGIN
    FOR cause IN SELECT jsonb_array_elements(causes) LOOP
        CONTINUE WHEN NOT aq.holds(document, is_split, cause ->> 'when');
        value := jsonb_path_query_first(document, aq.path_for(document, cause ->> 'value')::jsonpath, silent => true);
        sentences := sentences || concat(cause ->> 'before', CASE
            WHEN cause ->> 'value' IS NULL THEN NULL
            WHEN value IS NULL THEN 'a value'
            WHEN jsonb_typeof(value) IN ('object', 'array') THEN 'an ' || jsonb_typeof(value)
            WHEN jsonb_typeof(value) = 'string' THEN '''' || aq.excerpt(value #>> '{}', 40) || ''''
            ELSE aq.excerpt(value::text, 40) END, cause ->> 'after');
        EXIT WHEN cardinality(sentences) = most;
    END LOOP;
    RETURN array_to_string(sentences, ', ');
END $$;

CREATE OR REPLACE FUNCTION aq.new_miss(consumer text, kind text, is_mistake boolean, version bigint, cause text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('consumer', consumer, 'kind', kind, 'is_mistake', is_mistake, 'version', version, 'cause', cause)
$$;

-- What to count for a message that goes to these consumers, or NULL. If it goes to none, the last miss
-- is that of the whole queue.
CREATE OR REPLACE FUNCTION aq.find_misses(target bigint, document jsonb, is_split boolean, consumers text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    -- The reasons for a rule's not matching. The lower one tells more.
    failed constant integer := 1;
    misplaced constant integer := 2;
    missing constant integer := 3;
    is_false constant integer := 4;
    decliner record;
    reason integer;
    why text;
    whole text;
    best_reason integer;
    best_cause text;
    misses jsonb[];
BEGIN
    FOR decliner IN SELECT key, name, diagnosis FROM aq.subscriber
                    WHERE queue_id = target AND document IS NOT NULL AND diagnosis IS NOT NULL
                      AND settings ->> 'modes' <> 'buffered' AND key NOT IN (SELECT unnest(consumers))
                    ORDER BY key LOOP
        reason := CASE
            WHEN CASE WHEN aq.holds(document, is_split, decliner.diagnosis ->> 'may_fail')
                      THEN aq.holds(document, is_split, decliner.diagnosis ->> 'fails') END THEN failed
            WHEN consumers IS NOT NULL THEN NULL
            WHEN aq.holds(document, is_split, decliner.diagnosis ->> 'is_false') THEN is_false
            WHEN aq.holds(document, is_split, decliner.diagnosis ->> 'is_misplaced') THEN misplaced
            ELSE missing END;
        CONTINUE WHEN reason IS NULL OR reason = is_false AND best_reason IS NOT NULL;
        why := aq.causes(document, is_split, decliner.diagnosis -> (ARRAY['errors', 'misplacements', 'absences', 'values'])[reason],
                         CASE reason WHEN is_false THEN 3 ELSE 1 END);
        whole := format('the rule of subscriber "%s" is %s', decliner.name, CASE reason WHEN is_false THEN 'false' ELSE 'unknown' END)
            || coalesce(': ' || nullif(why, ''), '');
        IF reason = failed THEN
            misses := misses || aq.new_miss(decliner.key, 'rule_error', true, (decliner.diagnosis ->> 'rule')::bigint, why);
            misses := misses || aq.new_miss('', 'rule_error', false, 0, whole);
        END IF;
        IF consumers IS NULL AND reason <> is_false THEN
            misses := misses || aq.new_miss(decliner.key, 'dropped', reason < missing, (decliner.diagnosis ->> 'rule')::bigint, why);
        END IF;
        IF (reason < best_reason) IS NOT FALSE THEN
            best_reason := reason;
            best_cause := whole;
        END IF;
    END LOOP;
    IF consumers IS NULL THEN
        misses := misses || aq.new_miss('', 'dropped', (best_reason < missing) IS TRUE, (SELECT version FROM aq.queue WHERE id = target),
            coalesce(best_cause, CASE WHEN EXISTS (SELECT FROM aq.subscriber WHERE queue_id = target)
                                      THEN 'no subscriber takes persistent messages' ELSE 'the queue has no subscribers' END));
    END IF;
    RETURN to_jsonb(misses);
END $$;

-- If all of a message's copies are unchecked, nobody may want it. Each then says how many there are.
CREATE OR REPLACE FUNCTION aq.with_copy_count(unchecked_rules text[]) RETURNS text[] LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF array_position(unchecked_rules, NULL) IS NOT NULL THEN
        RETURN unchecked_rules;
    END IF;
    RETURN ARRAY(SELECT (settings::jsonb || jsonb_build_object('unchecked_copies', cardinality(unchecked_rules)))::text
                 FROM unnest(unchecked_rules) WITH ORDINALITY rules (settings, place) ORDER BY place);
END $$;

-- A NULL subscriber is the whole queue.
CREATE OR REPLACE VIEW aq.routing_stats WITH (security_barrier) AS
SELECT q.name AS queue, m.* FROM aq.queues q, LATERAL (
    SELECT who.name AS subscriber,
           coalesce(sum(number) FILTER (WHERE kind = 'dropped'), 0)::bigint AS unrouted_dropped,
           coalesce(sum(number) FILTER (WHERE kind = 'refused'), 0)::bigint AS unrouted_refused,
           coalesce(sum(number) FILTER (WHERE kind = 'rule_error'), 0)::bigint AS rule_errors,
           aq.to_time(max(at) FILTER (WHERE kind <> 'rule_error')) AS last_unrouted_at,
           (array_agg(cause ORDER BY at DESC) FILTER (WHERE kind <> 'rule_error'))[1] AS last_unrouted,
           aq.to_time(max(at) FILTER (WHERE kind = 'rule_error')) AS last_rule_error_at,
           (array_agg(cause ORDER BY at DESC) FILTER (WHERE kind = 'rule_error'))[1] AS last_rule_error
    FROM (SELECT name, key FROM aq.subscriber WHERE queue_id = q.id UNION ALL SELECT NULL, '') who
    LEFT JOIN aq.read_misses(current_user, ARRAY[q.id]) ON consumer = who.key GROUP BY who.name) m
WHERE q.multi_consumer AND NOT q.is_exception OR m.rule_errors > 0;
