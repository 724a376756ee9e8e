//! What a queue or a queue table should be. Whatever a spec leaves unsaid is left as it is.

use std::time::Duration;

use aq_model::time::to_micros;
use aq_model::{BodyKind, Error, Result, name};
use aq_store::{DeliveryLimits, QueueSettings, SortOrder, TableSettings, Unknown};

use super::delivery_limits::{NamedLimits, limit_methods};
use super::nodes;
use super::options::{Retention, RetryDelay};
use crate::engine::Engine;
use crate::engine::transforms::JSON_SCHEMA;
use crate::transformation::context::Purpose;

/// The traits of a queue table, which cannot change once it exists.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traits {
    pub(crate) multi_consumer: Option<bool>,
    payload: Option<BodyKind>,
    schema: Option<String>,
    sort_order: Option<SortOrder>,
    group_by_transaction: Option<bool>,
    /// Where a new table goes. A move may change that, so it is never a [conflict](Self::conflict).
    pub(crate) node: Option<String>,
    /// Whether a trait that is not named must have its default.
    pub(crate) are_complete: bool,
}

macro_rules! trait_methods {
    () => {
        /// Gives each message to every subscriber that wants it, instead of to one consumer.
        pub fn multi_consumer(mut self) -> Self {
            self.traits.multi_consumer = Some(true);
            self
        }

        /// Takes only bodies of this kind, or empty ones. By default any kind goes.
        pub fn payload(mut self, kind: BodyKind) -> Self {
            self.traits.payload = Some(kind);
            self
        }

        /// Takes only JSON bodies that are valid by this JSON Schema.
        pub fn schema(mut self, json_schema: impl Into<String>) -> Self {
            self.traits.schema = Some(json_schema.into());
            self
        }

        /// Sets the order of delivery; by default priority, then arrival.
        pub fn sort_order(mut self, order: SortOrder) -> Self {
            self.traits.sort_order = Some(order);
            self
        }

        /// Makes all that one transaction enqueues a group, which one consumer takes in order.
        pub fn group_by_transaction(mut self) -> Self {
            self.traits.group_by_transaction = Some(true);
            self
        }

        /// Puts a new queue table on this node of a Citus cluster: `"HOST:PORT"`, or `"any"` for the
        /// least loaded. By default it is on the coordinator. Any other database refuses a node.
        ///
        /// A table that exists stays where it is, so a program still starts after an operator has
        /// [moved](crate::Admin::move_table) its table: the `ensure_` calls accept it on any node.
        /// `create_queue` fails if its table is on another node, and the `alter_` calls take none.
        pub fn node(mut self, node: impl Into<String>) -> Self {
            self.traits.node = Some(node.into());
            self
        }

        /// Makes the spec say everything: a setting that it does not name goes back to its default,
        /// instead of staying as it is. A stopped queue stays stopped, and a table on its node.
        pub fn complete(mut self) -> Self {
            self.traits.are_complete = true;
            self
        }

        /// Sets a note for people.
        pub fn comment(mut self, comment: impl Into<String>) -> Self {
            self.comment = Some(comment.into());
            self
        }
    };
}

impl Traits {
    pub(crate) fn check(&self, engine: &Engine) -> Result<()> {
        if let Some(node) = &self.node {
            nodes::cluster_for(engine, node)?;
        }
        let Some(schema) = &self.schema else { return Ok(()) };
        if let Some(kind) =
            self.payload.filter(|kind| !matches!(kind, BodyKind::Json | BodyKind::Object))
        {
            return Err(Error::invalid(format!("a JSON Schema cannot describe {kind} bodies")));
        }
        name::check_text("schema", schema)?;
        engine.transforms.compile_to_store(JSON_SCHEMA, schema, Purpose::Storing).map(drop)
    }

    pub(crate) fn to_settings(&self) -> TableSettings {
        TableSettings {
            multi_consumer: self.multi_consumer.unwrap_or(false),
            payload: self.payload.or(self.schema.as_ref().map(|_| BodyKind::Json)),
            schema: self.schema.clone(),
            sort_order: self.sort_order.unwrap_or_default(),
            group_by_transaction: self.group_by_transaction.unwrap_or(false),
            node: self.node.clone(),
            ..TableSettings::default()
        }
    }

    /// Names the first trait that was asked for and that the table does not have.
    pub(crate) fn conflict(&self, table: &TableSettings) -> Option<&'static str> {
        let own = self.to_settings();
        let is_multi = table.multi_consumer;
        let is_grouped = table.group_by_transaction;
        [
            (
                "single or multi-consumer",
                self.multi_consumer.is_some(),
                own.multi_consumer != is_multi,
            ),
            ("payload type", self.payload.is_some(), own.payload != table.payload),
            ("schema", self.schema.is_some(), own.schema != table.schema),
            ("sort order", self.sort_order.is_some(), own.sort_order != table.sort_order),
            (
                "grouping",
                self.group_by_transaction.is_some(),
                own.group_by_transaction != is_grouped,
            ),
        ]
        .into_iter()
        .find(|(_, is_named, differs)| *differs && (*is_named || self.are_complete))
        .map(|(what, ..)| what)
    }
}

/// Describes a queue table: storage and fixed traits that several queues share.
#[derive(Clone, Debug)]
#[must_use]
pub struct TableSpec {
    pub(crate) name: String,
    pub(crate) traits: Traits,
    pub(crate) comment: Option<String>,
}

