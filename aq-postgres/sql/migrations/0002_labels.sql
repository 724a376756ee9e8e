-- A long correlation does not fit an index entry, so its hash is indexed.
DO $$
DECLARE
    table_id bigint;
BEGIN
    FOR table_id IN SELECT id FROM aq.queue_table LOOP
        EXECUTE format('DROP INDEX aq.t%1$s_message_correlation;
                        CREATE INDEX t%1$s_message_correlation ON aq.t%1$s_message (hashtextextended(correlation, 0))
                        WHERE correlation IS NOT NULL', table_id);
    END LOOP;
END $$;

-- How many copies of its message must yet be discarded for a key to be free; NULL if it is kept regardless.
ALTER TABLE aq.dedup_key ADD copies integer;
CREATE INDEX ON aq.dedup_key (message_id) WHERE copies IS NOT NULL;
