CREATE OR REPLACE FUNCTION aq._notify(queue_id bigint) RETURNS boolean LANGUAGE sql
AS $$ SELECT pg_notify('aq', queue_id::text) IS NOT NULL $$;

-- Commits that notify take turns across the whole server, so one is sent only if someone waits.
-- A waiter that arrives after the look learns from the "signalling" lock that it must poll.
CREATE OR REPLACE FUNCTION aq._wake(queue_id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE
        WHEN current_setting('aq.notify', true) = 'off' THEN false
        WHEN pg_advisory_xact_lock_shared(aq._lock_key('signalling', queue_id)) IS NULL THEN false
        WHEN aq._is_unlocked(aq._lock_key('awaited', queue_id)) THEN false
        ELSE aq._notify(queue_id) END;
END $$;

-- Run by a listening session. Gives, for each queue in "starting" or "unsure", whether the session
-- now counts as waiting, and whether every transaction that missed that has ended.
CREATE OR REPLACE FUNCTION aq._await_queues(stopping bigint[], starting bigint[], unsure bigint[])
RETURNS TABLE (queue_id bigint, is_awaited boolean, is_sure boolean) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_unlock_shared(aq._lock_key('awaited', id)) FROM unnest(stopping) id;
    FOREACH queue_id IN ARRAY starting || unsure LOOP
        is_awaited := CASE WHEN queue_id = ANY (unsure) THEN true
                           ELSE pg_try_advisory_lock_shared(aq._lock_key('awaited', queue_id)) END;
        is_sure := is_awaited AND aq._is_unlocked(aq._lock_key('signalling', queue_id));
        RETURN NEXT;
    END LOOP;
END $$;
