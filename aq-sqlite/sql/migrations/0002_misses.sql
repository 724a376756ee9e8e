-- So many publications that nobody wanted, or rules that failed, with the latest of them. The empty
-- consumer is the whole queue.
CREATE TABLE aq_miss (
    queue_id   INTEGER NOT NULL,
    consumer   TEXT NOT NULL,
    kind       TEXT NOT NULL,
    is_mistake INTEGER NOT NULL,
    number     INTEGER NOT NULL,
    at         INTEGER NOT NULL,
    version    INTEGER NOT NULL,
    cause      TEXT NOT NULL,
    PRIMARY KEY (queue_id, consumer, kind, is_mistake)
) WITHOUT ROWID;

-- An unchecked copy that its rule did not want. The misses count if all the message's copies end so.
CREATE TABLE aq_turned_down (
    seq      INTEGER NOT NULL,
    consumer TEXT NOT NULL,
    misses   TEXT NOT NULL,
    PRIMARY KEY (seq, consumer)
) WITHOUT ROWID;

CREATE TRIGGER aq_message_went AFTER DELETE ON aq_message
BEGIN
    DELETE FROM aq_turned_down WHERE seq = old.seq;
END;
