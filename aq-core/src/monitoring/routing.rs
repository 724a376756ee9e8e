//! What routing has turned away: publications that nobody wanted, and rules that failed.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;
use std::time::SystemTime;

use aq_model::time::to_system_time;
use aq_model::{Result, name};
use aq_store::{MissKind, MissRecord, QueueId, QueueRecord};

use crate::admin::Admin;

/// What the routing of a multi-consumer queue has turned away since the queue was created.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RoutingStats {
    /// The whole queue.
    pub total: RoutingCounts,
    /// Each subscriber whose counts are not all zero. A message that nobody wanted counts for the
    /// subscribers whose rule was unknown for it, and not for those whose rule was false.
    pub subscribers: BTreeMap<String, RoutingCounts>,
}

/// The [`RoutingStats`] of a queue or of one subscriber.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RoutingCounts {
    /// Messages that no subscriber wanted, and whose send succeeded all the same.
    pub unrouted_dropped: u64,
    /// Sends that failed because no subscriber wanted a message. Each try counts, and a batch counts once.
    pub unrouted_refused: u64,
    /// How often a run-time error, such as `'1,500' > 100`, has left a rule unknown.
    pub rule_errors: u64,
    /// How often a rule was unknown for want of a value that the message has in another place, such as
    /// `region = 'EU'` for the body `{"region": "EU"}`.
    pub rule_mismatches: u64,
    /// The latest message that was dropped or refused.
    pub last_unrouted: Option<Example>,
    /// The latest run-time error.
    pub last_rule_error: Option<Example>,
    /// The latest of the `rule_mismatches`.
    pub last_rule_mismatch: Option<Example>,
}

/// The latest case of something that is counted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// When it happened, on the database's clock.
    pub at: SystemTime,
    /// Why, in at most 500 characters. It may quote the message, so it is `None` after three days,
    /// and on PostgreSQL for a role that may not dequeue from the whole queue.
    pub cause: Option<String>,
}

impl RoutingStats {
    /// A subscriber's counts, by its name as [`QueueStats::consumers`](crate::QueueStats) has it.
    pub fn of_subscriber(&self, name: &str) -> &RoutingCounts {
        static NONE: LazyLock<RoutingCounts> = LazyLock::new(RoutingCounts::default);
        self.subscribers.get(name).unwrap_or(&NONE)
    }

    pub(crate) fn of(queue: &QueueRecord, records: &[MissRecord]) -> Self {
        let names = queue.subscribers.iter().map(|subscriber| &subscriber.name);
        let names: HashMap<_, _> = names.map(|name| (name::fold(name), name)).collect();
        let mut stats = Self::default();
        for record in records {
            match names.get(&record.latest.consumer) {
                Some(&name) => stats.subscribers.entry(name.clone()).or_default().add(record),
                None if record.latest.consumer.is_empty() => stats.total.add(record),
                None => {}
            }
        }
        stats
    }
}

impl RoutingCounts {
    fn add(&mut self, record: &MissRecord) {
        let (count, last) = match record.latest.kind {
            MissKind::Dropped => (&mut self.unrouted_dropped, &mut self.last_unrouted),
            MissKind::Refused => (&mut self.unrouted_refused, &mut self.last_unrouted),
            MissKind::RuleError => (&mut self.rule_errors, &mut self.last_rule_error),
            MissKind::RuleMismatch => (&mut self.rule_mismatches, &mut self.last_rule_mismatch),
        };
        *count += record.count;
        let (at, cause) = (to_system_time(record.at), &record.latest.cause);
        if last.as_ref().is_none_or(|known| known.at <= at) {
            *last = Some(Example { at, cause: (!cause.is_empty()).then(|| cause.clone()) });
        }
    }
}

impl Admin {
    pub(crate) async fn misses(
        &self,
        queues: &[QueueRecord],
    ) -> Result<HashMap<QueueId, Vec<MissRecord>>> {
        let mut by_queue = HashMap::<QueueId, Vec<MissRecord>>::new();
        let ids = Vec::from_iter(queues.iter().map(|queue| queue.id));
        for record in self.engine.store.statistics().misses(&ids).await? {
            by_queue.entry(record.queue).or_default().push(record);
        }
        Ok(by_queue)
    }
}
