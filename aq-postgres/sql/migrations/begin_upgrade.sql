-- What is added must belong to the owner of the rest, whose rights the functions run with.
SELECT set_config('role', pg_get_userbyid(relowner), true) FROM pg_class WHERE oid = 'aq.state'::regclass;
-- Keeps a queue table from being made meanwhile, with the old functions.
SELECT FROM aq.state FOR NO KEY UPDATE;
