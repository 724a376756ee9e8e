-- A trigger that would fire at the commit, after the function has returned, with the runner's rights.
-- Even a SECURITY DEFINER one could set off another. Foreign keys and AQ's own run no user's code.
SELECT t.tgname::text
FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_trigger t ON t.tgrelid = l.relation
JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
LEFT JOIN pg_catalog.pg_constraint c ON c.oid = t.tgconstraint
WHERE l.pid = pg_catalog.pg_backend_pid() AND l.mode NOT IN ('AccessShareLock', 'RowShareLock')
  AND t.tgdeferrable AND c.contype IS DISTINCT FROM 'f' AND p.pronamespace <> 'aq'::pg_catalog.regnamespace
LIMIT 1
