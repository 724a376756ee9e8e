//! Taking snapshots, and thinning out the old ones.

use std::collections::HashSet;
use std::time::Duration;

use aq_model::time::{to_duration, to_micros};
use aq_model::{Error, Result, name};
use aq_store::{ALL_QUEUES, Catalog, Micros, PutSnapshot, QueueId, Sample, Stats, Unknown};
use serde::{Deserialize, Serialize};

use super::overview::{Sheet, UNCOUNTED, growth, has_counted, line};
use crate::admin::Admin;

const CATEGORY: &str = "monitoring";
const NAME: &str = "snapshots";

/// This many are kept for each doubling of age, and twice as many before the first.
const DENSITY: Micros = 30;

/// How often runners take a snapshot of all counts, and for how long they keep it: by default every
/// minute, for seven days.
///
/// The latest 60 are all kept, and 30 more for each doubling of age: about 280 in a week.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotSettings {
    pub(super) interval: Micros,
    retention: Micros,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    settings: SnapshotSettings,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Default for SnapshotSettings {
    fn default() -> Self {
        Self { interval: 60_000_000, retention: 7 * 86_400_000_000 }
    }
}

impl SnapshotSettings {
    /// The interval must be at least 100 ms, and the retention at least the interval.
    pub fn new(interval: Duration, retention: Duration) -> Result<Self> {
        if interval < Duration::from_millis(100) || retention < interval {
            return Err(Error::invalid(format!(
                "snapshots cannot be taken every {interval:?} and kept for {retention:?}; the \
                 interval must be at least 100 ms, and the retention at least the interval"
            )));
        }
        let (interval, retention) =
            (to_micros("interval", interval)?, to_micros("retention", retention)?);
        Ok(Self { interval, retention })
    }

    /// The time from one snapshot to the next.
    pub fn interval(&self) -> Duration {
        to_duration(self.interval)
    }

    /// How long a snapshot is kept at most.
    pub fn retention(&self) -> Duration {
        to_duration(self.retention)
    }

    pub(super) fn stored(catalog: &Catalog) -> Result<Self> {
        let Some(stored) = catalog.find_definition(CATEGORY, NAME) else {
            return Ok(Self::default());
        };
        let stored: Self = stored.parse()?;
        Self::new(stored.interval(), stored.retention())
    }

    /// Each age has slots of a width, and a slot keeps its first snapshot. Wider slots are made of
    /// whole narrower ones, so nothing goes that a later thinning would keep.
    fn outdated(&self, times: &[Micros], now: Micros) -> Vec<Micros> {
        let mut filled = HashSet::new();
        let is_outdated = |at: &Micros| {
            let doublings = ((now - at) / self.interval / DENSITY).max(1).ilog2();
            let slot = (doublings, (at / self.interval) >> doublings);
            now - at > self.retention || (doublings > 0 && !filled.insert(slot))
        };
        times.iter().copied().filter(is_outdated).collect()
    }
}

impl Admin {
    /// How runners take snapshots of this database.
    pub async fn snapshot_settings(&self) -> Result<SnapshotSettings> {
        SnapshotSettings::stored(&self.read(Some(&[NAME.to_owned()])).await?)
    }

    /// Changes that, for all runners.
    pub async fn set_snapshot_settings(&self, settings: SnapshotSettings) -> Result<()> {
        self.edit(Some(&[NAME.to_owned()]), |catalog| {
            let old = catalog.find_definition(CATEGORY, NAME).and_then(|old| old.parse().ok());
            let record = Record { settings, ..old.unwrap_or_default() };
            Ok(Vec::from_iter(catalog.defining(CATEGORY, NAME, &record)?))
        })
        .await
    }

    /// Takes a snapshot now, as a runner does at each interval: before and after a load test, say.
    pub async fn take_snapshot(&self) -> Result<()> {
        self.engine.check_can_write()?;
        // A refusal means that another was taken meanwhile, but perhaps counted before this call.
        while !self.snapshot_after(&self.engine.store.snapshot_times().await?).await? {}
        Ok(())
    }

