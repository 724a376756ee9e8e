-- Citus may have given a worker some of AQ's functions and types: all those of 0.1.0, or those that an application's own
-- function needs. Such a function is bound to aq.message, which the installation takes over.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT 'DROP VIEW ' || string_agg(oid::regclass::text, ', ') FROM pg_class WHERE relnamespace = to_regnamespace('aq') AND relkind = 'v'
        UNION ALL
        SELECT 'DROP ROUTINE ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc WHERE pronamespace = to_regnamespace('aq')
        UNION ALL
        SELECT 'DROP TYPE IF EXISTS ' || string_agg(oid::regtype::text, ', ') FROM pg_type
        WHERE typnamespace = to_regnamespace('aq') AND typcategory <> 'A' AND typname <> 'message'
    LOOP
        CONTINUE WHEN statement IS NULL OR to_regclass('aq.state') IS NOT NULL;
        EXECUTE statement;
    END LOOP;
END $$;
