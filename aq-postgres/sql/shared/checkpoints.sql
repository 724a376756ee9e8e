-- Checkpoints are for administrators, but whoever may enqueue to a queue may keep receipts with it.
CREATE OR REPLACE FUNCTION aq._require_checkpoint(who name, of_queue bigint, checkpoint_name text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM aq._require(who, of_queue, CASE WHEN checkpoint_name LIKE 'receipt/%' THEN 'enqueue' ELSE 'manage' END);
END $$;

CREATE OR REPLACE FUNCTION aq._read_checkpoint(caller aq.caller, of_queue bigint, checkpoint_name text,
                                              OUT version bigint, OUT state text, OUT written_at bigint, OUT now bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (checkpoint_name LIKE 'recurring/%' AND aq._may_tick(caller, of_queue)) IS NOT TRUE THEN
        PERFORM aq._require_checkpoint(caller, of_queue, checkpoint_name);
    END IF;
    SELECT c.version, c.state, c.written_at INTO version, state, written_at
    FROM aq.checkpoint c WHERE c.queue_id = of_queue AND c.name = checkpoint_name;
    now := aq._now();
END $$;

-- Gives the time, or NULL if the checkpoint is not at the version expected. A NULL state deletes it.
CREATE OR REPLACE FUNCTION aq._put_checkpoint(caller aq.caller, of_queue bigint, checkpoint_name text,
                                             expected bigint, new_version bigint, new_state text)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now bigint := aq._now();
    maker name := (SELECT made_by FROM aq.checkpoint WHERE queue_id = of_queue AND name = checkpoint_name);
BEGIN
    PERFORM aq._require_checkpoint(caller, of_queue, checkpoint_name);
    IF maker <> caller THEN
        -- A link that changes its role inherits the receipt once the old one can no longer send.
        IF (SELECT aq._may(rolname, of_queue, 'enqueue') FROM pg_roles WHERE rolname = maker) THEN
            PERFORM aq._require(caller, of_queue, 'manage');
        ELSE
            maker := caller;
        END IF;
    END IF;
    -- A writer that is cut off before its commit must not keep the row from its successor.
    PERFORM set_config('idle_in_transaction_session_timeout', '30s', true);
    -- A checkpoint is what makes a hand-over safe, so it is synced even beside buffered messages.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;

    IF new_state IS NULL THEN
        DELETE FROM aq.checkpoint WHERE queue_id = of_queue AND name = checkpoint_name AND version = expected;
    ELSIF expected = 0 THEN
        INSERT INTO aq.checkpoint (queue_id, name, version, written_at, made_by, state)
        SELECT id, checkpoint_name, new_version, now, caller, new_state FROM aq.queue WHERE id = of_queue
        ON CONFLICT DO NOTHING;
    ELSE
        UPDATE aq.checkpoint SET version = new_version, written_at = now, made_by = maker, state = new_state
        WHERE queue_id = of_queue AND name = checkpoint_name AND version = expected;
    END IF;
    RETURN CASE WHEN FOUND THEN now END;
END $$;

-- For the views of what runners do, which only administrators see.
CREATE OR REPLACE FUNCTION aq._read_checkpoints(caller aq.caller, source bigint) RETURNS SETOF aq.checkpoint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 1
AS $$ SELECT * FROM aq.checkpoint WHERE queue_id = source AND name NOT LIKE 'receipt/%' AND aq._may(caller, NULL, 'manage') $$;
