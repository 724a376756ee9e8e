-- What runners do is shown to administrators only, and never with a secret.

CREATE OR REPLACE VIEW aq.links WITH (security_barrier) AS
SELECT name, source::jsonb ->> 'address' AS address
FROM aq.definition WHERE category = 'link' AND aq._caller_may(current_user, NULL, 'manage');

CREATE OR REPLACE VIEW aq.schedules WITH (security_barrier) AS
SELECT s #>> '{scope,queue}' AS queue, s #>> '{scope,link}' AS link, (s -> 'enabled')::boolean AS enabled,
       aq._to_time((s #>> '{timing,start}')::bigint) AS start,
       aq._to_interval((s #>> '{timing,window}')::bigint) AS window_length,
       aq._to_interval((s #>> '{timing,every}')::bigint) AS every,
       aq._to_interval((s #>> '{timing,latency}')::bigint) AS latency
FROM (SELECT source::jsonb AS s FROM aq.definition WHERE category = 'schedule' OFFSET 0) d
WHERE aq._caller_may(current_user, NULL, 'manage');

-- What the views below have in common.
CREATE OR REPLACE VIEW aq.progress WITH (security_barrier) AS
SELECT q.id AS queue_id, c.name, p.runner IS NOT NULL AND aq._now() < c.written_at + p.ttl AS attended, p.sent, p.looped,
       p.failures, p.last_error, aq._to_time(p.last_error_at) AS last_error_at,
       aq._to_time(p.last_success_at) AS last_success_at, p.repeats, p.rejected, p.skipped
FROM aq.queue q, aq._read_checkpoints(current_user, q.id) c,
     json_to_record(c.state::json) AS p (runner bigint, ttl bigint, sent bigint, looped bigint, failures bigint,
                                         last_error text, last_error_at bigint, last_success_at bigint,
                                         repeats bigint, rejected bigint, skipped bigint)
WHERE aq._caller_may(current_user, NULL, 'manage');

CREATE OR REPLACE VIEW aq.propagations WITH (security_barrier) AS
SELECT q.name AS queue, s.name AS subscriber, f.queue AS target_queue, f.consumer AS target_consumer, f.link,
       coalesce(p.attended, false) AS attended, n.dequeued AS forwarded, n.ready + n.in_flight AS pending,
       aq._to_interval(n.oldest_ready_age) AS lag, n.dead, coalesce(p.looped, 0) AS looped,
       coalesce(p.failures, 0) AS failures, p.last_error, p.last_error_at, p.last_success_at
FROM (SELECT * FROM aq.subscriber WHERE jsonb_typeof(settings -> 'forward') = 'object' OFFSET 0) s
JOIN aq.queue q ON q.id = s.queue_id
CROSS JOIN jsonb_to_record(s.settings -> 'forward') AS f (id text, queue text, consumer text, link text)
JOIN aq._read_stats(current_user, s.queue_id) n ON n.consumer = s.name COLLATE "C"
LEFT JOIN aq.progress p ON p.queue_id = q.id AND p.name = 'route/' || f.id
WHERE aq._caller_may(current_user, NULL, 'manage');

CREATE OR REPLACE VIEW aq.sources WITH (security_barrier) AS
SELECT d.name, s.address, s.link, s.queue, s.selector, s.rule, s.transform, s.rejects,
       coalesce(p.attended, false) AS attended, coalesce(p.sent, 0) AS received, coalesce(p.repeats, 0) AS repeats,
       coalesce(p.rejected, 0) AS rejected, coalesce(p.skipped, 0) AS skipped, coalesce(p.failures, 0) AS failures,
       p.last_error, p.last_error_at, p.last_success_at,
       coalesce(l.lost, 0) AS lost, l.last_loss, aq._to_time(l.last_loss_at) AS last_loss_at
FROM (SELECT name, source::jsonb FROM aq.definition WHERE category = 'source' OFFSET 0) d
CROSS JOIN jsonb_to_record(d.source)
    AS s (id text, address text, link text, queue text, selector text, rule text, transform text, rejects text)
LEFT JOIN aq.progress p ON p.name = 'source/' || s.id
LEFT JOIN (aq.queue q CROSS JOIN aq._read_checkpoints(current_user, q.id) c) ON c.name = 'position/' || s.id
LEFT JOIN json_to_record(c.state::json) AS l (lost numeric, last_loss text, last_loss_at bigint) ON true
WHERE aq._caller_may(current_user, NULL, 'manage');

CREATE OR REPLACE VIEW aq.registrations WITH (security_barrier) AS
SELECT d.name, q.name AS queue, r #>> '{terms,consumer}' AS consumer, r #>> '{terms,event}' AS event,
       r #>> '{terms,context}' AS context, r #>> '{endpoint,kind}' AS kind, r #>> '{endpoint,shown}' AS address,
       d.kind AS registrant, (r #> '{terms,is_one_shot}')::boolean AS is_once,
       aq._to_time((r #>> '{terms,expires_at}')::bigint) AS expires_at,
       p.attended, p.sent, p.failures, p.last_error, p.last_error_at, p.last_success_at
FROM (SELECT name, kind, source::jsonb AS r FROM aq.definition WHERE category = 'registration' OFFSET 0) d
JOIN aq.queue q ON q.id = (r #>> '{terms,queue_id}')::bigint
LEFT JOIN aq.progress p ON p.queue_id = q.id AND p.name = 'registration/' || (r ->> 'id')
WHERE aq._caller_may(current_user, NULL, 'manage');
