//! Statistics. A deep queue is counted in stretches of message numbers, and a stretch's counts are
//! stored until a trigger sees one of its copies change, or a delay or a retention in it ends.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use aq_model::time::to_duration;
use aq_model::{Result, State};
use aq_store::{Counts, Micros, QueueId, QueueRecord, Stats};
use serde::{Deserialize, Serialize};
use sqlx::{Connection, SqliteConnection, query, query_as, query_scalar};

use crate::clock::Clock;
use crate::connections::{Connections, Durability};
use crate::error::{OrAq, damaged};
use crate::maintain::SHORT_WAIT;
use crate::to_json;

/// How many copies a stretch has, give or take the rest of its last message.
const SIZE: u32 = 1000;
const SMALLEST_STORED: u64 = 50;
const SHORTEST_STORED: Micros = 5_000_000;
/// A reader counts this many copies of a queue afresh before it stores their counts.
const READ_BUDGET: u64 = 200;
/// One step with the write lock counts about this many copies, of at most so many queues.
const WRITE_BUDGET: u64 = 16_000;
const QUEUES_IN_A_STEP: usize = 16;
const MAX_STEPS: usize = 1000;
/// Lets other processes get at the write lock, which is not fair.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Single,
    Multi,
    Exception,
}

/// A queue, and the numbers to start at and to stop before.
type Range = (QueueId, Kind, i64, i64);

/// So many of a consumer's copies, or under `None` so many messages, are in one state. Then come
/// the age of the oldest and the sum of all ages.
#[derive(Serialize, Deserialize)]
struct Count(Option<String>, State, u64, Micros, f64);

#[derive(Serialize)]
struct Stretch {
    queue: QueueId,
    low: i64,
    high: i64,
    counted_at: Micros,
    valid_until: Micros,
    counts: Vec<Count>,
}

/// All queues as one transaction sees them.
struct Survey {
    now: Micros,
    standing: Vec<Stretch>,
    new: Vec<Stretch>,
    /// The queues at which the counting stopped, because they went over the budget.
    untold: BTreeSet<QueueId>,
}

pub(crate) async fn count(
    connections: &Connections,
    queues: &[QueueRecord],
) -> Result<Vec<Counts>> {
    let queues: Vec<_> = queues.iter().collect();
    let (mut counts, untold) = read(connections, &queues, READ_BUDGET).await?;
    let mut deep: Vec<_> = queues.into_iter().filter(|queue| untold.contains(&queue.id)).collect();
    deep.sort_by_key(|queue| queue.id);
    if !deep.is_empty() {
        // Without the write lock the counts are only slower to come.
        store(connections, &deep).await.ok();
        counts.retain(|(queue, ..)| !untold.contains(queue));
        counts.extend(read(connections, &deep, u64::MAX).await?.0);
    }
    Ok(counts)
}

async fn read(
    connections: &Connections,
    queues: &[&QueueRecord],
    budget: u64,
) -> Result<(Vec<Counts>, BTreeSet<QueueId>)> {
    let mut reader = connections.reader().await?;
    let mut tx = reader.begin().await.or_aq()?;
    let Survey { now, standing, new, untold } =
        survey(&mut tx, queues, budget, &connections.clock).await?;
    let totals =
        query_as(sql!("counts/totals")).bind(ids(queues)?).fetch_all(&mut *tx).await.or_aq()?;
    tx.commit().await.or_aq()?;

    let mut all = BTreeMap::<(QueueId, Option<String>), Stats>::new();
    for (queue, consumer, enqueued, dequeued) in totals {
        let stats = all.entry((queue, consumer)).or_default();
        (stats.enqueued, stats.dequeued) = (enqueued, dequeued);
    }
    for stretch in standing.into_iter().chain(new) {
        for count in &stretch.counts {
            count.add_to(
                all.entry((stretch.queue, count.0.clone())).or_default(),
                now - stretch.counted_at,
            );
        }
    }
    Ok((
        all.into_iter().map(|((queue, consumer), stats)| (queue, consumer, stats)).collect(),
        untold,
    ))
}

