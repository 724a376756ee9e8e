//! One runner at a time for each job, by a checkpoint that the runner keeps writing.

use std::sync::Arc;
use std::time::Duration;

use aq_model::ext::Backoff;
use aq_model::time::to_micros;
use aq_model::{Error, ErrorKind, Result};
use aq_store::{Checkpoint, Micros, PutCheckpoint, QueueRecord, Unknown, random_id};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::engine::base::storable;
use crate::engine::{Engine, is_transient};

/// How long work that is under way may go on after its runner is told to stop.
const GRACE: Duration = Duration::from_secs(5);

/// What a job's checkpoint holds. The views in SQL read it too.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, bound = "S: JobState")]
pub(crate) struct Progress<S> {
    runner: Option<i64>,
    /// How long after a write the runner counts as alive.
    ttl: Micros,
    pub(crate) sent: u64,
    pub(crate) looped: u64,
    pub(crate) repeats: u64,
    pub(crate) rejected: u64,
    pub(crate) skipped: u64,
    pub(crate) failures: u32,
    pub(crate) last_error: Option<String>,
    pub(crate) last_error_at: Option<Micros>,
    pub(crate) last_success_at: Option<Micros>,
    /// It comes before `unknown`, which takes whatever fields are left.
    #[serde(flatten)]
    pub(crate) state: S,
    #[serde(flatten)]
    unknown: Unknown,
}

/// What one kind of job keeps in its checkpoint, beside what all do.
pub(crate) trait JobState:
    Clone + Default + Serialize + DeserializeOwned + Send + 'static
{
}

impl<S> Progress<S> {
    pub(crate) fn is_attended(&self, checkpoint: &Checkpoint) -> bool {
        self.runner.is_some() && checkpoint.now < checkpoint.written_at.saturating_add(self.ttl)
    }

    pub(crate) fn note_success(&mut self, now: Micros) {
        (self.failures, self.last_success_at) = (0, Some(now));
    }

    pub(crate) fn note_failure(&mut self, error: &Error, now: Micros) {
        self.failures = self.failures.saturating_add(1);
        self.last_error = Some(storable(error));
        self.last_error_at = Some(now);
    }
}

/// Ends when work that was told to stop has had its grace time.
pub(crate) async fn overdue(stop: &CancellationToken) {
    stop.cancelled().await;
    tokio::time::sleep(GRACE).await;
}

/// The right to do a job. It only spares duplicate work: a runner may lose it unawares.
pub(crate) struct Turn<S> {
    engine: Arc<Engine>,
    queue: QueueRecord,
    name: String,
    runner: i64,
    ttl: Duration,
    /// Whether no runner has had a turn at this job before.
    pub(crate) is_first: bool,
    progress: parking_lot::Mutex<Progress<S>>,
    version: Mutex<i64>,
    /// When the last write began, and the database's time of it.
    written: parking_lot::Mutex<(Instant, Micros)>,
}

impl<S: JobState> Turn<S> {
    /// Gives `None` while another runner has the turn.
    pub(crate) async fn take(
        engine: &Arc<Engine>,
        queue: &QueueRecord,
        name: String,
    ) -> Result<Option<Self>> {
        let checkpoint = engine.store.require_checkpoints()?.checkpoint(queue, &name).await?;
        Self::take_from(engine, queue, name, checkpoint).await
    }

    /// As `take`, unless the checkpoint has changed since it was read.
    pub(crate) async fn take_from(
        engine: &Arc<Engine>,
        queue: &QueueRecord,
        name: String,
        checkpoint: Checkpoint,
    ) -> Result<Option<Self>> {
        let mut progress: Progress<S> = checkpoint.parse()?;
        if progress.is_attended(&checkpoint) {
            return Ok(None);
        }
        let (runner, ttl) = (random_id(), engine.config.ttl());
        (progress.runner, progress.ttl) = (Some(runner), to_micros("lease time", ttl)?);
        let (put, began) =
            (PutCheckpoint::new(&name, checkpoint.version, &progress)?, Instant::now());
        let now = engine.store.require_checkpoints()?.put_checkpoint(None, queue, &put).await?;
        Ok(now.map(|now| Self {
            engine: engine.clone(),
            queue: queue.clone(),
            name,
            runner,
            ttl,
            is_first: checkpoint.version == 0,
            progress: progress.into(),
            version: put.version.into(),
            written: (began, now).into(),
        }))
    }

