CREATE OR REPLACE FUNCTION aq.read_era() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    era bigint := (SELECT number + (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint FROM aq.era);
BEGIN
    PERFORM set_config('aq.era', era::text, false) WHERE era IS NOT NULL;
    RETURN era;
END $$;

-- Changes whenever commits may have been undone: by a crash, a failover or a new installation. It
-- is NULL until the next call of aq.horizon. No session outlives a crash, so each reads it once.
CREATE OR REPLACE FUNCTION aq.era() RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('aq.era', true), '')::bigint, aq.read_era()) + 'aq.era'::regclass::oid::bigint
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
    IF aq.era() IS NULL THEN
        INSERT INTO aq.era (number) VALUES (random() * 1e15) ON CONFLICT DO NOTHING;
    END IF;
    era := aq.era();
    mark := nextval('aq.seq');
    senders := ARRAY(
        SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = lock_key
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
END $$;
