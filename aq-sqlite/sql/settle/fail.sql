-- ?1 keys, ?2 now, ?3 error, ?4 a delay to use instead of the queue's, ?5 a reason to die at once.
-- bury.sql follows.
UPDATE aq_copy SET
    state = iif(?4 > 0, 'waiting', 'ready'), due_at = ?2 + ?4, holder = NULL, token = NULL
WHERE (queue_id, seq, consumer) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?1))
  AND dead_reason IS NOT NULL;

UPDATE aq_copy SET
    attempts = attempts + 1, last_error = ?3, holder = NULL, token = NULL,
    (state, due_at, dead_reason) = (
        SELECT iif(delay > 0, 'waiting', 'ready'), ?2 + delay,
               coalesce(?5, iif(aq_copy.attempts >= max_retries, 'max_retries_exceeded', NULL))
        FROM (SELECT settings ->> 'max_retries' AS max_retries,
                     coalesce(?4, settings -> 'retry_delays' ->> aq_copy.attempts,
                              settings ->> '$.retry_delays[#-1]') AS delay
              FROM aq_queue WHERE id = aq_copy.location))
WHERE (queue_id, seq, consumer) IN (SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?1))
  AND dead_reason IS NULL;
