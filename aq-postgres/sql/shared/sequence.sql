-- Logical replication copies rows but not sequences, so after a move aq.seq starts again and gives
-- numbers that are in use. A send or a change of definitions notices that for free, since each
-- number must exceed the version that it goes by. The time manager notices a smaller setback.

CREATE OR REPLACE FUNCTION aq._raise_sequence(highest bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- Far more than other sessions can draw between the last look and the setval.
    margin constant bigint := 1000000;
BEGIN
    PERFORM pg_advisory_xact_lock(aq._lock_key('sequence', 0));
    PERFORM setval('aq.seq', highest + margin) FROM aq.seq WHERE last_value <= highest;
    -- Only an error gives the lock back.
    RAISE SQLSTATE 'AQ000';
EXCEPTION WHEN SQLSTATE 'AQ000' THEN
    NULL;
END $$;

-- Moves aq.seq past every number that is stored.
CREATE OR REPLACE FUNCTION aq._mend_sequence() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    highest bigint := greatest(
        (SELECT revision FROM aq.state), (SELECT max(id) FROM aq.queue), (SELECT max(id) FROM aq.privilege),
        (SELECT max(mark) FROM aq.stretch_horizon), (SELECT max(seq) FROM aq.failure));
    table_id bigint;
BEGIN
    -- Leaving a block by an error gives back its locks, but undoes no setval.
    FOR table_id IN SELECT id FROM aq.queue_table LOOP
        BEGIN
            EXECUTE format('SELECT greatest($1, (SELECT max(seq) FROM aq.t%1$s_message), (SELECT max(arrival) FROM aq.t%1$s_copy),
                                            (SELECT max(id) FROM aq.t%1$s_leftover))', table_id)
            INTO highest USING highest;
            RAISE SQLSTATE 'AQ000';
        EXCEPTION WHEN SQLSTATE 'AQ000' THEN
            NULL;
        END;
    END LOOP;
    PERFORM aq._raise_sequence(highest);
END $$;

-- Draws a number, which must be above one that was drawn earlier.
CREATE OR REPLACE FUNCTION aq._number_above(earlier bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    drawn bigint := nextval('aq.seq');
BEGIN
    IF drawn > earlier THEN
        RETURN drawn;
    END IF;
    PERFORM aq._mend_sequence();
    RETURN nextval('aq.seq');
END $$;

-- For a client that starts, and for the time manager, before they draw any number.
CREATE OR REPLACE FUNCTION aq._check_sequence() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_read_only') = 'off' AND (SELECT last_value FROM aq.seq)
       < greatest((SELECT revision FROM aq.state), (SELECT max(mark) FROM aq.stretch_horizon)) THEN
        PERFORM aq._mend_sequence();
    END IF;
END $$;
