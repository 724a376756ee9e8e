//! Queue tables, queues and subscribers.

use aq_core::monitoring::{self, QueueOverview};
use aq_core::{
    BodyKind, DeliveryModes, Forward, QueueInfo, QueueStats, SortOrder, SubscriberInfo, TableInfo,
};

use crate::delivery_limits::ShownRate;
use crate::monitoring::{Counts, LiveConsumer, Rates, RoutingCounts};
use crate::settings::SettingType;
use crate::values::Named;
use crate::{forms, queue_settings};

macro_rules! shown {
    ({} $($key:ident: $type:ty, $_name:tt, $_default:tt, $_title:tt, $help:literal;)*) => {
        forms! {
            pub Settings(queue: &QueueInfo) {
                $(#[doc = $help] $key: <$type as SettingType>::Shown = queue.$key.clone().into(),)*
            }
        }
    };
}

queue_settings!(shown! {});

forms! {
    pub Traits(table: &TableInfo) {
        multi_consumer: bool = table.multi_consumer,
        /// The one type of body that it takes, or `any`.
        payload: &'static str = table.payload.map_or("any", BodyKind::as_str),
        sort_order: Named<SortOrder> = Named(table.sort_order),
        group_by_transaction: bool = table.group_by_transaction,
        schema: Option<String> = table.schema.clone(),
        /// Only on a cluster: the `HOST:PORT` of the node that holds it.
        #[serde(skip_serializing_if = "Option::is_none")]
        node: Option<String> = table.node.clone(),
    }

    pub Table(table: &TableInfo) {
        name: String = table.name.clone(),
        #[serde(flatten)]
        traits: Traits = Traits::of(table),
        comment: Option<String> = table.comment.clone(),
    }

    pub QueueSettings(queue: &QueueInfo) {
        name: String = queue.name.clone(),
        table: String = queue.table.name.clone(),
        #[serde(flatten)]
        traits: Traits = Traits::of(&queue.table),
        /// Whether it is an exception queue.
        exception: bool = queue.is_exception,
        enqueue_enabled: bool = queue.enqueue_enabled,
        dequeue_enabled: bool = queue.dequeue_enabled,
        #[serde(flatten)]
        settings: Settings = Settings::of(queue),
    }

    pub QueueReport(queue: &QueueInfo, stats: &QueueStats, live: Vec<monitoring::LiveConsumer>, with_causes: bool) {
        #[serde(flatten)]
        settings: QueueSettings = QueueSettings::of(queue),
        #[serde(flatten)]
        counts: Counts = Counts::of(&stats.total),
        #[serde(flatten)]
        troubles: Troubles = Troubles::of(queue, stats),
        #[serde(flatten)]
        routing: RoutingCounts = RoutingCounts::of(&stats.routing.total, with_causes),
        /// Each subscriber, and each other recipient that has messages here.
        subscribers: Vec<ConsumerCounts> =
            stats.consumers.keys().map(|name| ConsumerCounts::of(name, stats, with_causes)).collect(),
        live_consumers: Vec<LiveConsumer> = live.into_iter().map(LiveConsumer::of).collect(),
    }

    pub Troubles(queue: &QueueInfo, stats: &QueueStats) {
        /// Copies that have failed and will be tried again. They are among the ready, waiting and in flight.
        retrying: u64 = stats.retrying,
        /// The same as `dead`; but for an exception queue, all that it holds unconsumed.
        dead_letters: u64 = match &stats.total {
            held if queue.is_exception => held.pending(),
            total => total.dead,
        },
    }

    pub ConsumerCounts(name: &str, stats: &QueueStats, with_causes: bool) {
        name: String = name.to_owned(),
        #[serde(flatten)]
        counts: Counts = Counts::of(&stats.consumers[name]),
        retrying: u64 = stats.retrying_by_consumer.get(name).copied().unwrap_or(0),
        #[serde(flatten)]
        routing: RoutingCounts = RoutingCounts::of(stats.routing.of_subscriber(name), with_causes),
    }

    pub QueueSummary(queue: QueueOverview) {
        name: String = queue.info.name.clone(),
        /// Only on a cluster: the `HOST:PORT` of the node that holds it.
        #[serde(skip_serializing_if = "Option::is_none")]
        node: Option<String> = queue.info.table.node.clone(),
        multi_consumer: bool = queue.info.table.multi_consumer,
        exception: bool = queue.info.is_exception,
        enqueue_enabled: bool = queue.info.enqueue_enabled,
        dequeue_enabled: bool = queue.info.dequeue_enabled,
        #[serde(flatten)]
        counts: Counts = Counts::of(&queue.stats.total),
        #[serde(flatten)]
        troubles: Troubles = Troubles::of(&queue.info, &queue.stats),
        #[serde(flatten)]
        rates: Rates = Rates::of(queue.rates),
        live_consumers: u64 = queue.live_consumers,
        /// Messages that no subscriber wanted, and whose send succeeded all the same.
        unrouted_dropped: u64 = queue.stats.routing.total.unrouted_dropped,
        /// Sends that failed because no subscriber wanted a message.
        unrouted_refused: u64 = queue.stats.routing.total.unrouted_refused,
        /// How often a run-time error has left a rule unknown.
        rule_errors: u64 = queue.stats.routing.total.rule_errors,
    }

    /// A queue that could not be read, because its node of the cluster is down.
    pub UnreachableQueue(queue: monitoring::UnreachableQueue) {
        name: String = queue.info.name,
        node: String = queue.info.table.node.unwrap_or_default(),
        cause: String = queue.cause,
    }

    pub Subscriber(queue: &str, subscriber: &SubscriberInfo) {
        queue: String = queue.to_owned(),
        name: String = subscriber.name.clone(),
        delivery_mode: Named<DeliveryModes> = Named(subscriber.modes),
        transform: Option<String> = subscriber.transform.clone(),
        forward_to: Option<String> = subscriber.forward_to.as_ref().map(Forward::to_string),
        rule: Option<String> = subscriber.rule.clone().filter(|_| !subscriber.is_selector),
        selector: Option<String> = subscriber.rule.clone().filter(|_| subscriber.is_selector),
        rate_limit: ShownRate = subscriber.rate_limit.into(),
        max_in_flight: Option<u32> = subscriber.max_in_flight,
    }
}

impl Subscriber {
    pub fn all_of(queue: &QueueInfo) -> impl Iterator<Item = Self> {
        queue.subscribers.iter().map(|subscriber| Self::of(&queue.name, subscriber))
    }
}

/// Lists leave such a queue out unless asked, since its messages count as their own queues' dead letters.
pub use aq_model::name::is_default_exception_queue;
