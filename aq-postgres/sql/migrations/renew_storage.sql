SELECT aq.run_template('functions', id) FROM aq.queue_table;
SELECT aq.reset_access(''), aq.follow_roles();
