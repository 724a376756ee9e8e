//! Announces ready messages. It keeps the set of those that it has announced and that are still
//! queued, since a highest number would miss a message whose transaction commits late.

use std::collections::{BTreeSet, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use aq_model::ext::clear_body;
use aq_model::{MessageId, Result, State};
use aq_store::{CopyKey, Found, Position, Scan, StoredCopy, View};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::session::Session;
use crate::engine::Engine;
use crate::engine::queues::{QueueState, Reloads};
use crate::engine::scan::{PAGE_BYTES, Seen};
use crate::notify::notification::{Event, News, Notification};
use crate::notify::registration::Terms;
use crate::wait::Wait;

const PAGE: u32 = 500;

/// A copy's consumer with the time of any replay and the count of any postponements, its attempts and
/// its number. So a replay, a retry, a snooze or a reschedule is news again.
pub(super) type Mark = (String, u32, i64);

/// Stored as runs of numbers, which keeps a long backlog short.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Mark, i64)>", into = "Vec<(Mark, i64)>")]
pub(super) struct Announced(BTreeSet<Mark>);

impl From<Announced> for Vec<(Mark, i64)> {
    fn from(announced: Announced) -> Self {
        let mut runs = Self::new();
        for mark in announced.0 {
            match runs.last_mut() {
                Some((first, last))
                    if (&first.0, first.1, *last + 1) == (&mark.0, mark.1, mark.2) =>
                {
                    *last += 1
                }
                _ => runs.push((mark.clone(), mark.2)),
            }
        }
        runs
    }
}

impl From<Vec<(Mark, i64)>> for Announced {
    fn from(runs: Vec<(Mark, i64)>) -> Self {
        let marks = |((consumer, attempts, first), last): (Mark, i64)| {
            (first..=last).map(move |seq| (consumer.clone(), attempts, seq))
        };
        Self(runs.into_iter().flat_map(marks).collect())
    }
}

fn mark(copy: &StoredCopy) -> Mark {
    let CopyKey { consumer, seq, .. } = &copy.position.key;
    // To the millisecond, so that the copies of one replay make up runs.
    let replay = copy.replayed_at().map(|at| format!("{consumer}@{}", at / 1000));
    let reader = replay.unwrap_or_else(|| consumer.clone());
    match copy.postponements {
        0 => (reader, copy.attempts, *seq),
        count => (format!("{reader}+{count}"), copy.attempts, *seq),
    }
}

fn is_last_page(found: &Found) -> bool {
    !found.is_cut && found.copies.len() < PAGE as usize
}

/// Reads the due and the leased copies, without their bodies.
async fn page(
    engine: &Engine,
    current: &mut Reloads,
    terms: &Terms,
    after: Option<Position>,
) -> Result<Found> {
    let consumer = Some(current.queue.consumer_key(terms.consumer.as_deref())?);
    let scan = Scan { after, max_bytes: PAGE_BYTES, ..Scan::first(View::Queued, consumer, PAGE) };
    while current.queue.record.id == terms.queue_id {
        match engine.store.messages().scan(None, &current.queue.record, &scan).await {
            Err(error) => current.after(error, &engine.queues, None).await?,
            found => {
                current.made_progress();
                return found;
            }
        }
    }
    Err(aq_store::stale())
}

pub(super) async fn already_queued(
    engine: &Engine,
    queue: Arc<QueueState>,
    terms: &Terms,
) -> Result<Announced> {
    let (mut current, mut marks, mut after) = (Reloads::of(queue), BTreeSet::new(), None);
    loop {
        let found = page(engine, &mut current, terms, after).await?;
        marks.extend(found.copies.iter().map(mark));
        if is_last_page(&found) {
            return Ok(Announced(marks));
        }
        after = found.copies.last().map(|last| last.position.clone());
    }
}

/// What one pass over the queue came to.
#[derive(Default)]
struct Pass {
    last: Option<Position>,
    retry_in: Option<Duration>,
    reading_time: Duration,
    has_failed: bool,
}

impl Session<'_> {
    /// A wake-up leads to a look past the last copy seen. Whatever lands before that is found by
    /// passes over the whole queue, which get a tenth of the time at most.
    pub(super) async fn announce_ready(&mut self, queue: Arc<QueueState>) -> Result<()> {
        let (engine, mut current) = (&self.watch.engine, Reloads::of(queue));
        let (mut tail, mut whole_at) = (None, Instant::now());
        while !self.ending.is_cancelled() {
            let alarm = engine.signals.alarm(self.watch.terms.queue_id);
            let after = tail.take().filter(|_| Instant::now() < whole_at);
            let is_whole = after.is_none();
            let pass = self.pass(&mut current, after).await?;
            self.save().await?;
            tail = pass.last;
            if is_whole {
                whole_at = Instant::now() + pass.reading_time * 10;
            }
            let owed =
                (pass.has_failed || !is_whole).then(|| whole_at.duration_since(Instant::now()));
            let retry_in = pass.retry_in.into_iter().chain(owed).min();
            let rest = engine.waiters.sleep(vec![alarm], retry_in, Wait::Forever.deadline());
            self.ending.run_until_cancelled(rest).await.transpose()?;
        }
        Ok(())
    }

    async fn pass(&mut self, current: &mut Reloads, after: Option<Position>) -> Result<Pass> {
        let (is_whole, mut present) = (after.is_none(), BTreeSet::new());
        let deaths = if is_whole { Some(self.deaths(&current.queue).await?) } else { None };
        let (mut pass, mut news) = (Pass { last: after, ..Pass::default() }, Vec::new());
        loop {
            let started = Instant::now();
            let found =
                page(&self.watch.engine, current, &self.watch.terms, pass.last.clone()).await?;
            pass.reading_time += started.elapsed();
            pass.retry_in = found.retry_in;
            let is_last = is_last_page(&found);
            for copy in found.copies {
                if self.ending.is_cancelled() {
                    return Ok(pass);
                }
                pass.last = Some(copy.position.clone());
                present.insert(mark(&copy));
                // One that has died and been redriven since the last pass has its old mark again.
                if deaths.as_ref().is_some_and(|(dead, _)| dead.contains(&copy.message.id)) {
                    let old = mark(&copy);
                    let had_failed = self.memory.rounds.forget(|mark| *mark == old);
                    if self.memory.announced.0.remove(&old) || had_failed {
                        self.memory.rounds.advance();
                    }
                }
                news.extend(self.news_of(&current.queue, copy));
                if news.len() >= self.digests.max_size() {
                    self.announce(take(&mut news), &mut pass).await?;
                }
            }
            // A page is cut when its headers are large, and no more of those are to be held.
            if (is_last || found.is_cut) && !news.is_empty() && !self.ending.is_cancelled() {
                self.announce(take(&mut news), &mut pass).await?;
            }
            if is_last {
                break;
            }
        }
        let had_failed = is_whole && self.memory.rounds.forget(|mark| !present.contains(mark));
        if had_failed || is_whole && !self.memory.announced.0.is_subset(&present) {
            self.memory.announced.0.retain(|mark| present.contains(mark));
            self.memory.rounds.advance();
            self.note_change();
        }
        if let Some((_, cursor)) = deaths {
            self.memory.cursor = Some(cursor);
        }
        Ok(pass)
    }

    /// The messages that have died since the last whole pass, and the end of the failure log.
    async fn deaths(&mut self, queue: &QueueState) -> Result<(HashSet<MessageId>, String)> {
        let consumer = queue.consumer_key(self.watch.terms.consumer.as_deref())?;
        let (mut dead, mut cursor) = (HashSet::new(), self.memory.cursor.clone());
        let log = self.watch.engine.store.statistics();
        loop {
            let read = log.failures(&queue.record, cursor.as_deref()).await?;
            if read.failures.is_empty() {
                return Ok((dead, read.cursor));
            }
            let own = read.failures.iter().filter(|failure| failure.consumer == consumer);
            dead.extend(own.filter(|failure| failure.dead.is_some()).map(|failure| failure.id));
            cursor = Some(read.cursor);
            self.note_change();
        }
    }

    /// Gives `None` if the copy is not to be announced.
    fn news_of(&mut self, queue: &QueueState, copy: StoredCopy) -> Option<(Mark, Notification)> {
        let mark = mark(&copy);
        let can_be_taken = copy.state == State::Ready && queue.record.settings.dequeue_enabled;
        if !can_be_taken || self.memory.announced.0.contains(&mark) {
            return None;
        }
        let mut seen = Seen::new(queue, copy);
        if matches!(seen.is_wanted(), Ok(false)) {
            self.memory.announced.0.insert(mark);
            return None;
        }
        clear_body(&mut seen.received);
        let (news, round) = (News::Message(Box::new(seen.received)), self.memory.rounds.of(&mark));
        Some((mark, Notification { occasion: round, ..self.notification(Event::Ready, news) }))
    }

    /// What fails is left to the next pass, so that it holds up no other.
    async fn announce(&mut self, news: Vec<(Mark, Notification)>, pass: &mut Pass) -> Result<()> {
        let (marks, each): (Vec<_>, Vec<_>) =
            news.into_iter().map(|(mark, one)| ((mark, one.occasion), one)).unzip();
        let is_sent = self.send(Notification::digest(each), None).await;
        for (mark, round) in marks {
            self.memory.rounds.note_try(&mark, round, is_sent);
            self.memory.announced.0.extend(is_sent.then_some(mark));
        }
        pass.has_failed |= !is_sent;
        self.go_on(is_sent).await
    }
}
