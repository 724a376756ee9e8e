DELETE FROM aq_definition WHERE name = ?1 ->> 'name' AND category = ?1 ->> 'category'
