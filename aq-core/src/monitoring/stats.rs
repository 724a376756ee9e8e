//! The counts of one queue.

use std::collections::{BTreeMap, HashMap};

use aq_model::{Result, name};
use aq_store::{Counts, QueueRecord, Stats};

use super::routing::RoutingStats;
use crate::admin::Admin;

/// Counts for a queue and its consumers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// The whole queue. A message counts once in each state that one of its copies is in, and as
    /// processed only when none is pending.
    pub total: Stats,
    /// Each subscriber, and each other recipient that has messages in the queue.
    pub consumers: BTreeMap<String, Stats>,
    /// The publications that nobody wanted, and the rules that failed. Snapshots do not keep these,
    /// so a [history](crate::Admin::history) has none.
    pub routing: RoutingStats,
}

impl QueueStats {
    /// Names the consumers as their subscribers do, and leaves out former ones.
    pub(crate) fn of(queue: &QueueRecord, counts: impl IntoIterator<Item = Counts>) -> Self {
        let names = queue.subscribers.iter().map(|subscriber| &subscriber.name);
        let by_key: HashMap<_, _> = names.clone().map(|name| (name::fold(name), name)).collect();
        let idle = names.map(|name| (name.clone(), Stats::default()));
        let mut stats = Self { consumers: idle.collect(), ..Self::default() };
        for (_, consumer, counts) in counts {
            let Some(key) = consumer else {
                stats.total = counts;
                continue;
            };
            let present =
                counts.ready + counts.waiting + counts.in_flight + counts.processed + counts.dead;
            if let Some(&name) = by_key.get(&key) {
                stats.consumers.insert(name.clone(), counts);
            } else if present > 0 && !key.is_empty() {
                stats.consumers.insert(key, counts);
            }
        }
        stats
    }

    /// The whole queue under the empty name, and then its consumers.
    pub(super) fn lines(&self) -> impl Iterator<Item = (&str, &Stats)> {
        let consumers = self.consumers.iter().map(|(name, stats)| (name.as_str(), stats));
        [("", &self.total)].into_iter().chain(consumers)
    }
}

impl Admin {
    /// Counts a queue's messages by state, in all and for each consumer.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().ensure_queue("jobs").await?;
    /// # let jobs = aq.queue("jobs");
    /// # jobs.enqueue("sweep").await?;
    /// assert_eq!(aq.admin().stats("jobs").await?.total.ready, 1);
    /// # Ok(()) }
    /// ```
    pub async fn stats(&self, name: &str) -> Result<QueueStats> {
        let queue = self.engine.queues.load(None, name).await?;
        self.engine.time_manager.tidy(&queue).await?;
        let counts =
            self.engine.store.statistics().counts(std::slice::from_ref(&queue.record)).await?;
        let misses = self.engine.store.statistics().misses(&[queue.record.id]).await?;
        let routing = RoutingStats::of(&queue.record, &misses);
        Ok(QueueStats { routing, ..QueueStats::of(&queue.record, counts) })
    }
}
