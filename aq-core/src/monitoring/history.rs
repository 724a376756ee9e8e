use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use aq_model::time::{saturating_micros, to_duration, to_system_time};
use aq_model::{Error, Result, name};
use aq_store::{ALL_QUEUES, Micros, QueueId, QueueRecord, Stats};

use super::overview::{Rates, Sheet, growth, has_counted, line, rates_since};
use super::stats::QueueStats;
use crate::admin::{Admin, sorted_by_name};
use crate::catalog::nodes::DownNodes;

/// What one snapshot says of a queue, from [`Admin::history`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Point {
    /// When it was taken.
    pub at: SystemTime,
    /// The counts then.
    pub stats: QueueStats,
    /// The rates since the point before, or for the first point since the snapshot before.
    pub rates: Option<Rates>,
    /// The same for each consumer in `stats`.
    pub consumer_rates: BTreeMap<String, Rates>,
}

/// What went through the queues between two times, from [`Admin::report`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The time of the snapshot that it starts from.
    pub from: SystemTime,
    /// The time of the counts that it ends with.
    pub to: SystemTime,
    /// Each queue, followed by its consumers, by name.
    pub lines: Vec<ReportLine>,
    /// The queues that have no lines, because their node of a cluster was down at either time.
    pub unreachable: Vec<String>,
}

/// A queue or a consumer in a [`Report`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ReportLine {
    /// The queue.
    pub queue: String,
    /// The consumer; `None` for the whole queue.
    pub consumer: Option<String>,
    /// Messages enqueued between the two times.
    pub enqueued: u64,
    /// Copies consumed between the two times.
    pub dequeued: u64,
    /// The same, for each second.
    pub rates: Rates,
    /// The counts at the start.
    pub start: Stats,
    /// The counts at the end.
    pub end: Stats,
}

