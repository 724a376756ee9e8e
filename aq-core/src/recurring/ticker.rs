//! The background work that sends the ticks which are due.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aq_model::time::{to_duration, to_micros};
use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{DefinitionRecord, Micros, NewMessage, PutCheckpoint, RECURRING, Tick, Via};
use tokio::time::{Instant, timeout};

use super::CatchUp;
use super::record::{Progress, Record};
use super::timetable::{SECOND, Timetable};
use crate::engine::base::storable;
use crate::engine::queues::{QueueState, Reloads};
use crate::engine::send::{SendOptions, check_accepts_messages};
use crate::engine::{Engine, is_worth_retrying};

/// A tick that is later than this was missed, although this client was up: its machine may have slept.
const LONGEST_LAG: Micros = 60 * SECOND;

/// A tick this shortly before a client's start may be one that another client is about to send.
/// It is longer than a running client takes to learn of a new definition.
const HAND_OVER: Micros = 2 * SECOND;

/// So that one definition which catches up does not keep the others waiting.
const TICKS_IN_A_ROUND: usize = 50;

/// The first round waits a moment, so a short-lived client sends nothing unless it asks for messages.
pub(crate) fn start_ticker(engine: &Arc<Engine>) {
    if engine.store.recurring().is_none() {
        return;
    }
    let (weak, mut requests) = (Arc::downgrade(engine), engine.time_manager.requests_for_ticks());
    let (mut pause, period) = (engine.config.tick(), engine.config.tick());
    let mut ticker = Ticker::new();
    engine.spawn_background(async move {
        loop {
            let mut waiting = Vec::new();
            timeout(pause, requests.recv_many(&mut waiting, usize::MAX)).await.ok();
            let Some(engine) = weak.upgrade() else { return };
            pause = match ticker.round(&engine).await {
                Ok(next) => next.map_or(period, |next| next.min(period)),
                Err(error) if error.kind() == ErrorKind::Closed => return,
                Err(error) => {
                    tracing::warn!(%error, "could not look for recurring messages that are due");
                    engine.config.tick()
                }
            };
        }
    });
}

pub(crate) struct Ticker {
    started: Instant,
    /// That moment by the store's clock, once this has been read.
    up_since: Option<Micros>,
    revision: Option<i64>,
    entries: HashMap<String, Entry>,
}

struct Entry {
    stored: DefinitionRecord,
    record: Record,
    timetable: Timetable,
    /// No tick is due before this, since progress only goes forward.
    due_at: Micros,
    /// The version of the queue under which the definition is known to be this one.
    checked_at: Option<i64>,
    /// What was logged last, so that a lasting failure is logged once.
    complaint: Option<String>,
}

/// When a definition needs another look.
enum Again {
    At(Micros),
    /// It is held, refused or outdated, and is tried in every round that comes anyway.
    Whenever,
}

impl Ticker {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), up_since: None, revision: None, entries: HashMap::new() }
    }

    /// Sends what is due, and gives the time until the next tick.
    pub(crate) async fn round(&mut self, engine: &Arc<Engine>) -> Result<Option<Duration>> {
        engine.check_open()?;
        self.follow_the_catalog(engine).await?;
        if self.entries.is_empty() {
            return Ok(None);
        }
        let (now, read_at) = (engine.store.now().await?, Instant::now());
        let up_since =
            *self.up_since.get_or_insert(now - to_micros("uptime", self.started.elapsed())?);
        let mut soonest = None;
        for entry in self.entries.values_mut() {
            let again = match entry.due_at <= now {
                true => entry.send_due(engine, up_since).await,
                false => Ok(Again::At(entry.due_at)),
            };
            let wake_at = match again {
                Ok(Again::At(due_at)) => {
                    (entry.due_at, entry.complaint) = (due_at, None);
                    due_at
                }
                Ok(Again::Whenever) => continue,
                Err(error) if error.kind() == ErrorKind::Closed => return Err(error),
                Err(error) => {
                    entry.complain(&error);
                    if !is_worth_retrying(&error) {
                        continue;
                    }
                    now + SECOND
                }
            };
            soonest = Some(wake_at.min(soonest.unwrap_or(Micros::MAX)));
        }
        Ok(soonest.map(|at| to_duration(at - now).saturating_sub(read_at.elapsed())))
    }

    /// How many ticks the definitions have in a span, counted up to `most`.
    #[cfg(feature = "testing")]
    pub(crate) fn ticks_between(&self, from: Micros, to: Micros, most: usize) -> usize {
        let of = |entry: &Entry| {
            let next =
                |time: &Micros| entry.timetable.first_after(*time).filter(|tick| *tick <= to);
            std::iter::successors(next(&from), next).take(most).count()
        };
        self.entries.values().map(of).sum()
    }

    async fn follow_the_catalog(&mut self, engine: &Engine) -> Result<()> {
        let sendable = engine.store.require_recurring()?.sendable(self.revision).await?;
        let Some((revision, definitions)) = sendable else { return Ok(()) };
        let mut old = std::mem::take(&mut self.entries);
        for stored in definitions {
            let name = stored.name.clone();
            match old
                .remove(&name)
                .filter(|old| old.stored == stored)
                .map_or_else(|| Entry::new(stored), Ok)
            {
                Ok(entry) => drop(self.entries.insert(name, entry)),
                Err(error) => {
                    tracing::warn!(%error, name, "a recurring message is left to other clients")
                }
            }
        }
        self.revision = Some(revision);
        Ok(())
    }
}

