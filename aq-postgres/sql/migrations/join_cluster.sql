SELECT aq._run_template('cluster', 0) FROM pg_extension WHERE extname = 'citus';