    /// Reads or changes the progress. The next [`save`](Self::save) stores it.
    pub(crate) fn progress<T>(&self, use_it: impl FnOnce(&mut Progress<S>) -> T) -> T {
        use_it(&mut self.progress.lock())
    }

    /// The database's time of the last write.
    pub(crate) fn saved_at(&self) -> Micros {
        self.written.lock().1
    }

    /// About the database's time, for showing.
    pub(crate) fn now(&self) -> Micros {
        let (began, at) = *self.written.lock();
        at + to_micros("time", began.elapsed()).unwrap_or(0)
    }

    /// Stores the progress durably and renews the turn. It fails as stale if the turn is lost.
    pub(crate) async fn save(&self) -> Result<()> {
        let checkpoints = self.engine.store.require_checkpoints()?;
        let mut version = self.version.lock().await;
        loop {
            let put =
                self.progress(|progress| PutCheckpoint::new(&self.name, *version, progress))?;
            let began = Instant::now();
            if let Some(now) = checkpoints.put_checkpoint(None, &self.queue, &put).await? {
                (*version, *self.written.lock()) = (put.version, (began, now));
                return Ok(());
            }
            // The version may be that of a write of its own whose answer it did not get.
            let stored = checkpoints.checkpoint(&self.queue, &self.name).await?;
            if stored.parse::<Progress<S>>()?.runner != Some(self.runner) {
                return Err(aq_store::stale());
            }
            *version = stored.version;
        }
    }

    /// Makes sure of the turn after a pause, such as that of a process which was frozen.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let is_fresh = self.written.lock().0.elapsed() < self.ttl / 2;
        if is_fresh { Ok(()) } else { self.save().await }
    }

    /// Keeps the turn while `work` runs, then records how that went and gives the turn up. Work is
    /// dropped if the turn is lost, or outlasts the grace time after `stop`.
    pub(crate) async fn hold(
        &self,
        stop: &CancellationToken,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let result = tokio::select! {
            result = work => result,
            lost = self.keep_renewing() => Err(lost),
            () = overdue(stop) => Ok(()),
        };
        let is_routine =
            |error: &Error| matches!(error.kind(), ErrorKind::Stale | ErrorKind::Closed);
        let result = result.or_else(|error| if is_routine(&error) { Ok(()) } else { Err(error) });
        let now = self.now();
        self.progress(|progress| {
            progress.runner = None;
            result.as_ref().inspect_err(|error| progress.note_failure(error, now)).ok();
        });
        // If this fails, the turn lapses instead.
        tokio::time::timeout(GRACE, self.save()).await.ok();
        result
    }

    async fn keep_renewing(&self) -> Error {
        loop {
            let last = self.written.lock().0;
            sleep_until(last + self.ttl / 4).await;
            if self.written.lock().0 == last {
                match self.save().await {
                    Ok(()) => {}
                    Err(error) if error.kind() != ErrorKind::Stale && is_transient(&error) => {
                        tokio::time::sleep(self.ttl / 8).await;
                    }
                    Err(error) => return error,
                }
            }
        }
    }
}

impl Engine {
    /// The pause after this many failures in a row: from 0.1 s, doubling up to the lease time.
    pub(crate) fn pause_after(&self, failures: u32) -> Duration {
        Backoff::new(Duration::from_millis(100), self.config.lease_time).pause_after(failures)
    }

    /// Deletes a checkpoint that is no longer needed.
    pub(crate) async fn drop_checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<()> {
        let checkpoints = self.store.require_checkpoints()?;
        loop {
            let expected = checkpoints.checkpoint(queue, name).await?.version;
            let put = PutCheckpoint { name: name.to_owned(), expected, version: 1, state: None };
            if expected == 0 || checkpoints.put_checkpoint(None, queue, &put).await?.is_some() {
                return Ok(());
            }
        }
    }
}
