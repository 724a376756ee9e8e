//! Reading through a queue page by page, without holding anything.

use std::time::Duration;

use aq_expr::{Rule, Subject};
use aq_model::ext::{self, Facts, from_stored, headers_mut};
use aq_model::time::to_system_time;
use aq_model::{AttemptError, Error, Limits, Received, Result, State};
use aq_store::{CopyKey, ErrorRecord, Scan, StoredCopy, SubscriberSettings, TurnedDown, Tx, View};

use super::base::lend;
use super::filter::Matcher;
use super::queues::{QueueState, Reloads};
use super::sieve::Sifting;
use super::{Engine, routing};

const FIRST_PAGE: u32 = 8;
const LONGEST_PAGE: u32 = 512;
/// A page ends with the message that brings it to this size.
pub(crate) const PAGE_BYTES: u64 = 4 << 20;

/// A stored copy, decoded.
pub(crate) struct Seen {
    pub(crate) key: CopyKey,
    pub(crate) received: Received,
    /// The state in the queue where it is now, also for a dead letter.
    pub(crate) state: State,
    /// Why some of the message could not be read.
    pub(crate) damage: Option<Error>,
    /// Whether a claim would pass over it, unless it is out of turn or for its group's holder.
    pub(crate) is_blocked: bool,
    /// Whether its subscriber was removed while it was dead.
    pub(crate) is_unsubscribed: bool,
    /// Its subscriber's settings, with the queue's limits and version.
    unchecked: Option<Box<(String, Limits, i64)>>,
}

impl Seen {
    pub(crate) fn new(queue: &QueueState, copy: StoredCopy) -> Self {
        let (replayed_at, key) = (copy.replayed_at(), copy.position.key);
        let is_dead = copy.dead_letter.is_some() && copy.state != State::Processed;
        let due_at = match copy.state {
            State::Processed => copy.enqueued_at.saturating_add(copy.message.delay),
            _ => copy.due_at,
        };
        let failed =
            |it: ErrorRecord| AttemptError::new(it.attempt, to_system_time(it.at), it.error);
        let facts = Facts {
            id: copy.message.id,
            queue: queue.name().to_owned(),
            consumer: queue.consumer_name(&key.consumer),
            state: if is_dead { State::Dead } else { copy.state },
            attempts: copy.attempts,
            enqueued_at: to_system_time(copy.enqueued_at),
            due_at: to_system_time(due_at),
            enqueued_by: copy.enqueued_by,
            dequeued_at: copy
                .dequeued_at
                .filter(|_| copy.state == State::Processed)
                .map(to_system_time),
            dequeued_by: copy.dequeued_by,
            replayed_at,
            postponements: copy.postponements,
            last_error: copy.last_error,
            errors: copy.errors.into_iter().map(failed).collect(),
            dead_letter: copy.dead_letter,
            origin: None,
        };
        let (mut message, damage) = from_stored(copy.message);
        let facts = Facts { origin: headers_mut(&mut message).origin.take(), ..facts };
        let received = ext::received(message, facts);
        Self {
            key,
            received,
            state: copy.state,
            damage,
            is_blocked: copy.is_blocked,
            is_unsubscribed: copy.is_unsubscribed,
            unchecked: copy
                .unchecked
                .map(|settings| Box::new((settings, queue.limits.clone(), queue.record.version))),
        }
    }

    /// Judges a copy that SQL stored without being able to evaluate its subscriber's rule.
    pub(crate) fn is_wanted(&self) -> Result<bool> {
        let rule = self.unchecked_rule()?;
        Ok(rule.is_none_or(|(rule, _)| rule.matches(&Subject::received(&self.received))))
    }

    /// Judges it likewise, and gives what to count with its discarding if it is not wanted. It fails
    /// for a damaged copy, which must not be discarded on the evidence of a part.
    pub(crate) fn turned_down(&self) -> Result<Option<TurnedDown>> {
        self.damage.clone().map_or(Ok(()), Err)?;
        let version = self.unchecked.as_ref().map_or(0, |unchecked| unchecked.2);
        let judge =
            |(rule, copies)| routing::judge_copy(&self.key, &self.received, &rule, copies, version);
        Ok(self.unchecked_rule()?.and_then(judge))
    }

