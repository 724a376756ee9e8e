//! How a queue's settings, counts and consumers are shown.

use aq_core::monitoring::{self, Example};
use aq_core::{BodyKind, QueueInfo, Stats};
use schemars::JsonSchema;
use serde::Serialize;

use crate::http::values::{Order, RetentionForm, Seconds, Time};

#[derive(Serialize, JsonSchema)]
pub(super) struct QueueSettings {
    name: String,
    table: String,
    multi_consumer: bool,
    /// The one type of body that it takes, or `any`.
    payload: &'static str,
    sort_order: Order,
    group_by_transaction: bool,
    schema: Option<String>,
    /// Whether it is an exception queue.
    exception: bool,
    enqueue_enabled: bool,
    dequeue_enabled: bool,
    max_retries: u32,
    retry_delay: Vec<Seconds>,
    retention: RetentionForm,
    exception_queue: Option<String>,
    dedup_window: Seconds,
    buffered_limit: u32,
    comment: Option<String>,
}

impl From<QueueInfo> for QueueSettings {
    fn from(queue: QueueInfo) -> Self {
        Self {
            name: queue.name,
            table: queue.table.name,
            multi_consumer: queue.table.multi_consumer,
            payload: queue.table.payload.map_or("any", BodyKind::as_str),
            sort_order: Order(queue.table.sort_order),
            group_by_transaction: queue.table.group_by_transaction,
            schema: queue.table.schema,
            exception: queue.is_exception,
            enqueue_enabled: queue.enqueue_enabled,
            dequeue_enabled: queue.dequeue_enabled,
            max_retries: queue.max_retries,
            retry_delay: queue.retry_delay.as_steps().iter().copied().map(Seconds).collect(),
            retention: queue.retention.into(),
            exception_queue: queue.exception_queue,
            dedup_window: Seconds(queue.dedup_window),
            buffered_limit: queue.buffered_limit,
            comment: queue.comment,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Counts {
    ready: u64,
    waiting: u64,
    in_flight: u64,
    processed: u64,
    dead: u64,
    /// Since the queue was created.
    enqueued: u64,
    /// Since the queue was created.
    dequeued: u64,
    oldest_ready_age: Option<Seconds>,
    average_wait: Option<Seconds>,
    total_wait: Seconds,
}

impl From<&Stats> for Counts {
    fn from(stats: &Stats) -> Self {
        Self {
            ready: stats.ready,
            waiting: stats.waiting,
            in_flight: stats.in_flight,
            processed: stats.processed,
            dead: stats.dead,
            enqueued: stats.enqueued,
            dequeued: stats.dequeued,
            oldest_ready_age: stats.oldest_ready_age.map(Seconds),
            average_wait: stats.average_wait().map(Seconds),
            total_wait: Seconds(stats.total_wait),
        }
    }
}

/// What routing has turned away. For a subscriber, the unrouted messages are those for which its rule
/// was unknown. A cause may quote a message, so it is null without `dequeue` on the whole queue.
#[derive(Serialize, JsonSchema)]
pub(super) struct RoutingCounts {
    /// Messages that no subscriber wanted, and whose send succeeded all the same.
    unrouted_dropped: u64,
    /// Sends that failed because no subscriber wanted a message. Each try counts, and a batch counts once.
    unrouted_refused: u64,
    /// How often a run-time error has left a rule unknown.
    rule_errors: u64,
    /// How often a rule was unknown for want of a value that the message has in another place.
    rule_mismatches: u64,
    last_unrouted_at: Option<Time>,
    /// Why the latest message was dropped or refused.
    last_unrouted: Option<String>,
    last_rule_error_at: Option<Time>,
    last_rule_error: Option<String>,
    last_rule_mismatch_at: Option<Time>,
    last_rule_mismatch: Option<String>,
}

impl RoutingCounts {
    pub(super) fn of(counts: &monitoring::RoutingCounts, with_causes: bool) -> Self {
        let at = |last: &Option<Example>| last.as_ref().map(|last| Time(last.at));
        let cause = |last: &Option<Example>| last.as_ref().filter(|_| with_causes)?.cause.clone();
        Self {
            unrouted_dropped: counts.unrouted_dropped,
            unrouted_refused: counts.unrouted_refused,
            rule_errors: counts.rule_errors,
            rule_mismatches: counts.rule_mismatches,
            last_unrouted_at: at(&counts.last_unrouted),
            last_unrouted: cause(&counts.last_unrouted),
            last_rule_error_at: at(&counts.last_rule_error),
            last_rule_error: cause(&counts.last_rule_error),
            last_rule_mismatch_at: at(&counts.last_rule_mismatch),
            last_rule_mismatch: cause(&counts.last_rule_mismatch),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LiveConsumer {
    consumer: Option<String>,
    host: String,
    pid: u32,
    program: String,
    role: Option<String>,
    since: Option<Time>,
    /// How many streams, workers and waiting calls the process has here.
    instances: u32,
    labels: Vec<String>,
    /// How many messages they have leased.
    held: u64,
}

impl From<aq_core::monitoring::LiveConsumer> for LiveConsumer {
    fn from(live: aq_core::monitoring::LiveConsumer) -> Self {
        Self {
            consumer: live.consumer,
            host: live.host,
            pid: live.pid,
            program: live.program,
            role: live.role,
            since: live.since.map(Time),
            instances: live.instances,
            labels: live.labels,
            held: live.held,
        }
    }
}

/// Whether it was made along with its table. Its messages count as their own queues' dead letters.
pub(super) fn is_default_exception_queue(queue: &QueueInfo) -> bool {
    queue.is_exception && queue.name == format!("AQ$_{}_E", queue.table.name)
}
