use aq_model::BodyKind;
use serde::{Deserialize, Serialize};

use crate::{DeliveryLimits, DeliveryModes, Grant, Loss, Micros, QueueId, SortOrder, Unknown};

/// Some or all of what is defined in a database.
///
/// Names are kept as written and matched by their lower-case form. The serde form of the settings
/// is their stored format, and keeps the fields that only a later release knows.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Catalog {
    /// The database's [format](super::Format), by which a store notices that a newer program has
    /// upgraded it. The engine does not read it.
    #[serde(default)]
    pub format: i64,
    /// Differs after every change.
    pub revision: i64,
    /// Queue tables.
    pub tables: Vec<TableRecord>,
    /// Queues, exception queues included.
    pub queues: Vec<QueueRecord>,
    /// Transformations and other named definitions.
    pub definitions: Vec<DefinitionRecord>,
    /// Privileges; filled only when all entries are read.
    #[serde(default)]
    pub grants: Vec<Grant>,
}

/// A queue table: the storage and the fixed traits that its queues share.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct TableRecord {
    /// The store's number for it.
    pub id: i64,
    /// Its name.
    pub name: String,
    /// Its traits.
    pub settings: TableSettings,
}

/// The traits of a queue table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSettings {
    /// Whether messages go to named consumers.
    pub multi_consumer: bool,
    /// The one kind of body allowed, if any.
    pub payload: Option<BodyKind>,
    /// A JSON Schema for bodies.
    pub schema: Option<String>,
    /// With commit-time order, the store gives copies their place when they are committed.
    pub sort_order: SortOrder,
    /// Whether the store gives all that one transaction enqueues to a queue one group key, and
    /// the priority, rank, due time and expiry of the first message.
    pub group_by_transaction: bool,
    /// Whether the table was made for one queue, and goes with the last.
    pub implicit: bool,
    /// On a [cluster](crate::ClusterStore), the address of its node. A new table may ask for one, for
    /// [any](crate::ANY_NODE), or with `None` for the coordinator. After that only a move changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// A note for people.
    pub comment: Option<String>,
    /// What a later release has added.
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// A queue with its table and subscribers.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct QueueRecord {
    /// The store's number for it.
    pub id: QueueId,
    /// Differs after every change to the queue or its subscribers.
    pub version: i64,
    /// Its name.
    pub name: String,
    /// Its table.
    pub table: TableRecord,
    /// Its settings.
    pub settings: QueueSettings,
    /// Its subscribers.
    pub subscribers: Vec<SubscriberRecord>,
}

/// The settings of a queue. A store uses their latest values, not those in the record passed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueSettings {
    /// Whether this is an exception queue.
    pub is_exception: bool,
    /// Whether it takes messages.
    pub enqueue_enabled: bool,
    /// Whether it gives messages.
    pub dequeue_enabled: bool,
    /// A copy is dead once it has failed more often than this.
    pub max_retries: u32,
    /// The wait after the first failure, the second, and so on; the last one repeats.
    pub retry_delays: Vec<Micros>,
    /// Whether those waits were chosen for this queue.
    pub has_own_retry_delays: bool,
    /// How long a consumed copy is kept; `None` is for ever.
    pub retention: Option<Micros>,
    /// How long a deduplication key is remembered.
    pub dedup_window: Micros,
    /// Where dead copies go, unless their message names an exception queue in the same table.
    pub exception_queue: Option<String>,
    /// How many unread buffered messages one sender may have.
    pub buffered_limit: u32,
    /// The limits that all its consumers share.
    #[serde(flatten)]
    pub limits: DeliveryLimits,
    /// A note for people.
    pub comment: Option<String>,
    /// What a later release has added.
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl QueueSettings {
    /// The number by which [`retry_delay`](Self::retry_delay) judges a failure, given the copy's
    /// counts with that failure in them.
    ///
    /// Shared losses count against a copy only once it has been lost alone too, and then only the two
    /// that made it a suspect. So a message that was merely near crashes keeps its retries, and the one
    /// that caused them gets no more.
    pub fn charged_attempts(&self, attempts: u32, shared_losses: u32, loss: Option<Loss>) -> u32 {
        match loss {
            None => attempts.saturating_sub(shared_losses),
            Some(Loss::Alone) => attempts.saturating_sub(shared_losses.saturating_sub(2)),
            Some(Loss::Shared) => attempts.min(self.max_retries),
        }
    }

    /// Whether a copy is a suspect after a failure, given its shared losses with that failure in them.
    ///
    /// One shared loss is common, as at any kill, so it takes two unless retries are scarce. A copy
    /// whose holder lives to report a failure has shown that it crashes nobody.
    pub fn is_suspect_after(&self, shared_losses: u32, loss: Option<Loss>) -> bool {
        loss.is_some() && shared_losses >= self.max_retries.clamp(1, 2)
    }

    /// The wait after a copy's failure number `attempts`, or `None` if the copy is then dead.
    pub fn retry_delay(&self, attempts: u32) -> Option<Micros> {
        let delay = self.retry_delays.iter().take(attempts as usize).next_back();
        (attempts <= self.max_retries).then(|| delay.copied().unwrap_or(0))
    }
}

