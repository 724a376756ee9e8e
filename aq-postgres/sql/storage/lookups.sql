CREATE OR REPLACE FUNCTION aq._t0_read(tids tid[], bodies boolean, now bigint, shown_state text)
RETURNS SETOF aq.found LANGUAGE sql STABLE AS $$
    SELECT c.queue_id, c.seq, c.consumer, c.rank, c.arrival,
           coalesce(shown_state, CASE WHEN aq._is_due(c.state, c.due_at, now, false) THEN 'ready' ELSE c.state::text END),
           c.attempts, c.enqueued_at, m.enqueued_by, c.dequeued_at, c.dequeued_by, c.last_error, c.dead_reason,
           CASE WHEN c.dead_reason IS NOT NULL THEN aq._queue_name(c.queue_id) END,
           c.unchecked, c.buffered, m.id, m.kind, m.priority, m.delay, m.expiration, m.correlation,
           m.group_key, m.sender, m.exception_queue, m.attributes,
           CASE WHEN bodies OR c.unchecked IS NOT NULL THEN m.body ELSE '' END,
           NULL::bigint, NULL::bigint, NULL::text, c.shared_losses, c.is_suspect, c.is_unsubscribed, NULL::boolean,
           coalesce(c.due_at, c.enqueued_at), c.errors, m.deliver_at, c.postponements
    FROM aq.t0_copy c,
         LATERAL (SELECT * FROM aq.t0_message WHERE queue_id = c.queue_id AND seq = c.seq OFFSET 0) m
    WHERE c.ctid = ANY (tids)
$$;

-- What a copy adds to the size of an answer, as aq_store::fitting measures it. It loads no body.
CREATE OR REPLACE FUNCTION aq._t0_size(copy tid, bodies boolean) RETURNS TABLE (bytes bigint) LANGUAGE sql STABLE AS $$
    SELECT (SELECT coalesce(octet_length(attributes), 0)::bigint
                   + CASE WHEN bodies OR c.unchecked IS NOT NULL THEN octet_length(body) ELSE 0 END
            FROM aq.t0_message WHERE queue_id = c.queue_id AND seq = c.seq)
    FROM aq.t0_copy c WHERE c.ctid = copy
$$;

-- The copies that are due for one reader, in order of delivery and without reading past what the
-- caller takes. Those whose delay has just ended are merged in, so no one waits for the time manager.
-- Fresh ones of the rank after_rank start at fresh_from.
CREATE OR REPLACE FUNCTION aq._t0_due(source bigint, who text, now bigint,
                                     after_rank integer, after_arrival bigint, after_consumer text,
                                     fresh_from bigint, last_rank integer, with_grouped boolean, with_leased boolean)
RETURNS SETOF aq.candidate LANGUAGE sql STABLE AS $$
    (SELECT ctid, xmax, rank, arrival, consumer, group_key FROM aq.t0_copy
     WHERE location = source AND state = 'fresh' AND reader = who AND (with_grouped OR group_key IS NULL)
       AND (rank, arrival) >= (after_rank, fresh_from) AND rank <= last_rank
     ORDER BY rank, arrival, consumer)
    UNION ALL
    (SELECT ctid, xmax, rank, arrival, consumer, group_key FROM aq.t0_copy
     WHERE location = source AND state = 'ready' AND reader = who AND (with_grouped OR group_key IS NULL)
       AND (rank, arrival, consumer) > (after_rank, after_arrival, after_consumer) AND rank <= last_rank
     ORDER BY rank, arrival, consumer)
    UNION ALL
    (SELECT ctid, xmax, rank, arrival, consumer, group_key FROM aq.t0_copy
     WHERE location = source AND state = 'in_flight' AND reader = who AND with_leased
       AND (rank, arrival, consumer) > (after_rank, after_arrival, after_consumer) AND rank <= last_rank
     ORDER BY rank, arrival, consumer)
    UNION ALL
    (SELECT * FROM (
         SELECT ctid AS tid, xmax AS locker, rank, arrival, consumer, group_key FROM aq.t0_copy
         WHERE location = source AND state = 'waiting' AND reader = who AND due_at <= now
         ORDER BY due_at LIMIT 5000) ended
     WHERE (with_grouped OR group_key IS NULL)
       AND (rank, arrival, consumer) > (after_rank, after_arrival, after_consumer) AND rank <= last_rank
     ORDER BY rank, arrival, consumer OFFSET 0)
    ORDER BY rank, arrival, consumer
$$;

-- As _t0_due, for all ranks and without the fresh copies below the floors (see floors.sql).
CREATE OR REPLACE FUNCTION aq._t0_due_above(ranks integer[], floors bigint[], source bigint, who text, now bigint,
                                           after_rank integer, after_arrival bigint, after_consumer text,
                                           fresh_from bigint, with_grouped boolean, with_leased boolean)
RETURNS SETOF aq.candidate LANGUAGE sql STABLE AS $$
    SELECT due.* FROM generate_subscripts(ranks, 1) i, LATERAL (
        SELECT * FROM aq._t0_due(
            source, who, now, greatest(ranks[i], after_rank),
            CASE WHEN ranks[i] <= after_rank THEN after_arrival ELSE 0 END, after_consumer,
            greatest(CASE WHEN ranks[i] >= after_rank THEN floors[i] END,
                     CASE WHEN ranks[i] <= after_rank THEN greatest(after_arrival + 1, fresh_from) END),
            coalesce(ranks[i + 1] - 1, 2147483647), with_grouped, with_leased)
        OFFSET 0) due
    WHERE (ranks[i + 1] <= after_rank) IS NOT TRUE
$$;

-- A group's head, which keeps its other members waiting: one that is leased, or else the earliest. Leases that the
-- asker is "holding" do not count.
CREATE OR REPLACE FUNCTION aq._t0_group_head(source bigint, who text, of_group text, client bigint, holding bigint[])
RETURNS TABLE (is_leased boolean, tid tid, locker xid, rank integer, arrival bigint) LANGUAGE sql STABLE AS $$
    SELECT holder IS NOT NULL, ctid, xmax, rank, arrival FROM aq.t0_copy
    WHERE location = source AND reader = who AND group_key = of_group
      AND (holder = client AND seq = ANY (holding)) IS NOT TRUE
    ORDER BY holder, arrival LIMIT 1
$$;

-- How long until the queue's next delay ends.
CREATE OR REPLACE FUNCTION aq._t0_next_due(source bigint, now bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT due_at - now FROM aq.t0_copy
            WHERE location = source AND state = 'waiting' AND due_at > now ORDER BY due_at LIMIT 1);
END $$;

-- When a reader that found nothing should look again. A rollback sends no notification, so copies
-- that other transactions hold are polled for.
CREATE OR REPLACE FUNCTION aq._t0_retry_in(source bigint, who text, now bigint, ranks integer[], floors bigint[])
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN least(
        aq._t0_next_due(source, now),
        (SELECT 100000 FROM (
             SELECT locker FROM aq._t0_due_above(ranks, floors, source, who, now, -2147483648, 0, '', 0, true, false)
             LIMIT 100) head
         WHERE locker <> 0 LIMIT 1));
END $$;
