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
    /// The copies that have failed and will be tried again. They are among the ready, waiting and
    /// in flight. Snapshots do not keep this either.
    pub retrying: u64,
    /// Those of them that each consumer has, if any.
    pub retrying_by_consumer: BTreeMap<String, u64>,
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
            let present = counts.pending() + counts.processed + counts.dead;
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
        let queue = self.tidied_queue(name).await?;
        let misses = self.engine.store.statistics().misses(&[queue.record.id]).await?;
        let routing = RoutingStats::of(&queue.record, &misses);
        let counted = self.count_with_retries(vec![queue.record.clone()]).await?.pop();
        Ok(QueueStats { routing, ..counted.map(|(_, stats)| stats).unwrap_or_default() })
    }

    /// As [`count`](Self::count), with the copies that are being retried.
    pub(crate) async fn count_with_retries(
        &self,
        queues: Vec<QueueRecord>,
    ) -> Result<Vec<(QueueRecord, QueueStats)>> {
        let mut counted = self.count(queues).await?;
        let busy = counted.iter().filter(|(queue, QueueStats { total, .. })| {
            !queue.settings.is_exception && total.pending() > 0
        });
        let busy = Vec::from_iter(busy.map(|(queue, _)| queue.clone()));
        if busy.is_empty() {
            return Ok(counted);
        }
        let mut by_id: HashMap<_, _> = counted.iter_mut().map(|pair| (pair.0.id, pair)).collect();
        for (id, consumer, count) in self.engine.store.statistics().retrying(&busy).await? {
            let Some((queue, stats)) = by_id.get_mut(&id) else { continue };
            stats.retrying += count;
            stats
                .retrying_by_consumer
                .extend(queue.consumer_name(&consumer).map(|name| (name, count)));
        }
        Ok(counted)
    }
}