impl TableSpec {
    /// A table for single-consumer queues with any payload.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), traits: Traits::default(), comment: None }
    }

    trait_methods!();
}

/// Describes a queue. A name alone converts into it.
///
/// Multi-consumer, payload, schema, sort order and grouping belong to the queue's table and cannot
/// change later. The rest can.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QueueSpec {
    pub(crate) name: String,
    pub(crate) table: Option<String>,
    pub(crate) traits: Traits,
    pub(crate) is_exception: bool,
    /// Whether the settings that it does not name go back to their defaults.
    pub(crate) resets: bool,
    pub(crate) stopped: bool,
    pub(crate) exception_queue: Option<String>,
    max_retries: Option<u32>,
    retry_delay: Option<RetryDelay>,
    retention: Option<Retention>,
    dedup_window: Option<Duration>,
    buffered_limit: Option<u32>,
    limits: NamedLimits,
    comment: Option<String>,
}

impl QueueSpec {
    /// A started, single-consumer queue for any payload, in a table of its own.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// An exception queue, for the messages and queues of this table that name it.
    pub fn exception(name: impl Into<String>, table: impl Into<String>) -> Self {
        Self { is_exception: true, ..Self::new(name).table(table) }
    }

    /// Puts the queue in this queue table, which is created if need be.
    pub fn table(mut self, table: impl Into<String>) -> Self {
        self.table = Some(table.into());
        self
    }

    trait_methods!();

    /// How often a message is delivered again before it is dead: 5 by default.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.max_retries = Some(retries);
        self
    }

    /// How long a failed message waits: a `Duration`, or a backoff.
    pub fn retry_delay(mut self, delay: impl Into<RetryDelay>) -> Self {
        self.retry_delay = Some(delay.into());
        self
    }

    /// How long consumed messages are kept, for browsing and replay. By default they are not.
    pub fn retention(mut self, retention: impl Into<Retention>) -> Self {
        self.retention = Some(retention.into());
        self
    }

    /// How long a deduplication key is remembered: one day by default.
    pub fn dedup_window(mut self, window: Duration) -> Self {
        self.dedup_window = Some(window);
        self
    }

    /// How many unread buffered messages one sender may have: 10,000 by default.
    pub fn buffered_limit(mut self, messages: u32) -> Self {
        self.buffered_limit = Some(messages);
        self
    }

    limit_methods!();

    /// Where dead messages go, instead of the table's default exception queue. It is created, in
    /// the same table, if need be.
    pub fn exception_queue(mut self, name: impl Into<String>) -> Self {
        self.exception_queue = Some(name.into());
        self
    }

    /// Creates the queue stopped in both directions. A queue that exists already is not stopped.
    pub fn stopped(mut self) -> Self {
        self.stopped = true;
        self
    }

    /// The settings of a new queue before this spec is applied to them.
    pub(crate) fn defaults(&self, table: &str) -> Result<QueueSettings> {
        Ok(QueueSettings {
            is_exception: self.is_exception,
            enqueue_enabled: !self.stopped && !self.is_exception,
            dequeue_enabled: !self.stopped,
            max_retries: if self.is_exception { 0 } else { 5 },
            retry_delays: if self.is_exception {
                vec![0]
            } else {
                RetryDelay::default().to_stored()?
            },
            has_own_retry_delays: false,
            retention: Some(0),
            dedup_window: 86_400_000_000,
            exception_queue: (!self.is_exception).then(|| name::default_exception_queue(table)),
            buffered_limit: 10_000,
            limits: DeliveryLimits::default(),
            comment: None,
            unknown: Unknown::default(),
        })
    }

    pub(crate) fn apply(&self, mut settings: QueueSettings) -> Result<QueueSettings> {
        let concerns_live_messages = self.max_retries.is_some()
            || self.retry_delay.is_some()
            || self.dedup_window.is_some()
            || self.buffered_limit.is_some()
            || self.exception_queue.is_some();
        if settings.is_exception && concerns_live_messages {
            let text = format!(
                "{:?} is an exception queue: only its retention, delivery limits and comment can be set",
                self.name
            );
            return Err(Error::invalid(text).with_ora(24074));
        }
        if let Some(retries) = self.max_retries {
            if i32::try_from(retries).is_err() {
                return Err(Error::invalid(format!("max_retries can be at most {}", i32::MAX))
                    .with_ora(24007));
            }
            settings.max_retries = retries;
        }
        if let Some(delay) = &self.retry_delay {
            settings.retry_delays = delay.to_stored()?;
            settings.has_own_retry_delays = true;
        }
        match self.retention {
            Some(Retention::For(span)) => {
                settings.retention =
                    Some(to_micros("retention", span).map_err(|e| e.with_ora(24014))?);
            }
            Some(Retention::Forever) => settings.retention = None,
            None => {}
        }
        if let Some(window) = self.dedup_window {
            settings.dedup_window = to_micros("deduplication window", window)?;
        }
        self.comment.iter().try_for_each(|comment| name::check_text("comment", comment))?;
        settings.buffered_limit = self.buffered_limit.unwrap_or(settings.buffered_limit);
        settings.limits = self.limits.apply(settings.limits)?;
        settings.exception_queue = self.exception_queue.clone().or(settings.exception_queue);
        settings.comment = self.comment.clone().or(settings.comment);
        Ok(settings)
    }
}

impl From<String> for QueueSpec {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl From<&str> for QueueSpec {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}
