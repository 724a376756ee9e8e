//! What `queue list` and `queue show` print.

use std::time::Duration;

use aq::monitoring::{Example, LiveConsumer, RoutingCounts};
use aq::{BodyKind, QueueInfo, Retention, Stats};

use super::App;
use super::table::describe_traits;
use crate::exit::Outcome;
use crate::record::{self, Record, duration_text};

pub(super) async fn list(app: &App, all: bool) -> Outcome {
    let is_default_exception_queue = |queue: &QueueInfo| {
        queue.is_exception && queue.name == format!("AQ$_{}_E", queue.table.name)
    };
    let mut queues = app.aq.admin().queues().await?;
    queues.retain(|queue| all || !is_default_exception_queue(queue));
    let describe = if app.out.is_json { settings } else { overview };
    Ok(app.out.table(queues.iter().map(describe)).await?)
}

pub(super) async fn show(app: &App, name: &str) -> Outcome {
    let admin = app.aq.admin();
    let (queue, stats) = (admin.queue(name).await?, admin.stats(name).await?);
    let routing = &stats.routing;
    let shows_routing = queue.table.multi_consumer || routing.total != RoutingCounts::default();
    let mut queue = with_counts(settings(&queue), &stats.total);
    if app.out.is_json || shows_routing {
        queue = with_routing(queue, &routing.total);
    }
    let describe = |(name, stats): (&String, _)| {
        let record = with_counts(Record::default().field("name", name), stats);
        if app.out.is_json { with_routing(record, routing.of_subscriber(name)) } else { record }
    };
    let subscribers: Vec<Record> = stats.consumers.iter().map(describe).collect();
    let live: Vec<Record> = admin.live_consumers(name).await?.iter().map(live_consumer).collect();
    let text = if app.out.is_json {
        queue.field("subscribers", subscribers).field("live_consumers", live).to_json_line()
    } else {
        let tables = [subscribers, live].into_iter().filter(|records| !records.is_empty());
        // A cause is too long for a column.
        let lists = routing.subscribers.iter().map(|(name, counts)| {
            with_routing(Record::default().field("subscriber", name), counts).to_list()
        });
        let parts = tables.map(|records| record::table(&records)).chain(lists);
        parts.fold(queue.to_list(), |text, part| text + "\n" + &part)
    };
    Ok(app.out.write(text).await?)
}

fn live_consumer(consumer: &LiveConsumer) -> Record {
    Record::default()
        .field("consumer", &consumer.consumer)
        .field("host", &consumer.host)
        .field("pid", consumer.pid)
        .field("program", &consumer.program)
        .field("role", &consumer.role)
        .time("since", consumer.since)
        .field("instances", consumer.instances)
        .field("held", consumer.held)
        .field("labels", &consumer.labels)
        .shown_as(consumer.labels.join(", "))
}

fn overview(queue: &QueueInfo) -> Record {
    let kind = match (queue.is_exception, queue.table.multi_consumer) {
        (true, _) => "exception",
        (false, true) => "multi-consumer",
        (false, false) => "single-consumer",
    };
    Record::default()
        .field("name", &queue.name)
        .field("kind", kind)
        .field("payload", queue.table.payload.map_or("any", BodyKind::as_str))
        .field("enqueue", queue.enqueue_enabled)
        .field("dequeue", queue.dequeue_enabled)
        .field("table", &queue.table.name)
}

fn settings(queue: &QueueInfo) -> Record {
    let steps = queue.retry_delay.as_steps();
    let record = Record::default().field("name", &queue.name).field("table", &queue.table.name);
    let record = describe_traits(record, &queue.table)
        .field("exception", queue.is_exception)
        .field("enqueue_enabled", queue.enqueue_enabled)
        .field("dequeue_enabled", queue.dequeue_enabled)
        .field("max_retries", queue.max_retries)
        .field("retry_delay", steps.iter().map(Duration::as_secs_f64).collect::<Vec<_>>())
        .shown_as(steps.iter().copied().map(duration_text).collect::<Vec<_>>().join(","));
    match queue.retention {
        Retention::For(span) => record.duration("retention", span),
        _ => record.field("retention", "forever"),
    }
    .field("exception_queue", &queue.exception_queue)
    .duration("dedup_window", queue.dedup_window)
    .field("buffered_limit", queue.buffered_limit)
    .field("comment", &queue.comment)
}

fn with_counts(record: Record, stats: &Stats) -> Record {
    record
        .field("ready", stats.ready)
        .field("waiting", stats.waiting)
        .field("in_flight", stats.in_flight)
        .field("processed", stats.processed)
        .field("dead", stats.dead)
        .field("enqueued", stats.enqueued)
        .field("dequeued", stats.dequeued)
        .duration("oldest_ready_age", stats.oldest_ready_age)
        .duration("average_wait", stats.average_wait())
        .duration("total_wait", stats.total_wait)
}

fn with_routing(record: Record, counts: &RoutingCounts) -> Record {
    let at = |last: &Option<Example>| last.as_ref().map(|last| last.at);
    let cause = |last: &Option<Example>| last.as_ref()?.cause.clone();
    record
        .field("unrouted_dropped", counts.unrouted_dropped)
        .field("unrouted_refused", counts.unrouted_refused)
        .field("rule_errors", counts.rule_errors)
        .field("rule_mismatches", counts.rule_mismatches)
        .time("last_unrouted_at", at(&counts.last_unrouted))
        .field("last_unrouted", cause(&counts.last_unrouted))
        .time("last_rule_error_at", at(&counts.last_rule_error))
        .field("last_rule_error", cause(&counts.last_rule_error))
        .time("last_rule_mismatch_at", at(&counts.last_rule_mismatch))
        .field("last_rule_mismatch", cause(&counts.last_rule_mismatch))
}
