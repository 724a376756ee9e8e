INSERT INTO aq_subscriber (queue_id, name, settings)
VALUES (?1 ->> 'queue', ?1 ->> '$.subscriber.name', ?1 -> '$.subscriber.settings')
ON CONFLICT DO UPDATE SET settings = excluded.settings
