-- "added_in" is the catalog's revision then, which tells a subscriber from a later one of its name.
-- "diagnosis" says why its rule does not match (see interface/misses.sql). It is large, so the part
-- that every enqueue from SQL reads has a column of its own.
ALTER TABLE aq.subscriber ADD added_in bigint NOT NULL DEFAULT 0, ADD diagnosis jsonb,
    ADD suspicion text GENERATED ALWAYS AS (diagnosis ->> 'suspicion') STORED;

-- So many misses, with the latest of them (see shared/misses.sql). The empty consumer is the whole queue.
CREATE TABLE aq.miss (
    queue_id   bigint NOT NULL,
    consumer   text COLLATE "C" NOT NULL,
    added_in   bigint NOT NULL,
    kind       text NOT NULL CHECK (kind IN ('dropped', 'refused', 'rule_error', 'rule_mismatch')),
    is_mistake boolean NOT NULL,
    number     bigint NOT NULL,
    at         bigint NOT NULL,
    version    bigint NOT NULL,
    cause      text NOT NULL,
    is_folded  boolean NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
CREATE INDEX ON aq.miss (queue_id, consumer) WHERE is_folded;
CREATE INDEX ON aq.miss (queue_id) WHERE NOT is_folded;
-- So that deleting works in a database that publishes all its tables.
ALTER TABLE aq.miss REPLICA IDENTITY FULL;

-- An unchecked copy that its rule did not want. The misses count if all the message's copies end so.
CREATE TABLE aq.turned_down (
    queue_id bigint,
    seq      bigint,
    consumer text COLLATE "C",
    copies   integer NOT NULL,
    misses   jsonb NOT NULL,
    PRIMARY KEY (queue_id, seq, consumer)
);
