//! What administration reports.

use std::time::Duration;

use aq_model::time::to_duration;
use aq_model::{BodyKind, Result};
use aq_store::{DeliveryModes, QueueRecord, SortOrder, SubscriberRecord, TableRecord};

use super::delivery_limits::RateLimit;
use super::forward::Forward;
use super::options::{Retention, RetryDelay};
use super::spec::QueueSpec;

/// A queue table as it is defined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its name.
    pub name: String,
    /// Whether its queues have subscribers.
    pub multi_consumer: bool,
    /// The one kind of body that it takes, if not any.
    pub payload: Option<BodyKind>,
    /// The JSON Schema for bodies.
    pub schema: Option<String>,
    /// The order of delivery.
    pub sort_order: SortOrder,
    /// Whether one transaction's messages form a group.
    pub group_by_transaction: bool,
    /// On a cluster, the `HOST:PORT` of the node that holds it.
    pub node: Option<String>,
    /// A note for people.
    pub comment: Option<String>,
}

impl TableInfo {
    pub(crate) fn of(TableRecord { name, settings, .. }: TableRecord) -> Self {
        Self {
            name,
            multi_consumer: settings.multi_consumer,
            payload: settings.payload,
            schema: settings.schema,
            sort_order: settings.sort_order,
            group_by_transaction: settings.group_by_transaction,
            node: settings.node,
            comment: settings.comment,
        }
    }
}

/// A queue as it is defined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name.
    pub name: String,
    /// Its table.
    pub table: TableInfo,
    /// Whether it is an exception queue.
    pub is_exception: bool,
    /// Whether it takes messages.
    pub enqueue_enabled: bool,
    /// Whether it gives messages.
    pub dequeue_enabled: bool,
    /// How often a message is delivered again before it is dead.
    pub max_retries: u32,
    /// How long a failed message waits.
    pub retry_delay: RetryDelay,
    /// How long consumed messages are kept.
    pub retention: Retention,
    /// How long a deduplication key is remembered.
    pub dedup_window: Duration,
    /// How many unread buffered messages one sender may have.
    pub buffered_limit: u32,
    /// How fast its messages may be delivered.
    pub rate_limit: Option<RateLimit>,
    /// How many of its messages may be held at a time.
    pub max_in_flight: Option<u32>,
    /// Where its dead messages go; an exception queue has none.
    pub exception_queue: Option<String>,
    /// A note for people.
    pub comment: Option<String>,
    /// Its subscribers, by name.
    pub subscribers: Vec<SubscriberInfo>,
}

impl QueueInfo {
    pub(crate) fn of(QueueRecord { name, table, settings, subscribers, .. }: QueueRecord) -> Self {
        let subscribers = subscribers.into_iter().map(SubscriberInfo::of).collect();
        Self {
            name,
            table: TableInfo::of(table),
            is_exception: settings.is_exception,
            enqueue_enabled: settings.enqueue_enabled,
            dequeue_enabled: settings.dequeue_enabled,
            max_retries: settings.max_retries,
            retry_delay: RetryDelay::from_stored(&settings.retry_delays),
            retention: settings
                .retention
                .map_or(Retention::Forever, |span| to_duration(span).into()),
            dedup_window: to_duration(settings.dedup_window),
            buffered_limit: settings.buffered_limit,
            rate_limit: settings.limits.rate_limit.map(RateLimit::of),
            max_in_flight: settings.limits.max_in_flight,
            exception_queue: settings.exception_queue,
            comment: settings.comment,
            subscribers: crate::admin::sorted_by_name(subscribers, |subscriber| &subscriber.name),
        }
    }
}

/// A queue of the same kind and table as `like`, with every setting at its default.
pub fn default_queue(like: &QueueInfo) -> Result<QueueInfo> {
    let mut spec = QueueSpec::default();
    spec.is_exception = like.is_exception;
    let settings = spec.defaults(&like.table.name)?;
    Ok(QueueInfo::of(QueueRecord { settings, ..QueueRecord::default() }))
}

/// A subscriber as it is defined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriberInfo {
    /// Its name.
    pub name: String,
    /// The rule or selector that its messages match.
    pub rule: Option<String>,
    /// Whether `rule` is a JMS selector.
    pub is_selector: bool,
    /// The transformation that its messages pass through.
    pub transform: Option<String>,
    /// Where its messages are propagated to.
    pub forward_to: Option<Forward>,
    /// The kinds of message that it gets.
    pub modes: DeliveryModes,
    /// How fast its messages may be delivered.
    pub rate_limit: Option<RateLimit>,
    /// How many of its messages may be held at a time.
    pub max_in_flight: Option<u32>,
}

impl SubscriberInfo {
    fn of(SubscriberRecord { name, settings }: SubscriberRecord) -> Self {
        let (rule, transform) = (settings.rule, settings.transform);
        let forward_to = settings.forward.as_ref().map(Forward::of);
        Self {
            name,
            forward_to,
            rule,
            is_selector: settings.is_selector,
            transform,
            modes: settings.modes,
            rate_limit: settings.limits.rate_limit.map(RateLimit::of),
            max_in_flight: settings.limits.max_in_flight,
        }
    }
}
