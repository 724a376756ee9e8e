CREATE OR REPLACE VIEW aq.live_consumers WITH (security_barrier) AS
SELECT q.name AS queue, coalesce(s.name, nullif(n.key, '')) AS consumer, c.roster ->> 'host' AS host,
       (c.roster ->> 'pid')::bigint AS pid, c.roster ->> 'program' AS program, c.role,
       aq._to_time(c.renewed_at - n.age) AS since, coalesce(n.instances, 0) AS instances,
       coalesce(n.labels, '{}') AS labels, coalesce(n.held, 0) AS held
FROM aq.queue q CROSS JOIN aq._read_clients(current_user, q.id) c CROSS JOIN LATERAL (
    SELECT coalesce(e.consumer, h.key) COLLATE "C" AS key, e.age, e.instances, e.labels, h.held
    FROM jsonb_populate_recordset(NULL::aq.roster_entry, c.roster -> 'consumers') e
    FULL JOIN (SELECT pair ->> 0 AS key, (pair ->> 1)::bigint AS held FROM jsonb_array_elements(c.held) pair) h
    ON h.key = e.consumer) n
LEFT JOIN aq.subscriber s ON s.queue_id = q.id AND s.key = n.key;

-- A queue or a consumer has no row in a snapshot in which all its counts are zero. Nor has a queue whose node was down,
-- which a sample for the consumer '?' marks.
CREATE OR REPLACE VIEW aq.snapshots WITH (security_barrier) AS
SELECT aq._to_time(n.at) AS at, q.name AS queue, coalesce(s.name, nullif(n.consumer, '')) AS consumer,
       n.ready, n.waiting, n.in_flight, n.processed, n.dead, aq._to_interval(n.oldest_ready_age) AS oldest_ready_age,
       aq._to_interval(n.total_wait) AS total_wait, n.enqueued, n.dequeued
FROM aq.queue q JOIN LATERAL (
    SELECT *, bool_or(consumer = '?') OVER (PARTITION BY at) AS was_down
    FROM aq._read_samples(current_user, (SELECT aq._read_snapshots()), q.id)) n ON NOT was_down
LEFT JOIN aq.subscriber s ON s.queue_id = q.id AND s.key = n.consumer;
