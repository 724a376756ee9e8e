INSERT INTO aq_queue (name, table_id, version, settings)
SELECT ?1 ->> 'name', t.id, s.revision, ?1 -> 'settings'
FROM aq_queue_table t, aq_state s WHERE t.name = ?1 ->> 'table'
