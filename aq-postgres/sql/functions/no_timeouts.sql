SET LOCAL statement_timeout = 0;
SELECT set_config(name, '0', true) FROM unnest('{idle_in_transaction_session_timeout, transaction_timeout}'::text[]) name
WHERE current_setting(name, true) <> '0'
