-- Purging, redriving and replaying, as in aq-core/src/api/messages.rs, but all in the caller's transaction.

-- Finds a queue for an administrator, and does its timed work, so that what has expired is dead by now.
CREATE OR REPLACE FUNCTION aq._tidied_queue(caller aq.caller, queue_name text) RETURNS aq.queue LANGUAGE plpgsql AS $$
DECLARE
    queue aq.queue := aq._find_queue(caller, queue_name, 'manage');
    place bigint := 0;
    undone xid;
BEGIN
    -- An administrator may roll back time after time, and each would erase the record of the one before, whose marks would
    -- then pass for a consumer's (see storage/marks.sql). So this transaction takes those marks over.
    PERFORM pg_advisory_xact_lock(aq._lock_key('sweep', queue.table_id));
    EXECUTE format('SELECT xmax FROM aq.t%s_housekeeper WHERE xmax <> 0 AND aq._xact_status(xmax, aq._next_xid()) = ''aborted''', queue.table_id)
    INTO undone;
    IF undone IS NOT NULL THEN
        EXECUTE format('SELECT aq._t%s_sign_marks()', queue.table_id);
        EXECUTE format('SELECT count(*) FROM (SELECT FROM aq.t%s_copy WHERE xmax = $1 FOR UPDATE SKIP LOCKED) marked', queue.table_id) USING undone;
    END IF;
    WHILE place IS NOT NULL LOOP
        place := aq._maintain_queues(place, queue.table_id);
    END LOOP;
    RETURN queue;
END $$;

-- The copies that follow "after" in the order of their keys.
CREATE OR REPLACE FUNCTION aq._next_page(caller aq.caller, queue aq.queue, view text, who text, only_id uuid, bodies boolean, after aq.found)
RETURNS aq.found[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT c FROM aq._scan_copies(caller, queue, view, who, 500, bodies, only_id, after => after, most_bytes => 8 << 20) c
                 ORDER BY c.seq, c.consumer COLLATE "C")
$$;

-- Gives the copies that were settled. Those that a consumer holds are left to it.
CREATE OR REPLACE FUNCTION aq._settle_unheld(caller aq.caller, queue aq.queue, copies aq.found[], outcome text, detail text)
RETURNS aq.found[] LANGUAGE sql
AS $$ SELECT ARRAY(SELECT copies[i] FROM unnest(aq._settle_copies(caller, queue, copies, 'unheld', outcome, detail)) i) $$;

-- A purge must not take everything because a variable is NULL or empty. So a selector that is left out has a default
-- that no data has.
CREATE OR REPLACE FUNCTION aq._any() RETURNS text LANGUAGE sql IMMUTABLE AS $$ SELECT '5e1ec7a1-93b4-4d0c-8f27-6ac41d7be052' $$;

