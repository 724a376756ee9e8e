SELECT aq._this_node() = 0 AS is_coordinator, aq._address_of('{}') AS address,
       (SELECT relowner::regrole::text FROM pg_class WHERE oid = 'aq.state'::regclass AND pg_has_role(relowner, 'MEMBER')) AS installer
