-- client_connection_check_interval came with PostgreSQL 14, and is an error on some other systems.
SELECT aq._check_sequence(), aq._has_overdue_clients() AS has_overdue_clients,
       current_setting('server_version_num')::integer >= 140000 AND version() LIKE '%linux%' AS watches_connections,
       to_regproc('aq._this_node') IS NOT NULL AS is_cluster
