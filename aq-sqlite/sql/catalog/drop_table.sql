DELETE FROM aq_queue_table WHERE id = ?1 ->> 'table'
