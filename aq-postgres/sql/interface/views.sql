-- The views are barriers, so that a function in a reader's WHERE clause sees no hidden row.

CREATE OR REPLACE FUNCTION aq._caller_may(caller aq.caller, on_queue bigint, wanted text) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT aq._may(caller, on_queue, wanted) $$;

CREATE OR REPLACE VIEW aq.queues WITH (security_barrier) AS
SELECT q.name, t.name AS queue_table, q.id, s.is_exception, (t.settings -> 'multi_consumer')::boolean AS multi_consumer,
       s.enqueue_enabled, s.dequeue_enabled, s.max_retries,
       ARRAY(SELECT aq._to_interval(step) FROM unnest(s.retry_delays) step) AS retry_delay,
       aq._to_interval(s.retention) AS retention, aq._to_interval(s.dedup_window) AS dedup_window,
       s.buffered_limit, s.exception_queue, s.comment, (q.settings #> '{rate_limit,count}')::bigint AS rate_limit,
       aq._to_interval((q.settings #> '{rate_limit,period}')::bigint) AS rate_period,
       (q.settings -> 'max_in_flight')::integer AS max_in_flight, aq._address_of(t.settings) AS node
FROM aq.queue q JOIN aq.queue_table t ON t.id = q.table_id,
     jsonb_to_record(q.settings) AS s (
         is_exception boolean, enqueue_enabled boolean, dequeue_enabled boolean, max_retries integer, retry_delays bigint[],
         retention bigint, dedup_window bigint, buffered_limit bigint, exception_queue text, comment text)
WHERE aq._caller_may(current_user, q.id, 'any');

CREATE OR REPLACE VIEW aq.queue_tables WITH (security_barrier) AS
SELECT t.name, coalesce(s.payload, 'any') AS payload_type, s.schema AS json_schema, s.sort_order, s.multi_consumer,
       s.group_by_transaction, s.comment, aq._address_of(t.settings) AS node
FROM aq.queue_table t, jsonb_to_record(t.settings) AS s (
         payload text, schema text, sort_order text, multi_consumer boolean, group_by_transaction boolean, comment text)
WHERE EXISTS (SELECT FROM aq.queue q WHERE q.table_id = t.id AND aq._caller_may(current_user, q.id, 'any'));

CREATE OR REPLACE VIEW aq.subscribers WITH (security_barrier) AS
SELECT q.name AS queue, q.queue_table, s.name, s.settings ->> 'rule' AS rule,
       (s.settings -> 'is_selector')::boolean AS is_selector, s.settings ->> 'transform' AS transform,
       s.settings ->> 'modes' AS delivery_mode,
       s.settings ->> 'rule' IS NULL OR s.settings ->> 'jsonpath' IS NOT NULL AS routes_in_sql,
       (s.settings #> '{rate_limit,count}')::bigint AS rate_limit,
       aq._to_interval((s.settings #> '{rate_limit,period}')::bigint) AS rate_period,
       (s.settings -> 'max_in_flight')::integer AS max_in_flight
FROM aq.queues q JOIN aq.subscriber s ON s.queue_id = q.id;

CREATE OR REPLACE VIEW aq.grants WITH (security_barrier) AS
SELECT coalesce(pg_get_userbyid(holder)::text, 'public') AS grantee, p.privilege, q.name AS queue, s.name AS subscriber
FROM aq.privilege p LEFT JOIN aq.queue q ON q.id = p.queue_id
     LEFT JOIN aq.subscriber s ON (s.queue_id, s.key) = (p.queue_id, p.subscriber), aq._holder_of(p) holder
WHERE p.grantee IS NULL OR holder IS NOT NULL AND (pg_has_role(holder, 'USAGE') OR aq._caller_may(current_user, NULL, 'manage'));

-- A NULL consumer is the whole queue. Every subscriber has a row, and a recipient while it has messages.
CREATE OR REPLACE FUNCTION aq._read_stats(caller aq.caller, source bigint)
RETURNS TABLE (consumer text, ready bigint, waiting bigint, in_flight bigint, processed bigint, dead bigint,
               oldest_ready_age bigint, total_wait bigint, enqueued bigint, dequeued bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 3 AS $$
#variable_conflict use_column
DECLARE
    counted jsonb;
BEGIN
    BEGIN
        counted := (SELECT jsonb_agg(c) FROM aq._count_queues(caller, ARRAY[source], NULL) c);
        -- Leaving the block so gives back its locks, of which a thousand queues would take too many.
        RAISE SQLSTATE 'AQ000';
    EXCEPTION WHEN SQLSTATE 'AQ000' THEN
        NULL;
    END;
    RETURN QUERY
    SELECT coalesce(s.name, c.consumer) COLLATE "default", coalesce(ready, 0), coalesce(waiting, 0),
           coalesce(in_flight, 0), coalesce(processed, 0), coalesce(dead, 0), oldest_ready_age,
           coalesce(total_wait, 0), coalesce(enqueued, 0), coalesce(dequeued, 0)
    FROM jsonb_to_recordset(counted) AS c (
        consumer text, ready bigint, waiting bigint, in_flight bigint, processed bigint, dead bigint,
        oldest_ready_age bigint, total_wait bigint, enqueued bigint, dequeued bigint)
    FULL JOIN (SELECT * FROM aq.subscriber WHERE queue_id = source AND counted IS NOT NULL) s ON s.key = c.consumer
    WHERE c.consumer IS NULL OR s.key IS NOT NULL
       OR c.consumer <> '' AND ready + waiting + in_flight + processed + dead > 0;
END $$;

CREATE OR REPLACE VIEW aq.stats WITH (security_barrier) AS
SELECT q.name AS queue, s.consumer, s.ready, s.waiting, s.in_flight, s.processed, s.dead,
       aq._to_interval(s.oldest_ready_age) AS oldest_ready_age, aq._to_interval(s.total_wait) AS total_wait,
       aq._to_interval(s.total_wait / nullif(s.ready, 0)) AS average_wait, s.enqueued, s.dequeued
FROM aq.queue q, aq._read_stats(current_user, q.id) s;

-- Those of a queue's copies that the caller may read. A dead letter can also be read by whoever
-- may read the queue that it was sent to.
CREATE OR REPLACE FUNCTION aq._read_copies(caller aq.caller, source bigint) RETURNS SETOF aq.found
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    queue aq.queue := (SELECT q FROM aq.queue q WHERE q.id = source);
BEGIN
    IF aq._may(caller, source, 'dequeue', '{}') THEN
        RETURN QUERY SELECT named.* FROM aq._scan_copies(caller, queue, 'stored', NULL, NULL, true) c, aq._with_consumer_name(c) named;
    ELSIF (queue.settings -> 'is_exception')::boolean THEN
        RETURN QUERY EXECUTE format($query$
            SELECT named.* FROM aq.queue home, aq._scan_copies($1, home, 'dead', NULL, NULL, true) c, aq._with_consumer_name(c) named
            WHERE home.table_id = %1$s AND home.settings @> '{"is_exception": false}' AND EXISTS (
                SELECT FROM aq.t%1$s_copy WHERE (queue_id, seq, consumer, location) = (c.queue_id, c.seq, c.consumer, $2))
            $query$, queue.table_id)
        USING caller, source;
    END IF;
END $$;

-- The queue's name comes from the catalog, so that a condition on it spares reading other queues.
CREATE OR REPLACE VIEW aq.messages WITH (security_barrier) AS
SELECT m.* FROM aq.queue q, aq._read_copies(current_user, q.id) c, aq._as_message(q.name, c) m;
