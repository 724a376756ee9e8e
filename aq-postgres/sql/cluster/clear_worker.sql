-- Where AQ 0.1.0 was installed on a coordinator, Citus gave the workers its functions and types but not its tables.
DO $$
BEGIN
    IF to_regclass('aq.state') IS NULL AND to_regproc('aq.format') IS NOT NULL THEN
        EXECUTE (SELECT 'DROP ROUTINE ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc WHERE pronamespace = 'aq'::regnamespace);
        EXECUTE (SELECT 'DROP TYPE ' || string_agg(oid::regtype::text, ', ') FROM pg_type
                 WHERE typnamespace = 'aq'::regnamespace AND typcategory <> 'A');
    END IF;
END $$;
