-- ?1 a message, ?2 how many copies it had. If all are turned down, gives one miss for each consumer, a mistake first.
SELECT json_group_array(json(miss)) FROM (
    SELECT m.value AS miss, max(m.value ->> 'is_mistake') FROM aq_turned_down t, json_each(t.misses) m
    WHERE t.seq = ?1 AND (SELECT count(*) FROM aq_turned_down WHERE seq = ?1) = ?2 GROUP BY m.value ->> 'consumer')
