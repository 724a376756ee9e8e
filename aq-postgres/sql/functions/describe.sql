-- The server quotes the name, which is all of a definition that enters a statement's text.
SELECT format('%I.%I', n.nspname, p.proname),
       -- The names of built-in types, without the quotes that quote_all_identifiers puts round some.
       replace(p.proargtypes[0]::regtype::text, '"', ''), replace(p.prorettype::regtype::text, '"', ''),
       has_function_privilege(p.oid, 'EXECUTE') AND has_schema_privilege(n.oid, 'USAGE')
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
WHERE p.oid = to_regproc($1) AND p.prokind = 'f' AND NOT p.proretset
  AND p.pronargs >= 1 AND p.pronargs - p.pronargdefaults <= 1
