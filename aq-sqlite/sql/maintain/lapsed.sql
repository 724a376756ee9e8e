-- ?1 the dead clients. Gives their leases, each with how many copies its client held. The members
-- of a transaction group count as one.
WITH lapsed AS MATERIALIZED (
    SELECT c.queue_id, c.seq, c.consumer, c.holder,
           iif(t.settings ->> 'group_by_transaction' AND c.group_key IS NOT NULL,
               json_array(c.location, c.reader, c.group_key), json_array(c.seq, c.consumer)) AS unit
    FROM aq_copy c INDEXED BY aq_copy_in_flight
    CROSS JOIN aq_queue q ON q.id = c.location CROSS JOIN aq_queue_table t ON t.id = q.table_id
    WHERE c.state = 'in_flight' AND c.holder IN (SELECT value FROM json_each(?1)))
SELECT queue_id, seq, consumer, units
FROM lapsed JOIN (SELECT holder, count(DISTINCT unit) AS units FROM lapsed GROUP BY holder) USING (holder)
