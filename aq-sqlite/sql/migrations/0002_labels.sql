-- How many copies of its message must yet be discarded for a key to be free; NULL if it is kept regardless.
ALTER TABLE aq_dedup_key ADD COLUMN copies INTEGER;
CREATE INDEX aq_dedup_key_of_message ON aq_dedup_key (message_id) WHERE copies IS NOT NULL;
