-- Simultaneous installs take turns.
SELECT pg_advisory_xact_lock(x'6171000000000000'::bigint);
