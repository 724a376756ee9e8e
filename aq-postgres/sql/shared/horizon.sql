-- Changes whenever message numbers may have gone back: on another server, or in a new installation.
CREATE OR REPLACE FUNCTION aq.era() RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint + 'aq.queue'::regclass::oid::bigint
$$;

-- Numbers are drawn before their commit, so a low one can appear late. Once none of "senders" is
-- among the senders of a later call, no message below "mark" can appear in the queue any more.
-- A prepared transaction has no lasting name, and is given as NULL.
CREATE OR REPLACE FUNCTION aq.horizon(caller aq.caller, source bigint, OUT era bigint, OUT mark bigint, OUT senders text[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lock_key bigint := aq.lock_key('enqueue', source);
BEGIN
    PERFORM aq.require(caller, source, 'dequeue');
    era := aq.era();
    mark := nextval('aq.seq');
    senders := ARRAY(
        SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = lock_key
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
    -- A write makes the commit wait for the disk, after which no crash can take the sequence back.
    INSERT INTO aq.tally VALUES (source, '', 0, 0, 0);
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;
