-- A trigger that would fire at the commit, after the function has returned, with the runner's rights.
SELECT t.tgname::text
FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_trigger t ON t.tgrelid = l.relation
JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
WHERE l.pid = pg_catalog.pg_backend_pid() AND l.mode NOT IN ('AccessShareLock', 'RowShareLock')
  AND t.tgdeferrable AND NOT t.tgisinternal AND NOT p.prosecdef
LIMIT 1
