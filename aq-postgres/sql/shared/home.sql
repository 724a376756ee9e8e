-- Tells the original database from a copy, whose runners must not act as the original's.
--
-- aq.home stores where the database was when it was installed or adopted. While that is the same
-- table, in the same database, under the same start of the server, nothing has changed. Otherwise:
--
--   another table, database or cluster          a copy: a dump, a template, a logical replica
--   a server that followed the old one          a failover
--   the same timeline and port                  a restart
--   another timeline or port                    a copy: a base backup, a point-in-time recovery
--
-- After a failover or a restart the row is brought up to date. Every time manager does so at once,
-- since a promoted server forgets at its next restart that it was ever a standby.

CREATE OR REPLACE FUNCTION aq.whereabouts() RETURNS aq.home LANGUAGE plpgsql AS $$
DECLARE
    here aq.home := (true, false, (SELECT oid FROM pg_database WHERE datname = current_database()), 'aq.home'::regclass::oid,
                     pg_postmaster_start_time(), current_setting('port')::integer, NULL::bigint, NULL::text);
BEGIN
    BEGIN
        here.cluster := (pg_control_system()).system_identifier;
        here.timeline := left(pg_walfile_name(pg_current_wal_lsn()), 8);
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state THEN
        -- Some hosted servers do not tell.
        NULL;
    END;
    RETURN here;
END $$;

CREATE OR REPLACE FUNCTION aq.is_copy() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known aq.home := (SELECT h FROM aq.home h);
    here aq.home;
    has_followed boolean;
BEGIN
    IF known.is_copy OR pg_is_in_recovery() OR (known.started_at, known.home_table, known.database) = (
        pg_postmaster_start_time(), 'aq.home'::regclass::oid, (SELECT oid FROM pg_database WHERE datname = current_database()))
    THEN
        RETURN known.is_copy;
    END IF;
    here := aq.whereabouts();
    -- It has streamed from a primary, or has replayed a commit that was made after its own start.
    has_followed := pg_last_wal_receive_lsn() IS NOT NULL OR (pg_last_xact_replay_timestamp() > here.started_at) IS TRUE;
    here.is_copy := ((here.home_table, here.database, here.cluster) <> (known.home_table, known.database, known.cluster)
                     OR NOT has_followed AND (here.timeline, here.port) <> (known.timeline, known.port)) IS TRUE;
    IF current_setting('transaction_read_only') = 'off' THEN
        UPDATE aq.home SET (is_copy, database, home_table, started_at, port, cluster, timeline)
            = (here.is_copy, here.database, here.home_table, here.started_at, here.port, here.cluster, here.timeline)
        WHERE id = (SELECT id FROM aq.home h WHERE h *= known FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN here.is_copy;
END $$;

CREATE OR REPLACE FUNCTION aq.adopt(caller aq.caller) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM aq.require(caller, NULL, 'manage');
    DELETE FROM aq.home;
    INSERT INTO aq.home SELECT * FROM aq.whereabouts();
END $$;
