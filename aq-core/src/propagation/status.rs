use std::time::{Duration, SystemTime};

use aq_model::time::to_system_time;
use aq_model::{Result, named_enum};
use aq_store::Checkpoint;
use strum::{IntoStaticStr, VariantArray};

use super::jobs::{Progress, route_checkpoint};
use super::schedules::{Gate, Timetable};
use crate::admin::{Admin, sorted_by_name};
use crate::catalog::forward::Forward;
use crate::catalog::info::SubscriberInfo;
use crate::catalog::nodes::UnreachableQueue;

/// What a remote subscriber's propagation, or a source, is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum PropagationState {
    /// A runner is moving its messages, or waiting for some.
    Running,
    /// The latest try failed.
    Failing,
    /// No runner is serving it.
    Unattended,
    /// It is outside its schedule's windows.
    Closed,
    /// A schedule is disabled, or the queue is stopped for dequeue.
    Disabled,
    /// Its queue's node of a cluster is down, as the last error says. Its figures are unknown, and given as 0.
    Unreachable,
}

named_enum!(PropagationState, "state");

impl PropagationState {
    /// The state of a job that may run now.
    pub(super) fn of(progress: &Progress, checkpoint: &Checkpoint) -> Self {
        match (progress.failures, progress.is_attended(checkpoint)) {
            (1.., _) => Self::Failing,
            (_, true) => Self::Running,
            (_, false) => Self::Unattended,
        }
    }
}

/// How one remote subscriber is getting on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PropagationStatus {
    /// The source queue.
    pub queue: String,
    /// The subscriber.
    pub subscriber: String,
    /// Where its messages go.
    pub forward_to: Forward,
    /// What it is doing.
    pub state: PropagationState,
    /// When the next window opens, if it is [closed](PropagationState::Closed).
    pub next_window: Option<SystemTime>,
    /// Messages that the target has taken.
    pub forwarded: u64,
    /// Messages that are due or under way.
    pub pending: u64,
    /// The age of the oldest message that is due and not under way.
    pub lag: Option<Duration>,
    /// Its messages that have failed and will be tried again, as when its transformation fails.
    pub retrying: u64,
    /// Its messages in the exception queue.
    pub dead: u64,
    /// Messages that were dropped because they had been in the target queue before.
    pub looped: u64,
    /// How many tries have failed since the last success.
    pub failures: u32,
    /// Why the latest failed try failed, even if others have succeeded since.
    pub last_error: Option<String>,
    /// When that was.
    pub last_error_at: Option<SystemTime>,
    /// When the target last took a batch.
    pub last_success_at: Option<SystemTime>,
}

impl PropagationStatus {
    /// `None` for a subscriber that forwards nothing.
    fn unreachable(queue: &UnreachableQueue, subscriber: &SubscriberInfo) -> Option<Self> {
        Some(Self {
            queue: queue.info.name.clone(),
            subscriber: subscriber.name.clone(),
            forward_to: subscriber.forward_to.clone()?,
            state: PropagationState::Unreachable,
            next_window: None,
            forwarded: 0,
            pending: 0,
            lag: None,
            retrying: 0,
            dead: 0,
            looped: 0,
            failures: 0,
            last_error: Some(queue.cause.clone()),
            last_error_at: None,
            last_success_at: None,
        })
    }
}

impl Admin {
    /// The status of every remote subscriber, by queue and name.
    pub async fn propagations(&self) -> Result<Vec<PropagationStatus>> {
        let (catalog, store) = (self.read(None).await?, &self.engine.store);
        let (down, mut all) = (self.down_nodes().await?, Vec::new());
        let sources = catalog.queues.iter().filter(|queue| queue.forwards().next().is_some());
        let mut sources = Vec::from_iter(sources.cloned());
        for queue in down.take_from(&mut sources) {
            all.extend(
                queue
                    .info
                    .subscribers
                    .iter()
                    .filter_map(|it| PropagationStatus::unreachable(&queue, it)),
            );
        }
        for (queue, counts) in &self.count_with_retries(sources).await? {
            for (subscriber, to) in queue.forwards() {
                let stats = counts.consumers.get(&subscriber.name).cloned().unwrap_or_default();
                let checkpoint =
                    store.require_checkpoints()?.checkpoint(queue, &route_checkpoint(to)).await?;
                let progress: Progress = checkpoint.parse()?;
                let (state, next_window) =
                    match Timetable::of(&catalog, queue, to)?.gate(checkpoint.now) {
                        Gate::Disabled => (PropagationState::Disabled, None),
                        Gate::Closed { until } => (PropagationState::Closed, until),
                        _ => (PropagationState::of(&progress, &checkpoint), None),
                    };
                all.push(PropagationStatus {
                    queue: queue.name.clone(),
                    subscriber: subscriber.name.clone(),
                    forward_to: Forward::of(to),
                    state,
                    next_window: next_window.map(to_system_time),
                    forwarded: stats.dequeued,
                    pending: stats.ready + stats.in_flight,
                    lag: stats.oldest_ready_age,
                    retrying: counts
                        .retrying_by_consumer
                        .get(&subscriber.name)
                        .copied()
                        .unwrap_or(0),
                    dead: stats.dead,
                    looped: progress.looped,
                    failures: progress.failures,
                    last_error: progress.last_error,
                    last_error_at: progress.last_error_at.map(to_system_time),
                    last_success_at: progress.last_success_at.map(to_system_time),
                });
            }
        }
        Ok(sorted_by_name(sorted_by_name(all, |status| &status.subscriber), |status| &status.queue))
    }
}
