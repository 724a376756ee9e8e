-- Tells the original database from a copy, whose runners must not act as the original's.
--
-- aq.home stores where the original is: its table, database and cluster, the start of its server, and
-- the addresses by which clients have reached it. While the first four stand, nothing has changed.
--
--   another table, database or cluster    a copy: a dump, a template, a logical replica
--   a server that was a standby           a failover
--   another start, at a known address     a restart, or a recovery in the original's place
--   another start, at a new address       a copy: a base backup, a snapshot, a point-in-time recovery
--
-- The last looks the same to the server as a crash does, so the client's addresses decide: all those in
-- its URL. That verdict is not stored, since the next client may come by a known address. The others are,
-- and by every time manager at once: a promoted server forgets at its next restart that it was a standby.
--
-- Every machine has a localhost, so such a client also gives its machine's name. Containers get new
-- names, so "localhost" itself is known as well, until a server starts by recovery as a backup does.

CREATE OR REPLACE FUNCTION aq.whereabouts() RETURNS aq.home LANGUAGE sql AS $$
    SELECT true, false, (SELECT oid FROM pg_database WHERE datname = current_database()), 'aq.home'::text::regclass::oid,
           pg_postmaster_start_time(), aq.cluster_id(), '{}'::text[]
$$;

CREATE OR REPLACE FUNCTION aq.is_copy(client_addresses text[]) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most_addresses constant integer := 1000;
    known aq.home := (SELECT h FROM aq.home h);
    given text[] := client_addresses[:100]::varchar(400)[];
    is_unchanged boolean := (known.started_at, known.home_table, known.database) = (
        pg_postmaster_start_time(), 'aq.home'::regclass::oid, (SELECT oid FROM pg_database WHERE datname = current_database()));
    is_held boolean;
    here aq.home;
BEGIN
    IF known.is_copy OR pg_is_in_recovery() OR is_unchanged AND given <@ known.addresses THEN
        RETURN known.is_copy;
    END IF;
    here := aq.whereabouts();
    here.is_copy := ((here.home_table, here.database, here.cluster) <> (known.home_table, known.database, known.cluster)) IS TRUE;
    here.addresses := ARRAY(SELECT address FROM unnest(known.addresses) address
                            WHERE is_unchanged OR pg_last_wal_replay_lsn() IS NULL OR address NOT LIKE 'localhost:%');
    is_held := NOT (here.is_copy OR is_unchanged OR given && here.addresses OR here.addresses = '{}'
                    OR pg_last_wal_receive_lsn() IS NOT NULL);
    IF is_held THEN
        here.started_at := known.started_at;
    ELSE
        here.addresses := (ARRAY(SELECT unnest(given) EXCEPT SELECT unnest(here.addresses)) || here.addresses)[:most_addresses];
    END IF;
    IF current_setting('transaction_read_only') = 'off' AND here *<> known THEN
        -- A client that connects must not wait for a standby that is down.
        PERFORM set_config('synchronous_commit', 'local', true) WHERE given <> '{}';
        UPDATE aq.home SET (is_copy, database, home_table, started_at, cluster, addresses)
            = (here.is_copy, here.database, here.home_table, here.started_at, here.cluster, here.addresses)
        WHERE id = (SELECT id FROM aq.home h WHERE h *= known FOR UPDATE SKIP LOCKED);
        -- A restore makes the tables anew, under the default privileges of that database.
        IF FOUND AND here.is_copy THEN
            PERFORM aq.reset_access('');
        END IF;
    END IF;
    RETURN here.is_copy OR is_held;
END $$;

CREATE OR REPLACE FUNCTION aq.adopt(caller aq.caller, client_addresses text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM aq.require(caller, NULL, 'manage');
    IF aq.is_copy(client_addresses) IS NOT FALSE THEN
        DELETE FROM aq.home;
        INSERT INTO aq.home SELECT * FROM aq.whereabouts();
        PERFORM aq.is_copy(client_addresses);
    END IF;
END $$;