impl Admin {
    /// A queue's counts over the last `span`, oldest first, in at most `most` points that are as
    /// evenly spaced as the snapshots allow. Only a [`Runner`](crate::Runner) takes snapshots. A queue
    /// has no points for the time in which its node of a cluster was down.
    ///
    /// With `None` it is all queues together, less the exception queues, whose messages are the
    /// others' `dead`. On PostgreSQL only an administrator gets points for that.
    pub async fn history<'a>(
        &self,
        queue: impl Into<Option<&'a str>>,
        span: Duration,
        most: usize,
    ) -> Result<Vec<Point>> {
        self.engine.check_open()?;
        let queue = match queue.into() {
            Some(name) => self.read_queue(name).await?,
            None => QueueRecord { id: ALL_QUEUES, ..QueueRecord::default() },
        };
        let store = &self.engine.store;
        let start = store.now().await?.saturating_sub(saturating_micros(span));
        let all = store.snapshot_times().await?;
        let mut times = spread(&all[all.partition_point(|at| *at < start)..], most);
        let Some(&first) = times.first() else { return Ok(Vec::new()) };
        times.splice(..0, all.iter().copied().rfind(|at| *at < first));

        let mut sheets = HashMap::<Micros, Sheet>::new();
        for sample in store.require_history()?.samples(&times, Some(queue.id)).await? {
            let sheet = sheets.entry(sample.at).or_default();
            sheet.insert((sample.queue, sample.consumer), sample.stats);
        }
        // A snapshot that was thinned out meanwhile would pass for an empty queue.
        let left = store.snapshot_times().await?;
        times.retain(|at| left.binary_search(at).is_ok());
        let (mut points, mut before) = (Vec::new(), None::<(Micros, Sheet)>);
        for at in times {
            let sheet = match sheets.remove(&at) {
                None if queue.id == ALL_QUEUES => continue,
                sheet => sheet.unwrap_or_default(),
            };
            if !has_counted(&sheet, queue.id) {
                continue;
            }
            let stats = stats_in(&sheet, &queue, sheet.keys().map(|(_, key)| key.as_str()));
            if at >= first {
                let basis = before.as_ref().map(|(then, sheet)| (sheet, to_duration(at - then)));
                let (rates, consumer_rates) = rates_since(basis, queue.id, &stats);
                points.push(Point { at: to_system_time(at), stats, rates, consumer_rates });
            }
            before = Some((at, sheet));
        }
        Ok(points)
    }

    /// The rates of one queue or of all, and of their consumers, between two times.
    ///
    /// It starts from the last snapshot at or before `from`, or else the first there is, and ends
    /// with the first at or after `to`, or else with the counts as they are now. It fails with
    /// [`NotFound`](crate::ErrorKind::NotFound) if no snapshot is early enough.
    pub async fn report<'a>(
        &self,
        queue: impl Into<Option<&'a str>>,
        from: impl Into<Option<SystemTime>>,
        to: impl Into<Option<SystemTime>>,
    ) -> Result<Report> {
        let (queue, from, to) = (queue.into(), from.into(), to.into());
        if from.zip(to).is_some_and(|(from, to)| from >= to) {
            return Err(Error::invalid("a report must start before it ends"));
        }
        let mut queues = match queue {
            Some(name) => vec![self.read_queue(name).await?],
            None => self.read(None).await?.queues,
        };
        let only = queue.and(queues.first()).map(|queue| queue.id);
        let times = self.engine.store.snapshot_times().await?;
        let start = times.iter().rfind(|at| Some(to_system_time(**at)) <= from).or(times.first());
        let Some(&start) = start.filter(|at| to.is_none_or(|to| to_system_time(**at) < to)) else {
            return Err(Error::not_found(
                "there is no snapshot from that time or before; a runner, such as `aqctl serve`, \
                 takes them",
            ));
        };
        let end = to.and_then(|to| times.iter().find(|at| to_system_time(**at) >= to));
        let sheet = self.sheet_at(start, only).await?;
        let (last, down) = match end {
            Some(&end) => (self.sheet_at(end, only).await?, DownNodes::default()),
            None => (Sheet::new(), self.down_nodes().await?),
        };
        let is_unreachable = |queue: &mut QueueRecord| {
            let is_counted = has_counted(&sheet, queue.id) && has_counted(&last, queue.id);
            !is_counted || down.cause_for(queue).is_some()
        };
        let unreachable = queues.extract_if(.., is_unreachable).map(|queue| queue.name).collect();
        let unreachable = sorted_by_name::<String>(unreachable, |name| name);
        let (end, counted) = match end {
            Some(&end) => (end, counted_in(&last, queues)),
            None => (self.engine.store.now().await?, self.count(queues).await?),
        };

        let mut lines = Vec::new();
        for (queue, stats) in counted {
            lines.extend(stats.lines().map(|(consumer, last)| {
                let first = line(&sheet, queue.id, consumer);
                ReportLine {
                    queue: queue.name.clone(),
                    consumer: (!consumer.is_empty()).then(|| consumer.to_owned()),
                    enqueued: growth(first.enqueued, last.enqueued),
                    dequeued: growth(first.dequeued, last.dequeued),
                    rates: Rates::between(&first, last, to_duration(end - start)),
                    start: first,
                    end: last.clone(),
                }
            }));
        }
        Ok(Report { from: to_system_time(start), to: to_system_time(end), lines, unreachable })
    }
}

fn counted_in(sheet: &Sheet, queues: Vec<QueueRecord>) -> Vec<(QueueRecord, QueueStats)> {
    let keys: BTreeSet<_> = sheet.keys().map(|(queue, key)| (*queue, key.as_str())).collect();
    let counted = sorted_by_name(queues, |queue| &queue.name).into_iter().map(|queue| {
        let own = keys.range((queue.id, "")..(QueueId(queue.id.0 + 1), "")).map(|(_, key)| *key);
        let stats = stats_in(sheet, &queue, own);
        (queue, stats)
    });
    counted.collect()
}

fn stats_in<'a>(
    sheet: &Sheet,
    queue: &QueueRecord,
    keys: impl Iterator<Item = &'a str>,
) -> QueueStats {
    let counts = |key: &str| {
        (queue.id, (!key.is_empty()).then(|| name::fold(key)), line(sheet, queue.id, key))
    };
    QueueStats::of(queue, keys.map(counts))
}

/// The last of the times in each of `most` equal parts of their span.
fn spread(times: &[Micros], most: usize) -> Vec<Micros> {
    let (Some(&first), Some(&last)) = (times.first(), times.last()) else { return Vec::new() };
    if times.len() <= most {
        return times.to_vec();
    }
    let part = |at: Micros| i128::from(at - first) * most as i128 / i128::from(last - first + 1);
    let parts = times.chunk_by(|a, b| part(*a) == part(*b));
    parts.filter_map(|part| part.last().copied()).take(most).collect()
}
