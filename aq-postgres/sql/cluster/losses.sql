-- A node sees only its own leases, so it cannot tell whether a dead client had others elsewhere. A client that leases on
-- several nodes says so. Its loss then counts as shared, unless it held a suspect, which is only ever held alone.
ALTER TABLE aq.client ADD IF NOT EXISTS is_spread boolean;

CREATE OR REPLACE FUNCTION aq._note_spread(client_id bigint) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ UPDATE aq.client SET is_spread = true WHERE id = client_id AND is_spread IS NULL $$;

SELECT aq._keep_original('_kind_of_loss');
CREATE OR REPLACE FUNCTION aq._kind_of_loss(dead_client bigint, source bigint, is_detached boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    may_be_alone boolean := true;
BEGIN
    -- A client whose row is gone may have been spread.
    IF NOT is_detached AND NOT EXISTS (SELECT FROM aq.client WHERE id = dead_client AND is_spread IS NULL) THEN
        EXECUTE format($query$SELECT bool_or(is_suspect) FROM aq.t%s_copy WHERE location = $1 AND state = 'in_flight' AND holder = $2$query$,
                       (SELECT table_id FROM aq.queue WHERE id = source))
        INTO may_be_alone USING source, dead_client;
    END IF;
    RETURN CASE WHEN may_be_alone THEN aq._here_kind_of_loss(dead_client, source, is_detached) ELSE 'shared' END;
END $$;
