-- Running clients then read the catalog again, and with it the format.
UPDATE aq_state SET format = ?1, edition = ?2, revision = revision + 1;
UPDATE aq_queue SET version = (SELECT revision FROM aq_state), signal = signal + 1
