-- Logical replication cannot use a generated column to identify a row.
ALTER TABLE aq.subscriber ALTER key DROP EXPRESSION;
ALTER TABLE aq.definition ALTER key DROP EXPRESSION;

-- "is_cut" belongs to a remark.
ALTER TYPE aq.found ADD ATTRIBUTE shared_losses integer, ADD ATTRIBUTE is_suspect boolean,
                    ADD ATTRIBUTE is_unsubscribed boolean, ADD ATTRIBUTE is_cut boolean;

-- One row, which says where the original of this database is (see home.sql).
CREATE TABLE aq.home (
    id         boolean PRIMARY KEY DEFAULT true CHECK (id),
    is_copy    boolean NOT NULL,
    database   oid NOT NULL,
    home_table oid NOT NULL,
    started_at timestamptz NOT NULL,
    cluster    bigint,
    addresses  text[] NOT NULL
);

CREATE UNLOGGED TABLE aq.intact (id boolean PRIMARY KEY DEFAULT true CHECK (id));

-- Times in which the database took no writes, as clients have reported them (see leases.sql).
CREATE TABLE aq.outage (
    ended_at bigint,
    length   bigint,
    PRIMARY KEY (ended_at, length)
);

-- Dead clients that held several copies (see leases.sql), with the queue where that was found.
CREATE TABLE aq.shared_loss (
    client   bigint,
    queue_id bigint,
    at       bigint NOT NULL,
    PRIMARY KEY (client, queue_id)
);

-- Each queue's failure log is kept for as long as its own registrations need.
DROP INDEX aq.failure_at_idx;
CREATE INDEX ON aq.failure (queue_id, at);

DO $$
DECLARE
    table_id bigint;
BEGIN
    FOR table_id IN SELECT id FROM aq.queue_table LOOP
        EXECUTE format('ALTER TABLE aq.t%s_copy ADD shared_losses integer NOT NULL DEFAULT 0,
                                                ADD is_suspect boolean NOT NULL DEFAULT false,
                                                ADD is_unsubscribed boolean NOT NULL DEFAULT false,
                                                ADD size integer', table_id);
    END LOOP;
END $$;
