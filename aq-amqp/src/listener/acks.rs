//! A link's acknowledgements on their way to the database.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::settlement::store_outcomes;
use super::wire::{Token, Wire};
use crate::protocol::Verdict;

/// Acknowledgements that nobody waits for are stored at this interval. All links share its ticks, so
/// that their acknowledgements become one statement.
const BEAT_MICROS: u32 = 20_000;

pub(super) struct Acks {
    wire: Arc<Wire>,
    waiting: Vec<Verdict<Token>>,
    /// When the acknowledgements that are waiting are to be stored.
    due: Option<Instant>,
    storing: FuturesUnordered<BoxFuture<'static, ()>>,
}

impl Acks {
    pub(super) fn new(wire: Arc<Wire>) -> Self {
        Self { wire, waiting: Vec::new(), due: None, storing: FuturesUnordered::new() }
    }

    pub(super) fn add(&mut self, verdicts: Vec<Verdict<Token>>) {
        // A message that has failed before may be a suspect, behind which the next ones wait.
        let has_failed = |token: &Token| token.as_ref().is_some_and(|held| held.attempts() > 0);
        let is_awaited =
            verdicts.iter().any(|verdict| !verdict.ticket.is_settled || has_failed(&verdict.token));
        self.waiting.extend(verdicts);
        if is_awaited {
            self.start();
        } else if self.due.is_none() && !self.waiting.is_empty() {
            let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let left = BEAT_MICROS - clock.subsec_micros() % BEAT_MICROS;
            self.due = Some(Instant::now() + Duration::from_micros(left.into()));
        }
    }

    /// Starts to store the acknowledgements that are waiting.
    pub(super) fn start(&mut self) {
        if !self.waiting.is_empty() {
            let (wire, verdicts) = (self.wire.clone(), std::mem::take(&mut self.waiting));
            let mut storing = async move { store_outcomes(&wire, verdicts).await }.boxed();
            if (&mut storing).now_or_never().is_none() {
                self.storing.push(storing);
            }
        }
        self.due = None;
    }

    /// Stores acknowledgements as they fall due, and never ends. It may be dropped at any time.
    pub(super) async fn run(&mut self) {
        loop {
            let due = self.due;
            tokio::select! {
                Some(()) = self.storing.next() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.start(),
                else => pending().await,
            }
        }
    }

    /// Waits until all acknowledgements are stored.
    pub(super) async fn finish(&mut self) {
        self.start();
        while self.storing.next().await.is_some() {}
    }
}
