-- How many of a copy's attempts ended with a holder that had other copies too.
ALTER TABLE aq_copy ADD COLUMN shared_losses INTEGER NOT NULL DEFAULT 0;
-- Whether it may be what crashes its holders.
ALTER TABLE aq_copy ADD COLUMN is_suspect INTEGER NOT NULL DEFAULT 0;
-- Whether its subscriber was removed while it was dead.
ALTER TABLE aq_copy ADD COLUMN is_unsubscribed INTEGER NOT NULL DEFAULT 0;

-- What tells the file that is the original from a copy of it (see home.rs).
ALTER TABLE aq_state ADD COLUMN inode TEXT;
ALTER TABLE aq_state ADD COLUMN created_at INTEGER;

-- Each queue's failure log is kept for as long as its own registrations need.
CREATE INDEX aq_failure_of_queue ON aq_failure (queue_id);
DELETE FROM aq_failure WHERE queue_id NOT IN (SELECT id FROM aq_queue);
