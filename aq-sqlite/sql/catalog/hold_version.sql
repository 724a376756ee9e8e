-- A write, so that a deferred transaction takes the lock, waiting if need be, before it reads.
UPDATE aq_queue SET signal = signal WHERE id = ?1 AND version = ?2
