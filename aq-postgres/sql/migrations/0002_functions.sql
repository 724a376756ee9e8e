-- These functions are gone or have other arguments now, so they cannot just be replaced. The upgrade
-- makes those of the queue tables anew, all but the one that their triggers depend on.
DO $$
DECLARE
    outdated regprocedure;
BEGIN
    FOR outdated IN SELECT oid FROM pg_proc WHERE pronamespace = 'aq'::regnamespace AND prorettype <> 'trigger'::regtype
                      AND proname ~ '^(t[0-9]+_.*|maintain(_table|_shared)?|fold_tally|remark|dead_clients|scan_copies|deduplicate|route|vacuum_blockers)$' LOOP
        EXECUTE format('DROP FUNCTION %s', outdated);
    END LOOP;
END $$;