/// The queues are in the order of their numbers.
async fn store(connections: &Connections, queues: &[&QueueRecord]) -> Result<()> {
    for queues in queues.chunks(QUEUES_IN_A_STEP) {
        let mut from = (QueueId(0), 0);
        for _ in 0..MAX_STEPS {
            let mut write =
                connections.write_within(Durability::Unsynced, SHORT_WAIT, SHORT_WAIT).await?;
            let next = store_some(&mut write, queues, from, &connections.clock).await?;
            write.finish().await?;
            let Some(next) = next else { break };
            from = next;
            tokio::time::sleep(PAUSE).await;
        }
    }
    Ok(())
}

/// Takes one step from a queue and a number on, and gives those at which the next is to start.
async fn store_some(
    tx: &mut SqliteConnection,
    queues: &[&QueueRecord],
    from: (QueueId, i64),
    clock: &Clock,
) -> Result<Option<(QueueId, i64)>> {
    let end: i64 = query_scalar(sql!("counts/end")).fetch_one(&mut *tx).await.or_aq()?;
    let now = clock.now().await?;
    let mut gaps = gaps(queues, &standing(tx, queues, now).await?, end);
    gaps.retain_mut(|(queue, _, low, high)| {
        *low = from.max((*queue, *low)).1;
        (*queue, *high) > from
    });
    gaps.reverse();
    let (mut new, mut spent) = (Vec::new(), 0);
    while let Some(gap) = gaps.pop_if(|_| spent < WRITE_BUDGET) {
        let mut first = [gap];
        gaps.extend(cut(tx, &mut first).await?);
        let stretch = count_ranges(tx, &first, now).await?.pop();
        // Counting holds the lock whether or not anything comes of it.
        spent += stretch.as_ref().map_or(0, Stretch::copies).max(SMALLEST_STORED);
        new.extend(stretch.filter(Stretch::is_worth_storing));
    }
    let store = query(sql!("counts/store")).bind(ids(queues)?).bind(now);
    store.bind(to_json(&new)?).execute(tx).await.or_aq()?;
    Ok(gaps.last().map(|&(queue, _, low, _)| (queue, low)))
}

/// Shortens each range to one stretch, and gives what is cut off.
async fn cut(tx: &mut SqliteConnection, ranges: &mut [Range]) -> Result<Vec<Range>> {
    let mut rest = Vec::new();
    let cuts = query_as(sql!("counts/cut")).bind(to_json(&ranges)?).bind(SIZE);
    for (index, cut) in cuts.fetch_all(tx).await.or_aq()? {
        if let Some((queue, kind, _, high)) = ranges.get_mut::<usize>(position(index)) {
            rest.push((*queue, *kind, cut, std::mem::replace(high, cut)));
        }
    }
    Ok(rest)
}

/// Counts what the stored stretches leave out, a stretch of each gap at a time. It leaves off a
/// queue whose new stretches that are worth storing have more copies than the budget.
async fn survey(
    tx: &mut SqliteConnection,
    queues: &[&QueueRecord],
    budget: u64,
    clock: &Clock,
) -> Result<Survey> {
    let end: i64 = query_scalar(sql!("counts/end")).fetch_one(&mut *tx).await.or_aq()?;
    let now = clock.now().await?;
    let standing = standing(tx, queues, now).await?;
    let mut gaps = gaps(queues, &standing, end);
    let mut survey = Survey { now, standing, new: Vec::new(), untold: BTreeSet::new() };
    let mut spent = HashMap::<QueueId, u64>::new();
    while !gaps.is_empty() {
        let mut rest = cut(tx, &mut gaps).await?;
        for stretch in count_ranges(tx, &gaps, now).await? {
            if stretch.is_worth_storing() {
                let spent = spent.entry(stretch.queue).or_default();
                *spent += stretch.copies();
                survey.untold.extend((*spent > budget).then_some(stretch.queue));
            }
            survey.new.push(stretch);
        }
        rest.retain(|(queue, ..)| !survey.untold.contains(queue));
        gaps = rest;
    }
    Ok(survey)
}

