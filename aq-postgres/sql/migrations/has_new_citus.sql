-- Whether the database has been given Citus since AQ's functions were made.
SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') AND to_regproc('aq._this_node') IS NULL
