-- ?1 a JSON array of names, or NULL for all
WITH wanted AS (
    SELECT value FROM json_each(?1)
    UNION ALL SELECT name FROM aq_queue_table WHERE ?1 IS NULL
    UNION ALL SELECT name FROM aq_queue WHERE ?1 IS NULL
    UNION ALL SELECT name FROM aq_definition WHERE ?1 IS NULL
)
SELECT json_object(
    'format', format,
    'revision', revision,
    'tables', json((
        SELECT json_group_array(json_object('id', id, 'name', name, 'settings', json(settings)))
        FROM aq_queue_table WHERE name IN wanted)),
    'queues', json((
        SELECT json_group_array(json_object(
            'id', q.id, 'version', q.version, 'name', q.name, 'settings', json(q.settings),
            'table', json_object('id', t.id, 'name', t.name, 'settings', json(t.settings)),
            'subscribers', json((
                SELECT json_group_array(json_object('name', name, 'settings', json(settings)))
                FROM aq_subscriber WHERE queue_id = q.id))))
        FROM aq_queue q JOIN aq_queue_table t ON t.id = q.table_id WHERE q.name IN wanted)),
    'definitions', json((
        SELECT json_group_array(
            json_object('category', category, 'name', name, 'kind', kind, 'source', source))
        FROM aq_definition WHERE name IN wanted)))
FROM aq_state