    fn unchecked_rule(&self) -> Result<Option<(Rule, Option<u32>)>> {
        #[derive(serde::Deserialize)]
        struct Unchecked {
            /// How many copies the message was given, if all of them are unchecked.
            unchecked_copies: Option<u32>,
            #[serde(flatten)]
            settings: SubscriberSettings,
        }
        let Some((json, limits, _)) = self.unchecked.as_deref() else { return Ok(None) };
        let Unchecked { unchecked_copies, settings } = serde_json::from_str(json)
            .map_err(|error| Error::payload(format!("the stored rule is damaged: {error}")))?;
        Ok(settings.compile_rule(limits)?.map(|rule| (rule, unchecked_copies)))
    }

    /// The key with the count of attempts by which a store knows that the copy is still as seen.
    pub(crate) fn proof(&self) -> (CopyKey, u32) {
        (self.key.clone(), self.received.attempts())
    }
}

/// A place in a scan. Pages start short, and grow.
#[derive(Clone, Debug)]
pub(crate) struct Pager {
    scan: Scan,
    matcher: Matcher,
    finished: bool,
    /// Whether to give copies that their subscriber's rule turns out not to want.
    with_unwanted: bool,
    sifting: Option<Sifting>,
    pub(crate) retry_in: Option<Duration>,
}

impl Pager {
    /// Bodies are read if `bodies` says so or the matcher needs them.
    pub(crate) fn new(
        view: View,
        consumer: Option<String>,
        matcher: Matcher,
        bodies: bool,
    ) -> Self {
        let scan = Scan {
            id: matcher.id,
            correlation: matcher.exact_correlation(),
            max_bytes: PAGE_BYTES,
            bodies: bodies || matcher.reads_body(),
            ..Scan::first(view, consumer, FIRST_PAGE)
        };
        Self { scan, matcher, finished: false, with_unwanted: false, sifting: None, retry_in: None }
    }

    pub(crate) fn with_unwanted(self) -> Self {
        Self { with_unwanted: true, ..self }
    }

    /// The candidates for a claim. It passes over what earlier ones have turned down.
    pub(super) fn for_taking(queue: &QueueState, consumer: &str, matcher: Matcher) -> Self {
        let sifting = Some(queue.sieves.start(consumer, &matcher));
        let pager = Self::new(View::Due, Some(consumer.to_owned()), matcher, false);
        Self { sifting, ..pager.with_unwanted() }
    }

    /// As [`next_page`](Self::next_page), for a scan that outlasts changes to the definition.
    pub(crate) async fn next_current_page(
        &mut self,
        engine: &Engine,
        current: &mut Reloads,
    ) -> Result<Option<Vec<Seen>>> {
        loop {
            match self.next_page(engine, None, &current.queue).await {
                Err(error) => current.after(error, &engine.queues, None).await?,
                page => {
                    current.made_progress();
                    return page;
                }
            }
        }
    }

    /// The next matches, which may be none; `None` at the end. A call that fails or is dropped
    /// keeps the place.
    pub(crate) async fn next_page(
        &mut self,
        engine: &Engine,
        mut tx: Tx<'_>,
        queue: &QueueState,
    ) -> Result<Option<Vec<Seen>>> {
        if self.finished {
            return Ok(None);
        }
        engine.check_open()?;
        let found = engine.store.messages().scan(lend(&mut tx), &queue.record, &self.scan).await?;
        self.retry_in = found.retry_in;
        self.finished = !found.is_cut && found.copies.len() < self.scan.limit as usize;
        self.scan.after = found.copies.last().map(|copy| copy.position.clone());
        let count = found.copies.len().try_into().unwrap_or(LONGEST_PAGE);
        self.scan.limit = (count * 2).clamp(1, LONGEST_PAGE);
        let (mut page, mut verdicts) = (Vec::new(), Vec::with_capacity(found.copies.len()));
        for copy in found.copies {
            let position = copy.position.clone();
            let seen = Seen::new(queue, copy);
            let is_match = match seen.is_wanted() {
                Ok(false) if !self.with_unwanted => false,
                _ => self.matcher.matches(&seen.received),
            };
            verdicts.push((position, is_match));
            page.extend(is_match.then_some(seen));
        }
        if let Some(sifting) = &mut self.sifting {
            self.scan.fresh_from = sifting.advance(found.horizon, &verdicts);
        }
        Ok(Some(page))
    }
}