async fn standing(
    tx: &mut SqliteConnection,
    queues: &[&QueueRecord],
    now: Micros,
) -> Result<Vec<Stretch>> {
    let read = |(queue, low, high, counted_at, valid_until, counts): (_, _, _, _, _, String)| {
        let counts = serde_json::from_str(&counts).map_err(damaged)?;
        Ok(Stretch { queue, low, high, counted_at, valid_until, counts })
    };
    let stored = query_as(sql!("counts/standing")).bind(ids(queues)?).bind(now);
    stored.fetch_all(tx).await.or_aq()?.into_iter().map(read).collect()
}

/// The stretches are in order of queue and number.
fn gaps(queues: &[&QueueRecord], standing: &[Stretch], end: i64) -> Vec<Range> {
    let mut gaps = Vec::new();
    for queue in queues {
        let kind = match (queue.settings.is_exception, queue.table.settings.multi_consumer) {
            (true, _) => Kind::Exception,
            (false, true) => Kind::Multi,
            (false, false) => Kind::Single,
        };
        let own = standing[standing.partition_point(|stretch| stretch.queue < queue.id)..].iter();
        let own = own.take_while(|stretch| stretch.queue == queue.id);
        let mut low = 0;
        for (next, after) in own.map(|stretch| (stretch.low, stretch.high)).chain([(end, end)]) {
            gaps.extend((low < next).then_some((queue.id, kind, low, next)));
            low = after;
        }
    }
    gaps
}

async fn count_ranges(
    tx: &mut SqliteConnection,
    ranges: &[Range],
    now: Micros,
) -> Result<Vec<Stretch>> {
    type Row = (i64, Option<String>, String, u64, Micros, f64, Option<Micros>);
    let mut stretches = BTreeMap::new();
    let rows = query_as::<_, Row>(sql!("counts/count")).bind(to_json(&ranges)?).bind(now);
    for (index, consumer, state, number, oldest, ages, changes_at) in
        rows.fetch_all(tx).await.or_aq()?
    {
        let Some(&(queue, kind, low, high)) = ranges.get(position(index)) else { continue };
        let stretch = stretches.entry(index).or_insert_with(|| Stretch {
            queue,
            low,
            high,
            counted_at: now,
            valid_until: Micros::MAX,
            counts: Vec::new(),
        });
        let state = state.parse()?;
        // A sole copy stands for its message, and so does each dead letter.
        if kind != Kind::Multi || state == State::Dead {
            stretch.counts.push(Count(None, state, number, oldest, ages));
        }
        stretch.counts.push(Count(consumer, state, number, oldest, ages));
        stretch.valid_until = stretch.valid_until.min(changes_at.unwrap_or(Micros::MAX));
    }
    Ok(stretches.into_values().collect())
}

impl Stretch {
    fn copies(&self) -> u64 {
        self.counts.iter().filter(|count| count.0.is_some()).map(|count| count.2).sum()
    }

    /// One with a leased copy never is, and the triggers rely on that.
    fn is_worth_storing(&self) -> bool {
        self.copies() >= SMALLEST_STORED && self.valid_until - self.counted_at > SHORTEST_STORED
    }
}

impl Count {
    /// It was counted `since` ago.
    fn add_to(&self, stats: &mut Stats, since: Micros) {
        let &Self(_, state, number, oldest, ages) = self;
        match state {
            State::Ready => {
                let wait = (ages + since as f64 * number as f64) / 1e6;
                let wait = Duration::try_from_secs_f64(wait).unwrap_or_default();
                stats.ready += number;
                stats.total_wait = stats.total_wait.saturating_add(wait);
                stats.oldest_ready_age =
                    stats.oldest_ready_age.max(Some(to_duration(oldest + since)));
            }
            State::Waiting => stats.waiting += number,
            State::InFlight => stats.in_flight += number,
            State::Processed => stats.processed += number,
            _ => stats.dead += number,
        }
    }
}

fn ids(queues: &[&QueueRecord]) -> Result<String> {
    to_json(&queues.iter().map(|queue| queue.id).collect::<Vec<_>>())
}

fn position(index: i64) -> usize {
    index.try_into().unwrap_or(usize::MAX)
}
