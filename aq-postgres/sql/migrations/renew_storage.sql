SELECT aq.run_template('functions', id) FROM aq.queue_table;
SELECT aq.open_functions('');
