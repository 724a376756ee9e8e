INSERT INTO aq_queue_table (name, settings) VALUES (?1 ->> 'name', ?1 -> 'settings')
ON CONFLICT (name) DO UPDATE SET settings = excluded.settings
