-- The view lets go of the column whose type changes. It is not dropped, since others may be built on it.
CREATE OR REPLACE VIEW aq.grants AS
SELECT NULL::name::text AS grantee, p.privilege, q.name AS queue FROM aq.privilege p, aq.queue q WHERE false;

-- A grantee is its name, and its number where it was recorded (see privileges.sql).
ALTER TABLE aq.privilege ALTER grantee TYPE oid, ADD grantee_name text, ADD recorded_in text, ADD subscriber text COLLATE "C",
    ADD FOREIGN KEY (queue_id, subscriber) REFERENCES aq.subscriber ON DELETE CASCADE;

-- Format 1 gave "manage" to the role aq_administrator, which all databases of a cluster share. Its members
-- keep it by grants of their own, which hold for this database alone and can be revoked one by one.
DO $$
DECLARE
    shared_role oid := to_regrole('aq_administrator');
    heir oid;
BEGIN
    DELETE FROM aq.privilege WHERE grantee = shared_role AND privilege = 'manage';
    IF FOUND THEN
        FOR heir IN SELECT member FROM pg_auth_members WHERE roleid = shared_role AND pg_has_role(member, roleid, 'USAGE')
                    EXCEPT SELECT grantee FROM aq.privilege WHERE privilege = 'manage' LOOP
            -- The sequence may be behind, and its functions come later.
            INSERT INTO aq.privilege (id, grantee, privilege) VALUES (-heir::bigint, heir, 'manage');
            EXECUTE format('GRANT USAGE ON SCHEMA aq TO %s', heir::regrole);
        END LOOP;
        IF NOT EXISTS (SELECT FROM aq.privilege WHERE grantee = shared_role) THEN
            REVOKE USAGE ON SCHEMA aq FROM aq_administrator;
        END IF;
    END IF;
END $$;

UPDATE aq.privilege SET grantee_name = (SELECT rolname FROM pg_roles WHERE oid = grantee) WHERE grantee IS NOT NULL;
DELETE FROM aq.privilege WHERE grantee IS NOT NULL AND grantee_name IS NULL;

-- These are gone, or have other arguments now.
DROP FUNCTION IF EXISTS aq.may(name, bigint, text), aq.require(name, bigint, text), aq.refusal(name, bigint, bigint, text),
    aq.find_queue(name, text, text), aq.set_privilege(text, text, text, boolean), aq.open_functions(text),
    aq.change_grant(aq.caller, text, text, boolean, text, text),
    aq.checked_kind(aq.queue, jsonb, text, text, boolean), aq.route(bigint, jsonb, text, text);