/// A subscriber of a multi-consumer queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubscriberRecord {
    /// Its name.
    pub name: String,
    /// What it gets.
    pub settings: SubscriberSettings,
}

/// What a subscriber gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubscriberSettings {
    /// The rule that messages must match.
    pub rule: Option<String>,
    /// Whether the rule is a JMS selector.
    pub is_selector: bool,
    /// The rule as a jsonpath predicate, where that is exact.
    pub jsonpath: Option<String>,
    /// The transformation that runs at dequeue.
    pub transform: Option<String>,
    /// Where its messages are propagated to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forward: Option<ForwardRecord>,
    /// Persistent messages, buffered ones or both.
    pub modes: DeliveryModes,
    /// The limits on its own deliveries.
    #[serde(flatten)]
    pub limits: DeliveryLimits,
    /// Whether it was made for a reservation. No other is ever removed by one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reserved: bool,
    /// Tells it from a later subscriber of its name. It gets one with the first grant on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// What a later release has added.
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl SubscriberSettings {
    /// What tells PostgreSQL why the rule does not match, if it has a `jsonpath`.
    pub fn diagnosis(&self) -> Option<aq_expr::ext::Diagnosis> {
        self.jsonpath.as_ref()?;
        aq_expr::ext::to_diagnosis(
            &self.compile_rule(&aq_model::Limits::default().for_stored()).ok()??,
        )
    }
}

/// The target of a remote subscriber.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ForwardRecord {
    /// Unique among all databases.
    pub id: String,
    /// The queue.
    pub queue: String,
    /// The one consumer there, if any.
    pub consumer: Option<String>,
    /// The link; `None` for the same database.
    pub link: Option<String>,
    /// What a later release has added.
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// A named text that a store keeps without reading it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DefinitionRecord {
    /// The name space, such as `transform`.
    pub category: String,
    /// Its name.
    pub name: String,
    /// What can read the source.
    pub kind: String,
    /// The text.
    pub source: String,
}

/// One change to the catalog. The engine has checked it against the revision that it names.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are those of the records")]
pub enum Change {
    /// Creates a queue table, or replaces the settings of the one with that name.
    PutTable { name: String, settings: TableSettings },
    /// Drops a queue table that has no queues left.
    DropTable { table: i64 },
    /// Creates a queue in the named table.
    CreateQueue { name: String, table: String, settings: QueueSettings },
    /// Replaces a queue's settings.
    UpdateQueue { queue: QueueId, settings: QueueSettings },
    /// Drops a queue, with everything that is in it or was sent to it.
    DropQueue { queue: QueueId },
    /// Adds or replaces a subscriber.
    PutSubscriber { queue: QueueId, subscriber: SubscriberRecord },
    /// Removes the subscriber with this folded name and withdraws its pending copies. Its dead ones
    /// stay, marked as [unsubscribed](super::StoredCopy::is_unsubscribed). With `if_empty` the
    /// call is stale instead while it has a pending copy, or an open transaction may give it one.
    RemoveSubscriber { queue: QueueId, consumer: String, if_empty: bool },
    /// Adds or replaces a definition.
    PutDefinition { definition: DefinitionRecord },
    /// Removes the definition with this folded name.
    DropDefinition { category: String, name: String },
    /// Gives a privilege.
    Grant { grant: Grant },
    /// Takes a privilege away.
    Revoke { grant: Grant },
}
