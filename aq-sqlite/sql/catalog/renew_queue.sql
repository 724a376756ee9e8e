UPDATE aq_queue SET version = (SELECT revision FROM aq_state), signal = signal + 1
WHERE id = ?1 ->> 'queue'
