-- Times are microseconds since 1970. Names match whatever their case.

DO $$
BEGIN
    -- Not IF NOT EXISTS, which needs the right to create a schema even when it exists.
    IF to_regnamespace('aq') IS NULL THEN
        CREATE SCHEMA aq;
    END IF;
END $$;

-- A SECURITY DEFINER function cannot ask who called it. An argument of this type is checked before
-- the function is entered, so it can only be the caller's own name.
CREATE DOMAIN aq.caller AS name CHECK (VALUE = current_user);

-- "fresh" is ready, and has been since the enqueue. Nothing else ever makes a copy fresh, so a reader
-- can know where in the index the fresh ones start (see floors.sql).
CREATE TYPE aq.copy_state AS ENUM ('fresh', 'ready', 'in_flight', 'waiting', 'processed');

-- A copy with its message, or in the last three columns a remark.
CREATE TYPE aq.found AS (
    queue_id bigint, seq bigint, consumer text, rank integer, arrival bigint, state text,
    attempts integer, enqueued_at bigint, enqueued_by text, dequeued_at bigint, dequeued_by text,
    last_error text, dead_reason text, origin text, unchecked text, buffered boolean,
    id uuid, kind text, priority integer, delay bigint, expiration bigint, correlation text,
    group_key text, sender text, exception_queue text, attributes text, body bytea,
    era bigint, retry_in bigint, refusal text
);

-- A copy that a reader has come across, with its place in the order of delivery.
CREATE TYPE aq.candidate AS (
    tid tid, locker xid, rank integer, arrival bigint, consumer text COLLATE "C", group_key text COLLATE "C"
);

-- Numbers messages, queues and catalog revisions alike.
CREATE SEQUENCE aq.seq;

CREATE TABLE aq.state (
    id       boolean PRIMARY KEY DEFAULT true CHECK (id),
    format   integer NOT NULL,
    -- Of the functions and views.
    edition  integer NOT NULL DEFAULT 0,
    revision bigint NOT NULL
);
INSERT INTO aq.state (format, revision) VALUES (0, 0);

-- Unlogged, so that a crash or a failover empties it (see horizon.sql).
CREATE UNLOGGED TABLE aq.era (
    id     boolean PRIMARY KEY DEFAULT true CHECK (id),
    number bigint NOT NULL
);

-- The SQL that gives a queue table its storage and functions, with t0_ for its prefix.
CREATE TABLE aq.template (
    name text PRIMARY KEY,
    sql  text NOT NULL
);

CREATE TABLE aq.queue_table (
    id       bigint PRIMARY KEY,
    name     text COLLATE "C" NOT NULL,
    key      text COLLATE "C" GENERATED ALWAYS AS (lower(name)) STORED UNIQUE,
    settings jsonb NOT NULL
);

CREATE TABLE aq.queue (
    id       bigint PRIMARY KEY DEFAULT nextval('aq.seq'),
    name     text COLLATE "C" NOT NULL,
    key      text COLLATE "C" GENERATED ALWAYS AS (lower(name)) STORED UNIQUE,
    table_id bigint NOT NULL REFERENCES aq.queue_table,
    version  bigint NOT NULL,
    settings jsonb NOT NULL
);
CREATE INDEX ON aq.queue (table_id);

CREATE TABLE aq.subscriber (
    queue_id bigint REFERENCES aq.queue ON DELETE CASCADE,
    name     text COLLATE "C" NOT NULL,
    key      text COLLATE "C" GENERATED ALWAYS AS (lower(name)) STORED,
    settings jsonb NOT NULL,
    PRIMARY KEY (queue_id, key)
);

CREATE TABLE aq.definition (
    category text,
    name     text COLLATE "C" NOT NULL,
    key      text COLLATE "C" GENERATED ALWAYS AS (lower(name)) STORED,
    kind     text NOT NULL,
    source   text NOT NULL,
    PRIMARY KEY (key, category)
);

-- A NULL queue is every queue, and a NULL grantee is everyone.
CREATE TABLE aq.privilege (
    id        bigint PRIMARY KEY DEFAULT nextval('aq.seq'),
    queue_id  bigint REFERENCES aq.queue ON DELETE CASCADE,
    grantee   regrole,
    privilege text NOT NULL CHECK (privilege IN ('enqueue', 'dequeue', 'manage'))
);
CREATE INDEX ON aq.privilege (queue_id);

-- A removed subscriber's copies that open transactions may yet commit or put back.
CREATE TABLE aq.withdrawal (
    queue_id   bigint REFERENCES aq.queue ON DELETE CASCADE,
    consumer   text COLLATE "C",
    version    bigint,
    removed_at bigint NOT NULL,
    -- The record can go once no transaction is older than this.
    horizon    xid8,
    PRIMARY KEY (queue_id, consumer, version)
);

-- A client's consumers of one name on one queue, which began "age" before its heartbeat.
CREATE TYPE aq.roster_entry AS (queue text COLLATE "C", consumer text, instances integer, age bigint, labels text[]);

