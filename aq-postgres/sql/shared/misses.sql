-- Counts of misses: publications that nobody wanted, and rules that failed at run time.
--
-- A sender only appends to aq.miss, so it waits for nobody and cannot fail to serialize. Folding replaces
-- the rows of one count by their sum, and passes over any that are locked. A reader adds up whatever rows
-- there are. The time manager folds, and so does a sender now and then, in case no time manager runs.
--
-- Misses are passed as a JSON array of objects with the fields of aq_store::Miss.

-- The start of a text. In SQL_ASCII the length is in bytes, and no character is cut in two.
CREATE OR REPLACE FUNCTION aq._excerpt(subject text, most integer) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN length(subject) <= most THEN subject
                WHEN getdatabaseencoding() = 'SQL_ASCII'
                THEN regexp_replace(left(subject, most - 3), E'[\\xc0-\\xff][\\x80-\\xbf]*$', '') || '...'
                ELSE left(subject, most - 3) || '...' END
$$;

-- As left(), which in SQL_ASCII would count bytes and might cut a character in two.
CREATE OR REPLACE FUNCTION aq._first_characters(subject text, most integer) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN length(subject) > most AND getdatabaseencoding() = 'SQL_ASCII'
                THEN array_to_string(ARRAY(SELECT part[1] FROM regexp_matches(subject, E'.[\\x80-\\xbf]*', 'g') part LIMIT most), '')
                ELSE left(subject, most) END
$$;

