-- ?1 a JSON array of queues. Gives what each consumer, and under NULL each queue, has enqueued and dequeued.
SELECT queue_id, consumer, enqueued, dequeued FROM json_each(?1) CROSS JOIN aq_total WHERE queue_id = value
UNION ALL
SELECT q.id, NULL, enqueued, (SELECT coalesce(sum(dequeued), 0) FROM aq_total WHERE queue_id = q.id)
FROM json_each(?1) CROSS JOIN aq_queue q WHERE q.id = value
