-- From PostgreSQL 16 on, a member may lack the right to SET ROLE.
SELECT pg_has_role(c.relowner, CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END)
       AND current_setting('transaction_read_only') = 'off'
FROM pg_class c WHERE c.oid = 'aq.state'::regclass
