-- Simultaneous installs take turns.
SELECT pg_advisory_xact_lock(x'6171000000000000'::bigint);
-- On Citus every node has AQ's objects for itself.
SELECT set_config('citus.enable_ddl_propagation', 'off', true) FROM pg_extension WHERE extname = 'citus';
