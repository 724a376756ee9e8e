-- Times are microseconds since 1970. Names match whatever their case.

CREATE TABLE aq_state (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    format   INTEGER NOT NULL,
    -- Of the views and their triggers.
    edition  INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    last_seq INTEGER NOT NULL
);
INSERT INTO aq_state VALUES (1, 0, 0, 0, 0);

CREATE TABLE aq_queue_table (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    name     TEXT NOT NULL UNIQUE COLLATE NOCASE,
    settings TEXT NOT NULL
);

CREATE TABLE aq_queue (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    name     TEXT NOT NULL UNIQUE COLLATE NOCASE,
    table_id INTEGER NOT NULL,
    version  INTEGER NOT NULL,
    settings TEXT NOT NULL,
    -- Rises whenever a waiting consumer should look again.
    signal   INTEGER NOT NULL DEFAULT 0,
    enqueued INTEGER NOT NULL DEFAULT 0,
    -- The first message of the latest transaction group.
    group_leader TEXT
);

CREATE TABLE aq_subscriber (
    queue_id INTEGER NOT NULL,
    name     TEXT NOT NULL COLLATE NOCASE,
    settings TEXT NOT NULL,
    PRIMARY KEY (queue_id, name)
) WITHOUT ROWID;

CREATE TABLE aq_definition (
    name     TEXT NOT NULL COLLATE NOCASE,
    category TEXT NOT NULL,
    kind     TEXT NOT NULL,
    source   TEXT NOT NULL,
    PRIMARY KEY (name, category)
);

CREATE TABLE aq_message (
    seq             INTEGER PRIMARY KEY,
    queue_id        INTEGER NOT NULL,
    id              BLOB NOT NULL,
    kind            TEXT NOT NULL,
    priority        INTEGER NOT NULL,
    delay           INTEGER NOT NULL,
    expiration      INTEGER,
    correlation     TEXT,
    group_key       TEXT,
    sender          TEXT,
    exception_queue TEXT,
    attributes      TEXT,
    -- Last, so that reading the rest never follows its overflow pages.
    body            BLOB NOT NULL
);
CREATE INDEX aq_message_id ON aq_message (id);
CREATE INDEX aq_message_correlation ON aq_message (correlation) WHERE correlation IS NOT NULL;

-- One row for each message and consumer. It is read in the queue `location` under the name
-- `reader`, which are its own queue and consumer until it moves to an exception queue.
CREATE TABLE aq_copy (
    queue_id    INTEGER NOT NULL,
    seq         INTEGER NOT NULL,
    consumer    TEXT NOT NULL,
    location    INTEGER NOT NULL,
    reader      TEXT NOT NULL,
    rank        INTEGER NOT NULL,
    -- 'ready', 'waiting', 'in_flight', 'processed', or 'fresh': ready ever since the enqueue.
    state       TEXT NOT NULL,
    enqueued_at INTEGER NOT NULL,
    -- When a waiting copy is ready, or a processed one goes.
    due_at      INTEGER,
    expires_at  INTEGER,
    group_key   TEXT,
    buffered    INTEGER NOT NULL DEFAULT 0,
    attempts    INTEGER NOT NULL DEFAULT 0,
    holder      INTEGER,
    token       INTEGER,
    dequeued_at INTEGER,
    dead_reason TEXT,
    last_error  TEXT,
    -- The subscriber's settings, if its rule has yet to be judged.
    unchecked   TEXT,
    PRIMARY KEY (queue_id, seq, consumer)
) WITHOUT ROWID;
CREATE INDEX aq_copy_fresh ON aq_copy (location, reader, rank, seq, consumer) WHERE state = 'fresh';
CREATE INDEX aq_copy_ready ON aq_copy (location, reader, rank, seq, consumer) WHERE state = 'ready';
CREATE INDEX aq_copy_waiting ON aq_copy (location, due_at) WHERE state = 'waiting';
CREATE INDEX aq_copy_in_flight ON aq_copy (location, reader, group_key) WHERE state = 'in_flight';
CREATE INDEX aq_copy_processed ON aq_copy (due_at) WHERE state = 'processed';
CREATE INDEX aq_copy_expiring ON aq_copy (expires_at)
    WHERE expires_at IS NOT NULL AND state IN ('fresh', 'ready', 'waiting');
CREATE INDEX aq_copy_grouped ON aq_copy (location, reader, group_key, seq) WHERE group_key IS NOT NULL;
CREATE INDEX aq_copy_dead ON aq_copy (seq, consumer) WHERE dead_reason IS NOT NULL;
CREATE INDEX aq_copy_buried ON aq_copy (location, seq) WHERE dead_reason IS NOT NULL;
CREATE INDEX aq_copy_buffered ON aq_copy (queue_id, seq) WHERE buffered;

CREATE TRIGGER aq_copy_was_last AFTER DELETE ON aq_copy
WHEN NOT EXISTS (SELECT 1 FROM aq_copy WHERE queue_id = old.queue_id AND seq = old.seq)
BEGIN
    DELETE FROM aq_message WHERE seq = old.seq;
END;

