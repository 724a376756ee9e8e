SAVEPOINT renewal;
-- Others queue up behind a lock that is waited for.
SET LOCAL lock_timeout = '500ms';
