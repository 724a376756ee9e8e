-- Calls to a queue table's own functions. The copies come in order of delivery.

CREATE OR REPLACE FUNCTION aq._scan_copies(
    caller aq.caller, queue aq.queue, view text, who text, most bigint, bodies boolean, only_id uuid DEFAULT NULL,
    only_correlation text DEFAULT NULL, after aq.found DEFAULT NULL, with_held boolean DEFAULT true,
    most_bytes bigint DEFAULT NULL)
RETURNS SETOF aq.found LANGUAGE plpgsql AS $$
DECLARE
    c aq.found;
BEGIN
    <<attempt>>
    WHILE queue.id IS NOT NULL LOOP
        FOR c IN EXECUTE format('SELECT * FROM aq._t%s_scan(
                                     caller => $1, source => $2, known_version => $3, view => $4, who => $5, only_id => $6,
                                     only_correlation => $7, after_rank => $8, after_arrival => $9, after_seq => $10,
                                     after_consumer => $11, most => $12, bodies => $13, is_exception => $14,
                                     in_transaction => $15, most_bytes => $16)
                                 ORDER BY rank, arrival, consumer COLLATE "C"', queue.table_id)
        USING caller, queue.id, queue.version, view, who, only_id, only_correlation, coalesce(after.rank, -2147483648),
              coalesce(after.arrival, 0), coalesce(after.seq, 0), coalesce(after.consumer, ''), most, bodies,
              (queue.settings -> 'is_exception')::boolean, with_held, most_bytes
        LOOP
            IF c.refusal = 'stale' THEN
                SELECT * INTO queue FROM aq.queue q WHERE q.id = queue.id;
                CONTINUE attempt;
            ELSIF c.seq IS NOT NULL THEN
                RETURN NEXT c;
            END IF;
        END LOOP;
        RETURN;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION aq._takes_groups(queue aq.queue) RETURNS boolean LANGUAGE sql AS $$
    SELECT (aq._traits_of(queue) -> 'group_by_transaction')::boolean AND NOT (queue.settings -> 'is_exception')::boolean
$$;

-- Takes from "among" if that is given. Gives NULL if the queue's definition must be read again.
CREATE OR REPLACE FUNCTION aq._claim_copies(caller aq.caller, queue aq.queue, who text, mode text, most bigint,
                                           among aq.found[], early boolean)
RETURNS aq.found[] LANGUAGE plpgsql AS $$
DECLARE
    by_transaction boolean := aq._takes_groups(queue);
    is_limited boolean := mode <> 'locked' AND EXISTS (SELECT FROM aq._delivery_limits(queue.id, who));
    claimed aq.found[];
BEGIN
    IF is_limited AND aq._cannot_count_in_flight(queue.id, who) THEN
        PERFORM aq._refuse('feature_not_supported', NULL,
            'queue "%s" limits what is in flight, which this transaction''s snapshot cannot count; use READ COMMITTED', queue.name);
    END IF;
    EXECUTE format($query$
        SELECT CASE WHEN count(c.refusal) = 0 THEN
            coalesce(array_agg(c ORDER BY c.rank, c.arrival, c.consumer COLLATE "C") FILTER (WHERE c.seq IS NOT NULL), '{}') END
        FROM aq._t%s_claim(
            caller => $1, source => $2, known_version => $3, who => $4, most => $5, hold => $6, client => NULL,
            lease_token => NULL, only_buffered => NULL, bodies => $7, repair => true, take => $8,
            homes => ARRAY(SELECT queue_id FROM unnest($9)), seqs => ARRAY(SELECT seq FROM unnest($9)),
            consumers => ARRAY(SELECT consumer FROM unnest($9)), early => $10, out_of_turn => $11, most_bytes => $12,
            is_limited => $13) c$query$, queue.table_id)
    INTO claimed
    USING caller, queue.id, queue.version, who, most, CASE mode WHEN 'locked' THEN 'lock' ELSE 'remove' END,
          mode <> 'remove_nodata',
          CASE WHEN among IS NOT NULL THEN 'among' WHEN by_transaction THEN 'first_group' ELSE 'first' END,
          among, early, by_transaction AND among IS NOT NULL,
          -- SQL has no other way to take a whole transaction group than a count that is large enough.
          CASE WHEN NOT by_transaction THEN 8::bigint << 20 END, is_limited;
    RETURN claimed;
END $$;

-- Comes before an application's code runs on claimed copies, so that a cancel there counts as a rollback (see storage/marks.sql).
CREATE OR REPLACE FUNCTION aq._mark_as_removed(queue aq.queue, claimed aq.found[], OUT tids tid[])
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    EXECUTE format('SELECT array_agg((SELECT ctid FROM aq.t%s_copy WHERE (queue_id, seq, consumer) = (c.queue_id, c.seq, c.consumer)))
                    FROM unnest($1) c', queue.table_id)
    INTO tids USING claimed;
    EXECUTE format('SELECT aq._t%s_mark_as_removed($1)', queue.table_id) USING tids;
END $$;

-- Gives the places of those copies that were settled. A 'lease' is one of aq.process, and a 'lock' must hold.
CREATE OR REPLACE FUNCTION aq._settle_copies(caller aq.caller, queue aq.queue, copies aq.found[], proof text, outcome text,
                                            detail text, delay bigint DEFAULT NULL, OUT settled integer[])
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($query$
        SELECT aq._t%s_%s(caller => $1, source => $2, proof => $4, homes => array_agg(queue_id), seqs => array_agg(seq),
            consumers => array_agg(consumer), numbers => array_agg(CASE $4 WHEN 'lease' THEN txid_current() ELSE attempts END),
            all_or_abort => $4 = 'lock' %s)
        FROM unnest($3) HAVING count(*) > 0$query$, queue.table_id, CASE outcome WHEN 'consumed' THEN 'consume' ELSE 'settle' END,
        CASE WHEN outcome <> 'consumed' THEN ', outcome => $5, detail => $6, own_delay => $7' END)
    INTO settled USING caller, queue.id, copies, proof, outcome, detail, delay;
END $$;

-- Ends this transaction's hold on copies: 'consumed', or with an error 'fail' or 'reject'. A copy that aq.process
-- has leased can be gone, but only by the deed of its handler.
CREATE OR REPLACE FUNCTION aq._finish(caller aq.caller, source bigint, copies aq.found[], is_leased boolean, outcome text, error text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM aq._settle_copies(caller, q, copies, CASE WHEN is_leased THEN 'lease' ELSE 'lock' END, outcome, aq._first_characters(error, 2000),
                              -- A dead letter has no retry schedule, and would come back at once for ever.
                              CASE WHEN (q.settings -> 'is_exception')::boolean THEN 60000000 END)
    FROM aq.queue q WHERE q.id = source;
END $$;

-- The copy with its consumer's name as the subscriber spells it.
CREATE OR REPLACE FUNCTION aq._with_consumer_name(c aq.found) RETURNS aq.found LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF c.consumer <> '' THEN
        c.consumer := coalesce((SELECT name FROM aq.subscriber WHERE queue_id = c.queue_id AND key = c.consumer), c.consumer);
    END IF;
    RETURN c;
END $$;