impl Entry {
    fn new(stored: DefinitionRecord) -> Result<Self> {
        let record: Record = stored.parse()?;
        let timetable = record.timetable()?;
        Ok(Self { stored, record, timetable, due_at: 0, checked_at: None, complaint: None })
    }

    fn complain(&mut self, error: &Error) {
        let text = Some(error.to_string());
        if std::mem::replace(&mut self.complaint, text.clone()) != text {
            tracing::warn!(%error, name = self.stored.name, "a recurring message is due and was not sent");
        }
    }

    async fn send_due(&mut self, engine: &Arc<Engine>, up_since: Micros) -> Result<Again> {
        let mut current = engine.queues.cached(None, &self.record.queue).await?;
        for _ in 0..TICKS_IN_A_ROUND {
            match self.step(engine, &mut current, up_since).await {
                Ok(Some(again)) => return Ok(again),
                Ok(None) => current.made_progress(),
                Err(error) => current.after(error, &engine.queues, None).await?,
            }
        }
        Ok(Again::At(0))
    }

    /// Deals with one tick, and gives `None` if there may be another.
    async fn step(
        &mut self,
        engine: &Arc<Engine>,
        current: &mut Reloads,
        up_since: Micros,
    ) -> Result<Option<Again>> {
        let (store, queue) = (&engine.store, current.queue.clone());
        if queue.record.id.0.to_string() != self.stored.kind {
            // The cache may have an earlier queue of this name.
            current.queue = engine.queues.load(None, queue.name()).await?;
            return Ok((current.queue.record.id == queue.record.id).then_some(Again::Whenever));
        } else if !self.is_current(engine, &queue).await? {
            return Ok(Some(Again::Whenever));
        }
        let name = self.record.checkpoint();
        let checkpoint = store.require_checkpoints()?.checkpoint(&queue.record, &name).await?;
        let (old, now): (Progress, _) = (checkpoint.parse()?, checkpoint.now);
        let first = self.timetable.first_after(self.record.done_until(&old)).unwrap_or(Micros::MAX);
        if first > now {
            return Ok(Some(Again::At(first)));
        } else if self.record.is_held || store.is_copy().await? {
            return Ok(Some(Again::Whenever));
        }

        let (tick, is_sent) = self.choose(first, old.error.is_some(), now, up_since);
        let (mut new, mut message) =
            (Progress { tick: Some(tick), error: None, ..old.clone() }, None);
        if is_sent {
            match self.route(engine, &queue, tick).await {
                Ok(routed) => (new.last_sent, message) = (Some(tick), Some(routed)),
                Err(error) => match current.after(error, &engine.queues, None).await {
                    Ok(()) => return Ok(None),
                    // Another program may have what this one lacks.
                    Err(error)
                        if is_worth_retrying(&error) || error.kind() == ErrorKind::Unsupported =>
                    {
                        return Err(error);
                    }
                    Err(error) => {
                        self.complain(&error);
                        new = Progress { error: Some(storable(error)), ..old.clone() };
                    }
                },
            }
        }
        if new != old {
            let progress = PutCheckpoint::new(&name, checkpoint.version, &new)?;
            let put = Tick { name: name::fold(&self.stored.name), progress, message };
            if !store.require_recurring()?.put_tick(&queue.record, &put).await? {
                return Ok(None);
            }
            engine.signals.wake(queue.record.id);
        }
        Ok(match new.error {
            Some(_) => Some(Again::Whenever),
            None => self.timetable.first_after(tick).filter(|next| *next > now).map(Again::At),
        })
    }

    /// Whether the catalog has this definition. A later change renews the queue, so the store tells.
    async fn is_current(&mut self, engine: &Engine, queue: &QueueState) -> Result<bool> {
        if self.checked_at != Some(queue.record.version) {
            let key = name::fold(&self.stored.name);
            let catalog = engine.store.catalog().read(Via::Pool, Some(&[key])).await?;
            if catalog.find_definition(RECURRING, &self.stored.name) != Some(&self.stored) {
                return Ok(false);
            }
            self.checked_at = Some(queue.record.version);
        }
        Ok(true)
    }

    /// The tick to deal with, given the first that is due, and whether it gets a message. A client
    /// that is merely slow sends each.
    fn choose(
        &self,
        first: Micros,
        was_refused: bool,
        now: Micros,
        up_since: Micros,
    ) -> (Micros, bool) {
        let is_missed = |tick| tick < (up_since - HAND_OVER).max(now - LONGEST_LAG);
        if self.record.catch_up == CatchUp::All || !(was_refused || is_missed(first)) {
            return (first, true);
        }
        let latest = self.timetable.last_up_to(now).map_or(first, |latest| latest.max(first));
        (latest, self.record.catch_up == CatchUp::One || !is_missed(latest))
    }

    async fn route(&self, engine: &Engine, queue: &QueueState, tick: Micros) -> Result<NewMessage> {
        check_accepts_messages(queue)?;
        let message = self.record.message_for(tick)?;
        engine.sender.route(queue, &message, true, &SendOptions::default()).await
    }
}
