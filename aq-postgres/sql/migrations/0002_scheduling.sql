-- storage/tables.sql says what the columns hold. The keys of sources and of routes are not a sender's.
DO $$
DECLARE
    table_id bigint;
BEGIN
    FOR table_id IN SELECT id FROM aq.queue_table LOOP
        EXECUTE format('ALTER TABLE aq.t%1$s_copy ADD leased_at bigint, ADD errors jsonb, ADD postponements integer;
                        ALTER TABLE aq.t%1$s_message ADD deliver_at bigint, ADD copy_count integer, ADD dedup_key text COLLATE "C";
                        UPDATE aq.t%1$s_message m SET dedup_key = k.key FROM aq.dedup_key k
                        WHERE (k.queue_id, k.message_id) = (m.queue_id, m.id) AND k.key !~ ''^(source:|[0-9a-f]{32}:)'';
                        CREATE INDEX t%1$s_message_key ON aq.t%1$s_message (queue_id, dedup_key) WHERE dedup_key IS NOT NULL',
                       table_id);
    END LOOP;
END $$;

ALTER TYPE aq.found ADD ATTRIBUTE due_at bigint, ADD ATTRIBUTE errors jsonb, ADD ATTRIBUTE deliver_at bigint,
                    ADD ATTRIBUTE postponements integer;

-- Copies that went unconsumed while their messages had others (see storage/amend.sql).
CREATE TABLE aq.discarded (
    queue_id bigint,
    seq      bigint,
    consumer text COLLATE "C",
    PRIMARY KEY (queue_id, seq, consumer)
);

-- Their ages were counted from the enqueue.
DELETE FROM aq.stretch;

DO $$
BEGIN
    IF to_regtype('aq.message') IS NOT NULL AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('aq.message') AND attname = 'due_at') THEN
        ALTER TYPE aq.message ADD ATTRIBUTE due_at timestamptz, ADD ATTRIBUTE errors jsonb;
    END IF;
END $$;