CREATE TABLE aq.client (
    id         bigint PRIMARY KEY,
    renewed_at bigint NOT NULL,
    ttl        bigint NOT NULL,
    role       name,
    host       text,
    pid        bigint,
    program    text,
    consumers  aq.roster_entry[]
) WITH (fillfactor = 50);

-- How far runners have got, and the receipts for what other databases have propagated here.
CREATE TABLE aq.checkpoint (
    queue_id   bigint REFERENCES aq.queue ON DELETE CASCADE,
    name       text COLLATE "C",
    version    bigint NOT NULL,
    written_at bigint NOT NULL,
    made_by    name NOT NULL,
    state      text NOT NULL,
    PRIMARY KEY (queue_id, name)
) WITH (fillfactor = 50);

CREATE TABLE aq.dedup_key (
    queue_id   bigint,
    key        text COLLATE "C",
    message_id uuid NOT NULL,
    expires_at bigint NOT NULL,
    PRIMARY KEY (queue_id, key)
);
CREATE INDEX ON aq.dedup_key (expires_at);

-- What has left the queues. Consumers only append to the tally, so they never wait on each other;
-- the time manager folds it into the totals. What was enqueued is what has left plus what is there.
CREATE TABLE aq.total (
    queue_id      bigint,
    consumer      text COLLATE "C",
    messages_gone bigint NOT NULL,
    copies_gone   bigint NOT NULL,
    dequeued      bigint NOT NULL,
    PRIMARY KEY (queue_id, consumer)
) WITH (fillfactor = 50);
-- Its "seqs" are the messages whose copies have changed (see counts.sql).
CREATE TABLE aq.tally (LIKE aq.total, seqs bigint[])
WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
-- So that deleting works in a database that publishes all its tables.
ALTER TABLE aq.tally REPLICA IDENTITY FULL;

-- A copy as it is counted for the queue that it was sent to ("own"), or is in ("here").
CREATE TYPE aq.counted_copy AS (
    seq bigint, consumer text COLLATE "C", is_own boolean, is_here boolean, is_sole boolean, is_dead boolean,
    state aq.copy_state, due_at bigint, enqueued_at bigint
);

-- So many of a consumer's copies, or under NULL so many messages, are in one state and of these ages.
CREATE TYPE aq.count AS (
    consumer text COLLATE "C", state text, number bigint, oldest bigint, ages numeric, enqueued bigint
);

-- The counts of a queue's messages with numbers from "low" up to, but not including, "high".
CREATE TABLE aq.stretch (
    queue_id    bigint,
    low         bigint,
    high        bigint NOT NULL,
    copies      integer NOT NULL,
    counted_at  bigint NOT NULL,
    valid_until bigint NOT NULL,
    counts      aq.count[] NOT NULL,
    PRIMARY KEY (queue_id, low)
);

-- Stretches end at "reached". The mark is next, once its senders are gone (see horizon.sql).
CREATE TABLE aq.stretch_horizon (
    queue_id bigint PRIMARY KEY,
    reached  bigint NOT NULL,
    mark     bigint NOT NULL,
    senders  text[] NOT NULL
);

-- One row, which is updated whenever stretches are stored.
CREATE TABLE aq.stretch_turn (id boolean PRIMARY KEY DEFAULT true CHECK (id));
INSERT INTO aq.stretch_turn DEFAULT VALUES;

CREATE TABLE aq.failure (
    queue_id    bigint,
    xid         xid8 DEFAULT pg_current_xact_id(),
    seq         bigint DEFAULT nextval('aq.seq'),
    message_id  uuid NOT NULL,
    consumer    text NOT NULL,
    attempts    integer NOT NULL,
    error       text,
    dead_reason text,
    at          bigint NOT NULL,
    PRIMARY KEY (queue_id, xid, seq)
);
CREATE INDEX ON aq.failure (at);

-- Of two runners that follow the same snapshot, only one can store its own.
CREATE TABLE aq.snapshot (
    at       bigint PRIMARY KEY,
    previous bigint NOT NULL UNIQUE
);

-- The empty consumer is the whole queue, and the queue 0 is all queues.
CREATE TABLE aq.sample (
    at               bigint,
    queue_id         bigint,
    consumer         text COLLATE "C",
    ready            bigint NOT NULL,
    waiting          bigint NOT NULL,
    in_flight        bigint NOT NULL,
    processed        bigint NOT NULL,
    dead             bigint NOT NULL,
    oldest_ready_age bigint,
    total_wait       bigint NOT NULL,
    enqueued         bigint NOT NULL,
    dequeued         bigint NOT NULL,
    PRIMARY KEY (at, queue_id, consumer)
);

-- The role is a convenience, which an owner who may not create roles does without.
DO $$
BEGIN
    BEGIN
        IF to_regrole('aq_user') IS NULL THEN
            CREATE ROLE aq_user NOLOGIN;
        END IF;
    EXCEPTION WHEN insufficient_privilege OR duplicate_object OR unique_violation THEN
        NULL;
    END;
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = 'aq_user') THEN
        GRANT USAGE ON SCHEMA aq TO aq_user;
    END IF;
END $$;
