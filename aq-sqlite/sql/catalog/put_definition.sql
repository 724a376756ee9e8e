INSERT INTO aq_definition (name, category, kind, source)
VALUES (?1 ->> '$.definition.name', ?1 ->> '$.definition.category',
        ?1 ->> '$.definition.kind', ?1 ->> '$.definition.source')
ON CONFLICT DO UPDATE SET kind = excluded.kind, source = excluded.source