CREATE OR REPLACE FUNCTION aq._add_misses(target bigint, misses jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Text that is not UTF-8 would keep every Rust client from reading the counts.
    PERFORM aq._count_characters(misses::text) WHERE getdatabaseencoding() = 'SQL_ASCII';
    INSERT INTO aq.miss
    SELECT target, consumer, added_in, kind, is_mistake, number, aq._now(), version, aq._excerpt(cause, 500), false FROM (
        SELECT DISTINCT ON (consumer, kind, is_mistake) *, count(*) OVER (PARTITION BY consumer, kind, is_mistake) AS number,
               CASE consumer WHEN '' THEN 0
                             ELSE (SELECT added_in FROM aq.subscriber WHERE queue_id = target AND key = consumer) END AS added_in
        FROM ROWS FROM (jsonb_to_recordset(misses) AS (consumer text, kind text, is_mistake boolean, version bigint, cause text))
             WITH ORDINALITY
        ORDER BY consumer, kind, is_mistake, ordinality DESC) latest
    WHERE added_in IS NOT NULL;

    -- One transaction in 32 folds, and only once: it would meet its own dead rows again each time.
    IF FOUND AND current_setting('transaction_isolation') = 'read committed' AND hashint8(txid_current()) % 32 = 0
       AND current_setting('aq.has_folded_misses', true) IS DISTINCT FROM 'on' THEN
        PERFORM set_config('aq.has_folded_misses', 'on', true), aq._fold_misses(target, target, 10000);
    END IF;
END $$;

-- For misses that go with no message. It is no error if they cannot be counted, since the caller is
-- about to report a refusal that must leave its transaction usable.
CREATE OR REPLACE FUNCTION aq._count_misses(caller aq.caller, target bigint, misses jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '250ms' AS $$
BEGIN
    IF EXISTS (SELECT FROM aq.queue WHERE id = target) AND aq._may(caller, target, 'enqueue') THEN
        PERFORM aq._add_misses(target, misses);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'AQ could not count an unwanted message: %', SQLERRM;
END $$;

-- Takes the misses of an unchecked copy that has been discarded. "copies" is how many its message had.
CREATE OR REPLACE FUNCTION aq._turn_down(home bigint, message bigint, who text, copies integer, misses jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    errors jsonb;
    dropped jsonb;
BEGIN
    -- The rows wait for the time manager, which nothing in them may fail.
    PERFORM aq._count_characters(misses::text) WHERE getdatabaseencoding() = 'SQL_ASCII';
    SELECT jsonb_agg(m) FILTER (WHERE kind <> 'dropped'), jsonb_agg(m) FILTER (WHERE kind = 'dropped') INTO errors, dropped
    FROM jsonb_to_recordset(misses) AS m (consumer text, kind text, is_mistake boolean, version bigint, cause text)
    WHERE consumer IN ('', who) AND m IS NOT NULL;
    PERFORM aq._add_misses(home, errors) WHERE errors IS NOT NULL;
    INSERT INTO aq.turned_down SELECT home, message, who, copies, dropped WHERE dropped IS NOT NULL ON CONFLICT DO NOTHING;
END $$;

-- For messages that have just been deleted: counts those of which every copy was turned down. Deciding
-- it here spares the consumers of one message from waiting for each other.
CREATE OR REPLACE FUNCTION aq._count_turned_down(source bigint, seqs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    dropped jsonb;
BEGIN
    WITH gone AS (DELETE FROM aq.turned_down WHERE queue_id = source AND seq = ANY (seqs) RETURNING *)
    SELECT jsonb_agg(miss ORDER BY seq) INTO dropped FROM (
        SELECT DISTINCT ON (seq, miss ->> 'consumer') seq, miss
        FROM (SELECT *, count(*) OVER (PARTITION BY seq) AS declined FROM gone) copy, jsonb_array_elements(misses) miss
        WHERE declined = copies ORDER BY seq, miss ->> 'consumer', miss -> 'is_mistake' DESC, copy.consumer) chosen;
    PERFORM aq._add_misses(source, dropped) WHERE dropped IS NOT NULL;
END $$;

-- Folds up to "most" new rows of the queues with numbers in a range, and gives whether more are left.
CREATE OR REPLACE FUNCTION aq._fold_misses(first_queue bigint, last_queue bigint, most integer) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    batch tid[] := ARRAY(SELECT ctid FROM aq.miss WHERE NOT is_folded AND queue_id BETWEEN first_queue AND last_queue
                         LIMIT most FOR UPDATE SKIP LOCKED);
    sums tid[];
BEGIN
    IF batch = '{}' THEN
        RETURN false;
    END IF;
    sums := ARRAY(SELECT earlier.tid FROM (SELECT DISTINCT queue_id, consumer FROM aq.miss WHERE ctid = ANY (batch)) new, LATERAL (
        SELECT ctid AS tid FROM aq.miss WHERE is_folded AND queue_id = new.queue_id AND consumer = new.consumer
        FOR UPDATE SKIP LOCKED) earlier);
    WITH folded AS (DELETE FROM aq.miss WHERE ctid = ANY (batch || sums) RETURNING *)
    INSERT INTO aq.miss
    SELECT DISTINCT ON (queue_id, consumer, added_in, kind, is_mistake) queue_id, consumer, added_in, kind, is_mistake,
           sum(number) OVER (PARTITION BY queue_id, consumer, added_in, kind, is_mistake), at, version, cause, true
    FROM folded ORDER BY queue_id, consumer, added_in, kind, is_mistake, at DESC;
    RETURN cardinality(batch) = most;
END $$;

-- Deletes the counts of queues and subscribers that are gone, and old causes. Those that an open transaction adds or
-- folds are left for the time manager's next call, and no reader sees them meanwhile. So are all under
-- an older snapshot, in which a row that has since been folded cannot be locked.
CREATE OR REPLACE FUNCTION aq._forget_misses(first_queue bigint, last_queue bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN;
    END IF;
    DELETE FROM aq.miss WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM aq.miss m WHERE queue_id BETWEEN first_queue AND last_queue AND NOT CASE consumer
            WHEN '' THEN EXISTS (SELECT FROM aq.queue WHERE id = m.queue_id)
            ELSE EXISTS (SELECT FROM aq.subscriber s WHERE (s.queue_id, s.key, s.added_in) = (m.queue_id, m.consumer, m.added_in)) END
        FOR UPDATE SKIP LOCKED));
    -- This repeats aq_store::CAUSE_TIME.
    UPDATE aq.miss SET cause = '' WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM aq.miss WHERE queue_id BETWEEN first_queue AND last_queue AND cause <> ''
          AND at <= (SELECT aq._now() - 3 * 24 * 3600000000) FOR UPDATE SKIP LOCKED));
END $$;

-- For a purge: empties a queue's causes, which may quote its messages. A row that an open transaction is
-- folding is waited for, and its sum is then found by the next round.
CREATE OR REPLACE FUNCTION aq._forget_causes(caller aq.caller, source bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '10s' AS $$
DECLARE
    now bigint := aq._now();
BEGIN
    PERFORM aq._require(caller, source, 'manage');
    UPDATE aq.turned_down SET misses = (SELECT jsonb_agg(miss || '{"cause": ""}') FROM jsonb_array_elements(misses) miss)
    WHERE queue_id = source;
    WHILE EXISTS (SELECT FROM aq.miss WHERE queue_id = source AND cause <> '' AND at <= now) LOOP
        UPDATE aq.miss SET cause = '' WHERE queue_id = source AND cause <> '' AND at <= now;
    END LOOP;
END $$;

-- The counts of the queues that the caller may see. A cause may quote a message, and so is NULL unless
-- the caller may read all the queue's messages.
CREATE OR REPLACE FUNCTION aq._read_misses(caller aq.caller, sources bigint[])
RETURNS TABLE (queue_id bigint, consumer text, kind text, is_mistake boolean, number bigint, at bigint, version bigint, cause text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off ROWS 3 AS $$
    WITH latest AS MATERIALIZED (
        SELECT DISTINCT ON (queue_id, consumer, added_in, kind, is_mistake) *,
               sum(number) OVER (PARTITION BY queue_id, consumer, added_in, kind, is_mistake)::bigint AS total
        FROM (SELECT * FROM aq.miss WHERE is_folded AND queue_id = ANY (sources)
              UNION ALL SELECT * FROM aq.miss WHERE NOT is_folded AND queue_id = ANY (sources)) m
        ORDER BY queue_id, consumer, added_in, kind, is_mistake, at DESC
    ), visible AS MATERIALIZED (
        SELECT id, aq._may(caller, id, 'dequeue') AS is_readable FROM aq.queue
        WHERE CASE WHEN id IN (SELECT queue_id FROM latest) THEN aq._may(caller, id, 'any') END)
    SELECT m.queue_id, m.consumer COLLATE "default", kind, is_mistake, total, at, version, CASE WHEN is_readable THEN nullif(cause, '') END
    FROM latest m JOIN visible ON id = m.queue_id
    WHERE m.consumer = '' OR EXISTS (
        SELECT FROM aq.subscriber s WHERE (s.queue_id, s.key, s.added_in) = (m.queue_id, m.consumer, m.added_in))
$$;
