UPDATE aq_queue SET settings = ?1 -> 'settings' WHERE id = ?1 ->> 'queue'