    /// Takes a snapshot if one is due, and otherwise gives the time until then.
    pub(crate) async fn snapshot_if_due(&self) -> Result<Duration> {
        let (settings, store) = (self.snapshot_settings().await?, &self.engine.store);
        let (times, now) = (store.snapshot_times().await?, store.now().await?);
        let left = times.last().map_or(0, |last| last + settings.interval - now);
        if left <= 0 {
            self.snapshot_after(&times).await?;
        }
        Ok(to_duration(left))
    }

    /// Gives false if another runner has taken one since `times` was read.
    async fn snapshot_after(&self, times: &[Micros]) -> Result<bool> {
        let (catalog, store) = (self.read(None).await?, &self.engine.store);
        let previous = times.last().copied().unwrap_or(0);
        let at = store.now().await?.max(previous + 1);
        let outdated = SnapshotSettings::stored(&catalog)?.outdated(times, at);
        let earlier = self.sheet_at(previous, None).await?;

        // Its counters add up what each queue gained, so that dropping one does not turn them back.
        let Stats { enqueued, dequeued, .. } = line(&earlier, ALL_QUEUES, "");
        let mut all = Stats::default();
        (all.enqueued, all.dequeued) = (enqueued, dequeued);
        let mut samples = Vec::new();
        let down = self.down_nodes().await?;
        let (reachable, unreachable): (Vec<_>, _) =
            catalog.queues.into_iter().partition(|queue| down.cause_for(queue).is_none());
        // Their messages are still there, so the sum of all queues must not dip.
        for queue in unreachable {
            if !queue.settings.is_exception {
                let last = line(&earlier, queue.id, "");
                add(&mut all, &last, &last);
            }
            samples.extend(uncounted(&earlier, queue.id, at));
        }
        for (queue, stats) in self.count(reachable).await? {
            if !queue.settings.is_exception {
                // What a queue gained while it was not counted may be all that it ever had.
                let is_comparable = has_counted(&earlier, queue.id);
                let last = is_comparable.then(|| line(&earlier, queue.id, ""));
                add(&mut all, &stats.total, last.as_ref().unwrap_or(&stats.total));
            }
            let lines = stats.lines().filter(|(_, stats)| **stats != Stats::default());
            samples.extend(lines.map(|(consumer, stats)| Sample {
                at,
                queue: queue.id,
                consumer: name::fold(consumer),
                stats: stats.clone(),
            }));
        }
        samples.push(Sample { at, queue: ALL_QUEUES, consumer: String::new(), stats: all });
        store
            .require_history()?
            .put_snapshot(&PutSnapshot { at, previous, samples, outdated })
            .await
    }
}

/// The lines for a queue that is out of reach: its last totals, and the line that says so.
fn uncounted(earlier: &Sheet, queue: QueueId, at: Micros) -> [Sample; 2] {
    let sample = |consumer: &str, stats| Sample { at, queue, consumer: consumer.to_owned(), stats };
    [sample("", line(earlier, queue, "")), sample(UNCOUNTED, Stats::default())]
}

fn add(all: &mut Stats, queue: &Stats, earlier: &Stats) {
    all.ready += queue.ready;
    all.waiting += queue.waiting;
    all.in_flight += queue.in_flight;
    all.processed += queue.processed;
    all.dead += queue.dead;
    all.oldest_ready_age = all.oldest_ready_age.max(queue.oldest_ready_age);
    all.total_wait = all.total_wait.saturating_add(queue.total_wait);
    all.enqueued += growth(earlier.enqueued, queue.enqueued);
    all.dequeued += growth(earlier.dequeued, queue.dequeued);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_weeks_of_snapshots_leave_a_few_hundred_that_cover_the_last_week() {
        let (settings, mut times) = (SnapshotSettings::default(), Vec::new());
        let mut now = 1_700_000_000_000_000;
        for _ in 0..14 * 1440 {
            now += settings.interval + 7_000;
            let outdated = settings.outdated(&times, now);
            times.retain(|at| !outdated.contains(at));
            times.push(now);
            assert!(times.len() <= 300, "{}", times.len());
        }
        let oldest = now - times[0];
        assert!(oldest <= settings.retention && oldest > settings.retention * 95 / 100);
        for pair in times.windows(2) {
            let widest = ((now - pair[0]) / (DENSITY / 2)).max(settings.interval + 7_000);
            assert!(pair[1] - pair[0] <= widest, "a gap at the age {}", now - pair[0]);
        }
    }
}
