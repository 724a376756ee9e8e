CREATE OR REPLACE FUNCTION aq.t0_read(tids tid[], bodies boolean, now bigint) RETURNS SETOF aq.found
LANGUAGE sql STABLE AS $$
    SELECT c.queue_id, c.seq, c.consumer, c.rank, c.arrival,
           CASE WHEN c.state = 'waiting' AND c.due_at <= now THEN 'ready' ELSE c.state::text END,
           c.attempts, c.enqueued_at, m.enqueued_by, c.dequeued_at, c.dequeued_by, c.last_error, c.dead_reason,
           CASE WHEN c.dead_reason IS NOT NULL THEN (SELECT name FROM aq.queue WHERE id = c.queue_id) END,
           c.unchecked, c.buffered, m.id, m.kind, m.priority, m.delay, m.expiration, m.correlation,
           m.group_key, m.sender, m.exception_queue, m.attributes,
           CASE WHEN bodies OR c.unchecked IS NOT NULL THEN m.body ELSE '' END,
           false, NULL::bigint, NULL::text
    FROM aq.t0_copy c,
         LATERAL (SELECT * FROM aq.t0_message WHERE queue_id = c.queue_id AND seq = c.seq OFFSET 0) m
    WHERE c.ctid = ANY (tids)
$$;

-- The copies that are due for one reader, in order of delivery and without reading past what the
-- caller takes. Those whose delay has just ended are merged in, so no one waits for the time manager.
CREATE OR REPLACE FUNCTION aq.t0_due(source bigint, who text, now bigint,
                                     after_rank integer, after_arrival bigint, after_consumer text)
RETURNS TABLE (tid tid, locker xid, rank integer, arrival bigint, consumer text, queue_id bigint,
               seq bigint, is_sole boolean, buffered boolean, group_key text, expires_at bigint)
LANGUAGE sql STABLE AS $$
    (SELECT ctid, xmax, rank, arrival, consumer, queue_id, seq, is_sole, buffered, group_key, expires_at
     FROM aq.t0_copy
     WHERE state = 'ready' AND location = source AND reader = who
       AND (rank, arrival, consumer) > (after_rank, after_arrival, after_consumer)
     ORDER BY rank, arrival, consumer)
    UNION ALL
    (SELECT * FROM (
         SELECT ctid AS tid, xmax AS locker, rank, arrival, consumer, queue_id, seq, is_sole, buffered,
                group_key, expires_at
         FROM aq.t0_copy WHERE state = 'waiting' AND location = source AND reader = who AND due_at <= now
         ORDER BY due_at LIMIT 5000) ended
     WHERE (rank, arrival, consumer) > (after_rank, after_arrival, after_consumer)
     ORDER BY rank, arrival, consumer OFFSET 0)
    ORDER BY rank, arrival, consumer
$$;

-- Volatile, so that each call sees what has been committed up to then.
CREATE OR REPLACE FUNCTION aq.t0_has_turn(source bigint, who text, of_group text, place bigint, out_of_turn boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN (out_of_turn OR place = (
               SELECT arrival FROM aq.t0_copy WHERE location = source AND reader = who AND group_key = of_group
               ORDER BY arrival LIMIT 1))
       AND NOT EXISTS (
               SELECT FROM aq.t0_copy
               WHERE state = 'in_flight' AND location = source AND reader = who AND group_key = of_group);
END $$;

-- A transaction that is rolled back leaves its id in the xmax of the rows that it removed, and
-- that is how an attempt is counted without the consumer's help. A mere lock leaves the same mark,
-- so the message row tells them apart: a sole copy's removal marks it too, and of the copies that
-- share one, only a locking read does. Housekeeping signs its own marks. Doubt counts nothing.
CREATE OR REPLACE FUNCTION aq.t0_was_rolled_back(locker xid, home bigint, message_seq bigint, is_sole boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF aq.xact_status(locker) IS DISTINCT FROM 'aborted' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM aq.t0_message WHERE queue_id = home AND seq = message_seq
                     AND xmax = CASE WHEN is_sole THEN locker ELSE '0' END)
       AND NOT EXISTS (SELECT FROM aq.t0_housekeeper WHERE id AND (xmax = locker OR locker = ANY (rolled_back)));
END $$;

-- For a removal that does not delete the message.
CREATE OR REPLACE FUNCTION aq.t0_mark_as_removed(tids tid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM aq.t0_copy c, LATERAL (
        SELECT FROM aq.t0_message WHERE queue_id = c.queue_id AND seq = c.seq FOR UPDATE) m
    WHERE c.ctid = ANY (tids) AND c.is_sole;
END $$;

-- To be called, under the table's "sweep" lock, before locking copies that nobody has taken.
CREATE OR REPLACE FUNCTION aq.t0_sign_marks() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE aq.t0_housekeeper SET rolled_back = CASE
        WHEN xmax <> 0 AND aq.xact_status(xmax) = 'aborted' THEN (xmax || rolled_back)[:100] ELSE rolled_back END
    WHERE id;
END $$;

-- When a reader that found nothing should look again. A rollback sends no notification, so copies
-- that other transactions hold are polled for.
CREATE OR REPLACE FUNCTION aq.t0_retry_in(source bigint, who text, now bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN least(
        (SELECT due_at - now FROM aq.t0_copy
         WHERE state = 'waiting' AND location = source AND due_at > now ORDER BY due_at LIMIT 1),
        (SELECT 100000 FROM (SELECT locker FROM aq.t0_due(source, who, now, -2147483648, 0, '') LIMIT 100) head
         WHERE locker <> 0 LIMIT 1));
END $$;
