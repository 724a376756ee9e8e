-- ?1 the time, ?2 that of the latest snapshot so far
INSERT INTO aq_snapshot SELECT ?1 WHERE ?2 = (SELECT coalesce(max(at), 0) FROM aq_snapshot)
