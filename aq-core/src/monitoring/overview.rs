use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use aq_model::time::{to_duration, to_system_time};
use aq_model::{Result, name};
use aq_store::{Counts, Micros, QueueId, QueueRecord, Stats};

use super::stats::QueueStats;
use crate::admin::{Admin, sorted_by_name};
use crate::catalog::info::QueueInfo;
use crate::catalog::nodes::UnreachableQueue;

/// Rates over less time than this jump about.
const SHORTEST_BASIS: Micros = 30_000_000;
/// Rates over more time than this, and than a few intervals, are not recent.
const LONGEST_BASIS: Micros = 900_000_000;

/// Every queue at one time, from [`Admin::overview`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Overview {
    /// When the counting began, on the database's clock.
    pub at: SystemTime,
    /// The snapshot that the rates count from. There is none unless a runner has run lately.
    pub rates_since: Option<SystemTime>,
    /// All queues that could be counted, exception queues included, by name.
    pub queues: Vec<QueueOverview>,
    /// The others, whose node of a cluster is down, by name.
    pub unreachable: Vec<UnreachableQueue>,
}

/// One queue of an [`Overview`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueueOverview {
    /// Its definition.
    pub info: QueueInfo,
    /// Its counts, as [`Admin::stats`] gives them.
    pub stats: QueueStats,
    /// Its recent rates.
    pub rates: Option<Rates>,
    /// The recent rates of each consumer in `stats`; empty if there are no rates.
    pub consumer_rates: BTreeMap<String, Rates>,
    /// How many [live consumers](Admin::live_consumers) it has, counting each instance.
    pub live_consumers: u64,
}

/// How fast a queue or a consumer moves, on average between two times.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// Messages enqueued in a second.
    pub enqueued: f64,
    /// Copies consumed in a second.
    pub dequeued: f64,
}

impl Rates {
    pub(super) fn between(start: &Stats, end: &Stats, span: Duration) -> Self {
        let rate =
            |count: u64| if span.is_zero() { 0.0 } else { count as f64 / span.as_secs_f64() };
        Self {
            enqueued: rate(growth(start.enqueued, end.enqueued)),
            dequeued: rate(growth(start.dequeued, end.dequeued)),
        }
    }
}

/// A counter that fell has started again, as for a subscriber that was removed and added.
pub(super) fn growth(start: u64, end: u64) -> u64 {
    end.checked_sub(start).unwrap_or(end)
}

/// Counts by queue and folded consumer name, which is empty for the whole queue.
pub(super) type Sheet = HashMap<(QueueId, String), Stats>;

/// The name of a line that says that its queue was out of reach. No consumer can have it. The queue's
/// own line then only repeats the snapshot before, and its consumers have none.
pub(super) const UNCOUNTED: &str = "?";

/// Whether the sheet's lines for this queue were counted at its time.
pub(super) fn has_counted(sheet: &Sheet, queue: QueueId) -> bool {
    !sheet.contains_key(&(queue, UNCOUNTED.to_owned()))
}

/// What a sheet has for a queue or a consumer, which is all zeros if it has no line.
pub(super) fn line(sheet: &Sheet, queue: QueueId, consumer: &str) -> Stats {
    sheet.get(&(queue, name::fold(consumer))).cloned().unwrap_or_default()
}

/// The rates of a queue and of each of its consumers, given an earlier sheet and its age.
pub(super) fn rates_since(
    basis: Option<(&Sheet, Duration)>,
    queue: QueueId,
    now: &QueueStats,
) -> (Option<Rates>, BTreeMap<String, Rates>) {
    let basis = basis.filter(|(sheet, _)| has_counted(sheet, queue));
    let Some((sheet, span)) = basis else { return Default::default() };
    let rates = |consumer: &str, end| Rates::between(&line(sheet, queue, consumer), end, span);
    let each = now.consumers.iter().map(|(name, end)| (name.clone(), rates(name, end)));
    (Some(rates("", &now.total)), each.collect())
}

impl Admin {
    /// Every queue's definition, counts and recent rates. It is much cheaper than
    /// [`stats`](Self::stats) for each, and as exact. On PostgreSQL it has the queues on which the
    /// role has some privilege.
    pub async fn overview(&self) -> Result<Overview> {
        let (mut catalog, store) = (self.read(None).await?, &self.engine.store);
        let unreachable = self.down_nodes().await?.take_from(&mut catalog.queues);
        let now = store.now().await?;
        let longest =
            LONGEST_BASIS.max(super::snapshots::SnapshotSettings::stored(&catalog)?.interval * 3);
        let mut times = store.snapshot_times().await?;
        times.retain(|at| (now - longest..now).contains(at));
        let since = times.iter().rfind(|at| now - **at >= SHORTEST_BASIS).or(times.first());
        let basis = match since {
            Some(&at) => Some((self.sheet_at(at, None).await?, to_duration(now - at))),
            None => None,
        };
        let basis = basis.as_ref().map(|(sheet, span)| (sheet, *span));
        let mut live = HashMap::<String, u64>::new();
        for entry in store.clients().live(None).await?.into_iter().flat_map(|c| c.roster.consumers)
        {
            *live.entry(entry.queue).or_default() += u64::from(entry.instances);
        }

        let mut misses = self.misses(&catalog.queues).await?;
        let queues =
            self.count_with_retries(catalog.queues).await?.into_iter().map(|(queue, mut stats)| {
                if let Some(records) = misses.remove(&queue.id) {
                    stats.routing = super::routing::RoutingStats::of(&queue, &records);
                }
                let (rates, consumer_rates) = rates_since(basis, queue.id, &stats);
                QueueOverview {
                    rates,
                    consumer_rates,
                    live_consumers: live.get(&name::fold(&queue.name)).copied().unwrap_or(0),
                    info: QueueInfo::of(queue),
                    stats,
                }
            });
        Ok(Overview {
            at: to_system_time(now),
            rates_since: since.copied().map(to_system_time),
            queues: queues.collect(),
            unreachable,
        })
    }

    /// The queues with their counts, by name.
    pub(crate) async fn count(
        &self,
        queues: Vec<QueueRecord>,
    ) -> Result<Vec<(QueueRecord, QueueStats)>> {
        let mut by_queue = HashMap::<QueueId, Vec<Counts>>::new();
        for counts in self.engine.store.statistics().counts(&queues).await? {
            by_queue.entry(counts.0).or_default().push(counts);
        }
        let counted = sorted_by_name(queues, |queue| &queue.name).into_iter().map(|queue| {
            let stats = QueueStats::of(&queue, by_queue.remove(&queue.id).unwrap_or_default());
            (queue, stats)
        });
        Ok(counted.collect())
    }

    pub(super) async fn sheet_at(&self, at: Micros, queue: Option<QueueId>) -> Result<Sheet> {
        let samples = self.engine.store.require_history()?.samples(&[at], queue).await?.into_iter();
        Ok(samples.map(|sample| ((sample.queue, sample.consumer), sample.stats)).collect())
    }
}
