//! A period of time in which one runner, or one callback, serves a registration.

use std::sync::Arc;
use std::time::Duration;

use aq_model::time::{to_duration, to_micros};
use aq_model::{Error, Result};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::digests::Digests;
use super::pause::{self, Pause};
use super::sink::Pushed;
use super::{Memory, Turn, Watch};
use crate::engine::queues::QueueState;
use crate::notify::notification::{Event, News, Notification};
use crate::wait::Wait;

/// What was sent since the last save is sent again after a crash.
const SAVE_EVERY: Duration = Duration::from_secs(1);
const LAST_NOTICE_TRIES: u32 = 3;

pub(super) struct Session<'a> {
    pub(super) watch: &'a Watch,
    pub(super) memory: Memory,
    pub(super) digests: Digests,
    /// Cancelled when nothing more is to be sent.
    pub(super) ending: CancellationToken,
    turn: Option<&'a Turn>,
    /// That of the stored registration.
    edition: &'a str,
    failures: u32,
    /// Nothing is sent before this: the end of a backoff, of a pause that the endpoint asked for, or
    /// of the wait for the next digest.
    resume_at: Instant,
    has_fired: bool,
    unsaved_since: Option<Instant>,
}

impl<'a> Session<'a> {
    /// A stored registration comes with its turn and its edition.
    pub(super) fn new(
        watch: &'a Watch,
        stored: Option<(&'a Turn, &'a str)>,
        memory: Memory,
    ) -> Self {
        let (turn, edition) = stored.unzip();
        let pause = stored.and_then(|(turn, edition)| {
            let now = turn.saved_at();
            Some(to_duration(memory.paused_until(edition, now)? - now))
        });
        Self {
            watch,
            memory,
            digests: Digests::new(watch),
            ending: watch.stop.child_token(),
            turn,
            edition: edition.unwrap_or_default(),
            failures: 0,
            resume_at: Instant::now() + pause.unwrap_or_default(),
            has_fired: false,
            unsaved_since: None,
        }
    }

    /// Gives whether the registration has run its course, rather than been told to stop.
    pub(super) async fn serve(&mut self, queue: Arc<QueueState>) -> Result<bool> {
        let left = match self.watch.terms.expires_at {
            Some(expires_at) => {
                to_duration(expires_at - self.watch.engine.store.now().await?).into()
            }
            None => Wait::Forever,
        };
        self.digests.note_time_left(left);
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
        self.give_last_notice().await
    }

    /// Gives false if it was told to stop first, which leaves the notice to the next runner.
    async fn give_last_notice(&mut self) -> Result<bool> {
        let Watch { engine, sink, stop, .. } = self.watch;
        for tries in 1..=LAST_NOTICE_TRIES {
            stop.run_until_cancelled(sleep_until(self.resume_at)).await;
            if stop.is_cancelled() {
                return Ok(false);
            }
            let notice = self.notification(Event::Expiry, News::None);
            let Err(error) = sink.send(engine, notice, None).await else { break };
            self.note_failure(&error);
            self.save().await?;
            self.resume_at = self.resume_at.max(Instant::now() + engine.pause_after(tries));
        }
        Ok(true)
    }

    async fn watch_until_ending(&mut self, queue: Arc<QueueState>) -> Result<()> {
        self.sit_out_pause().await;
        match self.watch.terms.event {
            Event::Ready => self.announce_ready(queue).await,
            Event::Push => self.push(queue).await,
            _ => self.report_failures(&queue).await,
        }
    }

    /// Makes one try, and gives whether it succeeded.
    pub(super) async fn send(
        &mut self,
        notification: Notification,
        pushed: Option<Pushed<'_>>,
    ) -> bool {
        let Watch { engine, sink, .. } = self.watch;
        let size = 1 + notification.rest.len();
        let sent = sink.send(engine, notification, pushed).await;
        match &sent {
            Ok(()) => self.note_success(size),
            Err(error) => self.note_failure(error),
        }
        self.resume_at = self.digests.note_try(size, &sent).unwrap_or(self.resume_at);
        sent.is_ok()
    }

    fn note_success(&mut self, count: usize) {
        if let Some(turn) = self.turn {
            let now = turn.now();
            turn.progress(|progress| {
                progress.sent += count as u64;
                progress.note_success(now);
            });
        }
        self.memory.pause = None;
        self.note_change();
        if self.watch.terms.is_one_shot {
            self.has_fired = true;
            self.ending.cancel();
        }
    }

    fn note_failure(&mut self, error: &Error) {
        let (queue, registration) = (&self.watch.terms.queue, self.watch.name.as_deref());
        tracing::warn!(%error, queue, registration, "a notification failed");
        let pause = pause::asked_for(error);
        self.resume_at = Instant::now() + pause.unwrap_or_default();
        if let Some(turn) = self.turn {
            let now = turn.now();
            turn.progress(|progress| progress.note_failure(error, now));
            let until = pause.and_then(|pause| Some(now + to_micros("pause", pause).ok()?));
            self.memory.pause =
                until.map(|until| Pause { until, edition: self.edition.to_owned() });
        }
        self.note_change();
    }

    /// As [`after_try`](Self::after_try), and after a failure it backs off.
    pub(super) async fn go_on(&mut self, is_sent: bool) -> Result<()> {
        self.failures = if is_sent { 0 } else { self.failures.saturating_add(1) };
        if !is_sent {
            let backoff = self.watch.engine.pause_after(self.failures);
            self.resume_at = self.resume_at.max(Instant::now() + backoff);
        }
        self.after_try(is_sent).await
    }

    /// To follow each try, once the memory shows its result.
    pub(super) async fn after_try(&mut self, is_sent: bool) -> Result<()> {
        let will_wait = Instant::now() < self.resume_at;
        if !is_sent
            || will_wait
            || self.unsaved_since.is_some_and(|since| since.elapsed() > SAVE_EVERY)
        {
            self.save().await?;
        }
        self.sit_out_pause().await;
        Ok(())
    }

    async fn sit_out_pause(&self) {
        if Instant::now() < self.resume_at {
            self.ending.run_until_cancelled(sleep_until(self.resume_at)).await;
        }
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
        self.turn
            .inspect(|turn| turn.progress(|progress| progress.state.memory = self.memory.clone()));
    }

    pub(super) fn notification(&self, event: Event, news: News) -> Notification {
        let Watch { name, terms, .. } = self.watch;
        Notification {
            registration: name.clone(),
            context: terms.context.clone(),
            queue: terms.queue.clone(),
            consumer: terms.consumer.clone(),
            event,
            news,
            rest: Vec::new(),
            occasion: terms.expires_at.filter(|_| event == Event::Expiry).unwrap_or(0),
        }
    }
}