CREATE OR REPLACE FUNCTION aq._selector(name text, given text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF (given COLLATE "C" ~ '\S') IS NOT TRUE THEN
        PERFORM aq._refuse('null_value_not_allowed', NULL, '%s is NULL or empty; leave it out to match any', name);
    END IF;
    RETURN nullif(given, aq._any());
END $$;

-- "action" is 'purge', 'purge_dead' or 'redrive'.
CREATE OR REPLACE FUNCTION aq._settle_chosen(
    caller aq.caller, action text, queue_name text, consumer_name text, only_id uuid, pattern text, condition text,
    origin_name text, reason text, error text, expected bigint)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    who text := CASE WHEN aq._selector('consumer', consumer_name) IS NOT NULL THEN aq._name_key('consumer', consumer_name) END;
    compiled constant text := aq._compile_condition(aq._selector('condition', condition));
    queue aq.queue;
    page aq.found[];
    chosen aq.found[];
    homes bigint[];
    matched bigint := 0;
    settled bigint := 0;
    stranded bigint := 0;
BEGIN
    SELECT aq._selector('id', only_id::text), aq._selector('correlation', pattern), aq._selector('original_queue', origin_name),
           aq._selector('dead_reason', reason), aq._selector('last_error', error)
    INTO only_id, pattern, origin_name, reason, error;
    IF compiled IS NULL AND condition <> aq._any() THEN
        -- It has only spaces that the first check does not know.
        PERFORM aq._selector('condition', NULL);
    ELSIF only_id IS NOT NULL AND num_nonnulls(pattern, compiled) > 0 THEN
        PERFORM aq._refuse('invalid_parameter_value', 25240, 'a message id cannot be combined with a correlation or a condition');
    ELSIF reason IS NOT NULL THEN
        reason := aq._choice('reason', reason, 'max_retries_exceeded', 'expired', 'rejected');
    END IF;
    pattern := aq._spell_correlation(pattern);
    queue := aq._tidied_queue(caller, queue_name);
    homes := ARRAY[queue.id];
    LOOP
        page := aq._next_page(caller, queue, CASE action WHEN 'purge' THEN 'stored' ELSE 'dead' END, who, only_id,
                             aq._reads_body(compiled), page[cardinality(page)]);
        EXIT WHEN cardinality(page) = 0;
        chosen := ARRAY(
            SELECT c FROM unnest(page) c
            WHERE CASE WHEN pattern IS NULL THEN true
                       WHEN aq._is_exact(pattern) THEN c.correlation = pattern ELSE aq._is_like(c.correlation, pattern) END
              AND (origin_name IS NULL OR lower(c.origin COLLATE "C") = lower(origin_name COLLATE "C"))
              AND (reason IS NULL OR c.dead_reason = reason) AND (error IS NULL OR c.last_error = error)
              AND aq._meets(c, compiled));
        matched := matched + cardinality(chosen);
        EXIT WHEN matched > expected;
        IF action = 'redrive' THEN
            stranded := stranded + cardinality(chosen);
            -- A name that was never a subscriber's is a recipient's, which needs none.
            chosen := ARRAY(SELECT c FROM unnest(chosen) c
                            WHERE NOT c.is_unsubscribed OR EXISTS (SELECT FROM aq.subscriber s WHERE (s.queue_id, s.key) = (c.queue_id, c.consumer)));
            stranded := stranded - cardinality(chosen);
        END IF;
        chosen := aq._settle_unheld(caller, queue, chosen, CASE action WHEN 'redrive' THEN action ELSE 'discard' END, NULL);
        settled := settled + cardinality(chosen);
        homes := ARRAY(SELECT unnest(homes) UNION SELECT queue_id FROM unnest(chosen));
    END LOOP;

    IF matched <> expected THEN
        PERFORM aq._refuse('object_in_use', NULL, '%s messages match than the %s expected; look again',
                          CASE WHEN matched > expected THEN 'more' ELSE 'fewer' END, expected::text);
    ELSIF stranded > 0 THEN
        -- An error would undo the rest.
        RAISE WARNING 'left % dead, whose subscriber was removed; add it again, or purge its dead letters', stranded;
    END IF;
    -- What quotes a dead letter is kept with the queue that it was sent to.
    PERFORM aq._forget_causes(caller, home) FROM unnest(homes) home WHERE action <> 'redrive';
    RETURN settled;
END $$;

CREATE OR REPLACE FUNCTION aq._replay(caller aq.caller, queue_name text, since timestamptz, consumer_name text, condition text)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    queue aq.queue := aq._tidied_queue(caller, queue_name);
    who text := aq._consumer_key(queue, consumer_name);
    subscription jsonb := (SELECT settings FROM aq.subscriber WHERE queue_id = queue.id AND key = who);
    rule constant text := subscription ->> 'jsonpath';
    compiled constant text := aq._compile_condition(condition);
    page aq.found[];
    chosen aq.found[];
    last_chosen bigint;
    settled bigint := 0;
BEGIN
    IF since IS NULL THEN
        PERFORM aq._refuse('invalid_parameter_value', NULL, 'give the time to replay from; for all, that is ''-infinity''');
    ELSIF who <> '' AND subscription IS NULL THEN
        PERFORM aq._refuse('undefined_object', 24035, '"%s" is not a subscriber of queue "%s"', consumer_name, queue.name);
    ELSIF subscription ->> 'rule' IS NOT NULL AND rule IS NULL THEN
        PERFORM aq._refuse('feature_not_supported', NULL,
            'SQL cannot judge the rule of subscriber "%s"; replay from Rust or with aqctl', consumer_name);
    ELSIF subscription ->> 'modes' = 'buffered' THEN
        -- A buffered message is never retained.
        RETURN 0;
    END IF;
    LOOP
        page := aq._next_page(caller, queue, 'stored', NULL, NULL, aq._reads_body(concat(rule, compiled)), page[cardinality(page)]);
        EXIT WHEN cardinality(page) = 0;
        chosen := ARRAY(
            SELECT DISTINCT ON (c.seq) c FROM unnest(page) c
            WHERE c.state = 'processed' AND c.dead_reason IS NULL AND aq._to_time(c.enqueued_at) >= since
              AND c.seq IS DISTINCT FROM last_chosen AND aq._meets(c, rule) AND aq._meets(c, compiled)
            ORDER BY c.seq);
        last_chosen := coalesce(chosen[cardinality(chosen)].seq, last_chosen);
        settled := settled + cardinality(aq._settle_unheld(caller, queue, chosen, 'replay', who));
    END LOOP;
    RETURN settled;
END $$;

CREATE OR REPLACE FUNCTION aq.purge(
    queue text, consumer text DEFAULT aq._any(), dead boolean DEFAULT false, id uuid DEFAULT aq._any()::uuid,
    correlation text DEFAULT aq._any(), condition text DEFAULT aq._any(), original_queue text DEFAULT aq._any(),
    dead_reason text DEFAULT aq._any(), last_error text DEFAULT aq._any(), exactly bigint DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS $$
    SELECT aq._settle_chosen(current_user, CASE WHEN aq._selector('dead', dead::text)::boolean THEN 'purge_dead' ELSE 'purge' END,
                            queue, consumer, id, correlation, condition, original_queue, dead_reason, last_error, exactly)
$$;

CREATE OR REPLACE FUNCTION aq.redrive(
    queue text, consumer text DEFAULT aq._any(), id uuid DEFAULT aq._any()::uuid,
    correlation text DEFAULT aq._any(), condition text DEFAULT aq._any(), original_queue text DEFAULT aq._any(),
    dead_reason text DEFAULT aq._any(), last_error text DEFAULT aq._any(), exactly bigint DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS $$
    SELECT aq._settle_chosen(current_user, 'redrive', queue, consumer, id, correlation,
                            condition, original_queue, dead_reason, last_error, exactly)
$$;

CREATE OR REPLACE FUNCTION aq.replay(queue text, since timestamptz, consumer text DEFAULT NULL, condition text DEFAULT NULL) RETURNS bigint
LANGUAGE sql AS $$ SELECT aq._replay(current_user, queue, since, consumer, condition) $$;