CREATE TRIGGER aq_copy_came_back AFTER UPDATE OF state ON aq_copy
WHEN new.state IN ('ready', 'waiting') OR old.group_key IS NOT new.group_key
BEGIN
    UPDATE aq_queue SET signal = signal + 1 WHERE id IN (old.location, new.location);
END;

CREATE TRIGGER aq_copy_left_group AFTER DELETE ON aq_copy WHEN old.group_key IS NOT NULL
BEGIN
    UPDATE aq_queue SET signal = signal + 1 WHERE id = old.location;
END;

-- The counts of a queue's messages with numbers from `low` up to, but not including, `high`.
CREATE TABLE aq_stretch (
    queue_id    INTEGER NOT NULL,
    high        INTEGER NOT NULL,
    low         INTEGER NOT NULL,
    counted_at  INTEGER NOT NULL,
    valid_until INTEGER NOT NULL,
    counts      TEXT NOT NULL,
    PRIMARY KEY (queue_id, high)
) WITHOUT ROWID;

-- A copy that changes takes the stretches that count it along. None counts one that is leased, but
-- a dead letter is counted for two queues.
CREATE TRIGGER aq_copy_changed AFTER UPDATE OF state ON aq_copy
WHEN new.dead_reason IS NOT NULL OR old.dead_reason IS NOT NULL OR old.state <> 'in_flight' AND old.seq >= (
    SELECT low FROM aq_stretch WHERE queue_id = old.queue_id AND high > old.seq ORDER BY high LIMIT 1)
BEGIN
    DELETE FROM aq_stretch WHERE queue_id = old.queue_id AND low <= old.seq
        AND high = (SELECT min(high) FROM aq_stretch WHERE queue_id = old.queue_id AND high > old.seq);
    DELETE FROM aq_stretch WHERE queue_id = old.location AND low <= old.seq
        AND high = (SELECT min(high) FROM aq_stretch WHERE queue_id = old.location AND high > old.seq);
    DELETE FROM aq_stretch WHERE queue_id = new.location AND low <= old.seq
        AND high = (SELECT min(high) FROM aq_stretch WHERE queue_id = new.location AND high > old.seq);
END;

CREATE TRIGGER aq_copy_went AFTER DELETE ON aq_copy
WHEN old.dead_reason IS NOT NULL OR old.state <> 'in_flight' AND old.seq >= (
    SELECT low FROM aq_stretch WHERE queue_id = old.queue_id AND high > old.seq ORDER BY high LIMIT 1)
BEGIN
    DELETE FROM aq_stretch WHERE queue_id = old.queue_id AND low <= old.seq
        AND high = (SELECT min(high) FROM aq_stretch WHERE queue_id = old.queue_id AND high > old.seq);
    DELETE FROM aq_stretch WHERE queue_id = old.location AND low <= old.seq
        AND high = (SELECT min(high) FROM aq_stretch WHERE queue_id = old.location AND high > old.seq);
END;

-- How far runners have got, and the receipts for what other databases have propagated here.
CREATE TABLE aq_checkpoint (
    queue_id   INTEGER NOT NULL,
    name       TEXT NOT NULL,
    version    INTEGER NOT NULL,
    written_at INTEGER NOT NULL,
    state      TEXT NOT NULL,
    PRIMARY KEY (queue_id, name)
);

CREATE TABLE aq_dedup_key (
    queue_id   INTEGER NOT NULL,
    key        TEXT NOT NULL,
    message_id BLOB NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (queue_id, key)
) WITHOUT ROWID;
CREATE INDEX aq_dedup_key_expiring ON aq_dedup_key (expires_at);

CREATE TABLE aq_total (
    queue_id INTEGER NOT NULL,
    consumer TEXT NOT NULL,
    enqueued INTEGER NOT NULL DEFAULT 0,
    dequeued INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (queue_id, consumer)
) WITHOUT ROWID;

CREATE TABLE aq_failure (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    queue_id    INTEGER NOT NULL,
    message_id  BLOB NOT NULL,
    consumer    TEXT NOT NULL,
    attempts    INTEGER NOT NULL,
    error       TEXT,
    dead_reason TEXT,
    at          INTEGER NOT NULL
);

CREATE TABLE aq_snapshot (at INTEGER PRIMARY KEY);

-- The empty consumer is the whole queue, and the queue 0 is all queues.
CREATE TABLE aq_sample (
    at               INTEGER NOT NULL,
    queue_id         INTEGER NOT NULL,
    consumer         TEXT NOT NULL,
    ready            INTEGER NOT NULL,
    waiting          INTEGER NOT NULL,
    in_flight        INTEGER NOT NULL,
    processed        INTEGER NOT NULL,
    dead             INTEGER NOT NULL,
    oldest_ready_age INTEGER,
    total_wait       INTEGER NOT NULL,
    enqueued         INTEGER NOT NULL,
    dequeued         INTEGER NOT NULL,
    PRIMARY KEY (at, queue_id, consumer)
) WITHOUT ROWID;

-- Never committed: a row here breaks the foreign key, which keeps its transaction from committing.
CREATE TABLE aq_refused_ack (
    state_id INTEGER REFERENCES aq_state DEFERRABLE INITIALLY DEFERRED
);
