SELECT pg_has_role(c.relowner, 'MEMBER') AND current_setting('transaction_read_only') = 'off'
FROM pg_class c WHERE c.oid = 'aq.state'::regclass
