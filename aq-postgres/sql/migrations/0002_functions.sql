-- These functions are gone or have other arguments now, so they cannot just be replaced. The upgrade
-- makes those of the queue tables anew, all but the one that their triggers depend on.
DO $$
DECLARE
    outdated regprocedure;
BEGIN
    -- Its argument gets another name. An application's view or function may be bound to it, and then keeps it.
    BEGIN
        DROP FUNCTION IF EXISTS aq.maintain(bigint);
    EXCEPTION WHEN dependent_objects_still_exist THEN
        ALTER FUNCTION aq.maintain(bigint) RENAME TO earlier_maintain;
        CREATE OR REPLACE FUNCTION aq.earlier_maintain(first_table bigint DEFAULT 0) RETURNS bigint LANGUAGE plpgsql
        AS 'BEGIN RETURN aq.maintain(first_table); END';
    END;
    FOR outdated IN SELECT oid FROM pg_proc WHERE pronamespace = 'aq'::regnamespace AND prorettype <> 'trigger'::regtype
                      AND proname ~ '^(t[0-9]+_.*|maintain_(table|shared)|fold_tally|remark|dead_clients|scan_copies|consume_copies|create_storage|deduplicate|route|vacuum_blockers)$' LOOP
        EXECUTE format('DROP FUNCTION %s', outdated);
    END LOOP;
END $$;
