//! Serves one registration: finds what there is to tell, and tells it until that succeeds.

pub(crate) mod digests;
pub(crate) mod failures;
pub(crate) mod pause;
pub(crate) mod push;
pub(crate) mod ready;
pub(crate) mod rounds;
pub(crate) mod session;
pub(crate) mod sink;
pub(crate) mod suspects;

use std::sync::Arc;

use aq_model::{ErrorKind, Result};
use aq_store::{DefinitionRecord, Unknown};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::notification::Event;
use super::registration::{Record, Terms};
use crate::admin::Admin;
use crate::engine::Engine;
use crate::engine::queues::QueueState;
use crate::turn::{self, overdue};
use session::Session;
use sink::Sink;

/// What a registration must remember from one runner to the next.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    announced: ready::Announced,
    rounds: rounds::Rounds,
    /// The place in the failure log.
    cursor: Option<String>,
    /// Failures that have been read from the log, which may forget them from then on.
    unsent: std::collections::VecDeque<failures::Unsent>,
    /// How far a pushed endpoint is from being trusted to judge messages.
    doubt: u32,
    pause: Option<pause::Pause>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Memory {
    /// For a new registration, to which nothing that has happened so far is news.
    pub(crate) async fn from_now(
        engine: &Engine,
        queue: Arc<QueueState>,
        terms: &Terms,
    ) -> Result<Self> {
        let mut memory = Self::default();
        if terms.event != Event::Push {
            memory.cursor =
                Some(engine.store.statistics().failures(&queue.record, None).await?.cursor);
        }
        if terms.event == Event::Ready {
            memory.announced = ready::already_queued(engine, queue, terms).await?;
        }
        Ok(memory)
    }
}

pub(crate) struct Watch {
    pub(crate) engine: Arc<Engine>,
    pub(crate) name: Option<String>,
    pub(crate) terms: Terms,
    pub(crate) sink: Sink,
    pub(crate) stop: CancellationToken,
}

impl Watch {
    pub(crate) async fn run_unstored(self, memory: Memory) {
        let mut session = Session::new(&self, None, memory);
        let serving = async {
            let mut failures = 0_u32;
            while !self.stop.is_cancelled() {
                let served = match self.queue().await {
                    Ok(Some(queue)) => session.serve(queue).await.map(drop),
                    gone_or_failed => gone_or_failed.map(drop),
                };
                let Err(error) = served else { return };
                failures = failures.saturating_add(1);
                self.recover_from(&error, failures).await;
            }
        };
        tokio::select! {
            () = serving => {}
            () = overdue(&self.stop) => {}
        }
    }

    pub(crate) async fn run_stored(self, stored: DefinitionRecord, checkpoint: String) {
        let (mut failures, mut is_over) = (0_u32, false);
        while !self.stop.is_cancelled() {
            match self.take_a_turn(&stored, &checkpoint, &mut is_over).await {
                Ok(()) if is_over => return,
                Ok(()) => {
                    failures = 0;
                    self.stop.run_until_cancelled(sleep(self.engine.config.tick())).await;
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    self.recover_from(&error, failures).await;
                }
            }
        }
    }

    async fn take_a_turn(
        &self,
        stored: &DefinitionRecord,
        checkpoint: &str,
        is_over: &mut bool,
    ) -> Result<()> {
        let admin = Admin::new(self.engine.clone());
        let Some(queue) = self.queue().await?.filter(|_| !*is_over) else {
            *is_over = true;
            return admin.retire_registration(stored).await;
        };
        // With no checkpoint, the registration has just been removed.
        let last =
            self.engine.store.require_checkpoints()?.checkpoint(&queue.record, checkpoint).await?;
        if last.version == 0 {
            return Ok(());
        }
        let edition = stored.parse::<Record>()?.edition;
        let taking = Turn::take_from(&self.engine, &queue.record, checkpoint.to_owned(), last);
        let Some(turn) = taking.await? else { return Ok(()) };
        let work = async {
            let memory = turn.progress(|progress| progress.state.memory.clone());
            *is_over = Session::new(self, Some((&turn, &edition)), memory).serve(queue).await?;
            // Within the turn, so that no other runner sends it again.
            if *is_over { admin.retire_registration(stored).await } else { Ok(()) }
        };
        turn.hold(&self.stop, work).await
    }

    /// `None` if it has been dropped.
    async fn queue(&self) -> Result<Option<Arc<QueueState>>> {
        match self.engine.queues.load(None, &self.terms.queue).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            loaded => Ok(Some(loaded?).filter(|queue| queue.record.id == self.terms.queue_id)),
        }
    }

    async fn recover_from(&self, error: &aq_model::Error, failures: u32) {
        if !self.stop.is_cancelled() {
            let (queue, registration) = (&self.terms.queue, self.name.as_deref());
            tracing::warn!(%error, queue, registration, "could not look for notifications, and will try again");
            self.stop.run_until_cancelled(sleep(self.engine.pause_after(failures))).await;
        }
    }
}

/// What a registration keeps in its checkpoint.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub(crate) struct WatchState {
    pub(crate) memory: Memory,
}

impl turn::JobState for WatchState {}

pub(crate) type Progress = turn::Progress<WatchState>;
pub(crate) type Turn = turn::Turn<WatchState>;
