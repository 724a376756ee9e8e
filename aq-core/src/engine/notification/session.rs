//! A stretch of time in which one runner, or one callback, serves a registration.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Memory, Watch};
use crate::engine::runner::Turn;
use crate::engine::{Amount, Lease, Matcher, QueueState, Selection, Source};
use crate::notify::{Event, News, Notification};
use crate::time::to_duration;
use crate::{Body, Result, Wait};

/// What was sent since the last save is sent again after a crash.
const SAVE_EVERY: Duration = Duration::from_secs(1);
const LAST_NOTICE_TRIES: u32 = 3;

pub(super) struct Session<'a> {
    pub(super) watch: &'a Watch,
    pub(super) memory: Memory,
    /// Cancelled when nothing more is to be sent.
    pub(super) ending: CancellationToken,
    turn: Option<&'a Turn>,
    failures: u32,
    has_fired: bool,
    unsaved_since: Option<Instant>,
}

impl<'a> Session<'a> {
    pub(super) fn new(watch: &'a Watch, turn: Option<&'a Turn>, memory: Memory) -> Self {
        let ending = watch.stop.child_token();
        Self { watch, memory, ending, turn, failures: 0, has_fired: false, unsaved_since: None }
    }

    /// Gives whether the registration has run its course, rather than been told to stop.
    pub(super) async fn serve(&mut self, queue: Arc<QueueState>) -> Result<bool> {
        let left = match self.watch.terms.expires_at {
            Some(expires_at) => {
                to_duration(expires_at - self.watch.engine.store.now().await?).into()
            }
            None => Wait::Forever,
        };
        let (expires, ending) = (left.deadline(), self.ending.clone());
        let expiring = async {
            if !expires.has_passed() {
                expires.passed().await;
            }
            ending.cancel();
            std::future::pending().await
        };
        let watched = tokio::select! {
            biased;
            never = expiring => never,
            watched = self.watch_until_ending(queue) => watched,
        };
        self.remember();
        if self.has_fired {
            return Ok(true);
        }
        watched?;
        if self.watch.stop.is_cancelled() {
            return Ok(false);
        }
        for tries in 1..=LAST_NOTICE_TRIES {
            if self
                .watch
                .sink
                .send(&self.watch.engine, self.notification(Event::Expiry, News::None), None)
                .await
                .is_ok()
            {
                break;
            }
            sleep(self.watch.engine.pause_after(tries)).await;
        }
        Ok(true)
    }

    async fn watch_until_ending(&mut self, queue: Arc<QueueState>) -> Result<()> {
        match self.watch.terms.event {
            Event::Ready => self.announce_ready(queue).await,
            Event::Push => self.push().await,
            _ => self.report_failures(&queue).await,
        }
    }

    async fn push(&mut self) -> Result<()> {
        let (Watch { engine, terms, .. }, mut wait) = (self.watch, Wait::No);
        let selection = Selection {
            queue: terms.queue.clone(),
            consumer: terms.consumer.clone(),
            matcher: Matcher::default(),
            transform: None,
            bodies: true,
            held_members: None,
            is_relay: false,
            hurry: tokio::sync::Notify::new(),
        };
        let label = self.watch.name.as_ref().map(|name| format!("registration {name}"));
        let _attendance = engine.attend(&terms.queue, terms.consumer.as_deref(), label.as_deref());
        while !self.ending.is_cancelled() {
            let source = Source::Consumer { must_subscribe: false };
            let taking =
                engine.take_leased::<Body>(&selection, Amount::UpTo(1), source, wait.deadline());
            let Some(taken) = self.ending.run_until_cancelled(taking).await else { break };
            wait = Wait::No;
            match taken?.pop() {
                // A later queue of the same name is not the one that was registered for.
                Some((_, lease)) if lease.queue.record.id != terms.queue_id => {
                    return Err(crate::store::stale());
                }
                Some((message, lease)) => {
                    let is_sent = self.send(News::Message(Box::new(message)), Some(lease)).await;
                    self.go_on(is_sent).await?;
                }
                None => {
                    self.save().await?;
                    wait = Wait::Forever;
                }
            }
        }
        Ok(())
    }

    /// Makes one try, and gives whether it succeeded.
    pub(super) async fn send(&mut self, news: News, lease: Option<Lease>) -> bool {
        let Watch { engine, terms, sink, name, .. } = self.watch;
        let sent = sink.send(engine, self.notification(terms.event, news), lease).await;
        if let Some(turn) = self.turn {
            let now = turn.now();
            turn.progress(|progress| match &sent {
                Ok(()) => {
                    progress.sent += 1;
                    progress.note_success(now);
                }
                Err(error) => progress.note_failure(error, now),
            });
        }
        self.note_change();
        if let Err(error) = &sent {
            tracing::warn!(%error, queue = terms.queue, registration = name.as_deref(), "a notification failed");
        } else if terms.is_one_shot {
            self.has_fired = true;
            self.ending.cancel();
        }
        sent.is_ok()
    }

    /// To follow each try, once the memory shows its result. After a failure it backs off.
    pub(super) async fn go_on(&mut self, is_sent: bool) -> Result<()> {
        self.failures = if is_sent { 0 } else { self.failures.saturating_add(1) };
        if !is_sent || self.unsaved_since.is_some_and(|since| since.elapsed() > SAVE_EVERY) {
            self.save().await?;
        }
        if !is_sent {
            self.ending
                .run_until_cancelled(sleep(self.watch.engine.pause_after(self.failures)))
                .await;
        }
        Ok(())
    }

    pub(super) fn note_change(&mut self) {
        self.unsaved_since.get_or_insert_with(Instant::now);
    }

    pub(super) async fn save(&mut self) -> Result<()> {
        let Some(turn) = self.turn.filter(|_| self.unsaved_since.is_some()) else { return Ok(()) };
        self.remember();
        self.unsaved_since = None;
        turn.save().await
    }

    fn remember(&self) {
        self.turn.inspect(|turn| turn.progress(|progress| progress.memory = self.memory.clone()));
    }

    fn notification(&self, event: Event, news: News) -> Notification {
        let Watch { name, terms, .. } = self.watch;
        Notification {
            registration: name.clone(),
            context: terms.context.clone(),
            queue: terms.queue.clone(),
            consumer: terms.consumer.clone(),
            event,
            news,
        }
    }
}
