//! Sleeping until a queue may have something to give.

use std::time::Duration;

use aq_model::Result;
use aq_store::{Alarm, Claim, Found, closed};
use futures::future::select_all;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::Engine;
use super::claims::is_for_anyone;
use super::queues::QueueState;
use crate::wait::Deadline;

/// The result of one look at a queue.
pub(crate) struct Look<T> {
    pub(crate) items: Vec<T>,
    /// When to look again, if nothing wakes the caller before.
    pub(crate) retry_in: Option<Duration>,
}

impl<T> Look<T> {
    pub(crate) fn nothing(retry_in: Option<Duration>) -> Self {
        Self { items: Vec::new(), retry_in }
    }

    pub(crate) fn retry_no_later_than(&mut self, other: Option<Duration>) {
        self.retry_in = self.retry_in.into_iter().chain(other).min();
    }
}

/// The last look that found nothing for a consumer name: the wake-ups since, and how long it holds
/// without any.
pub(super) type Quiet = Mutex<Option<(watch::Receiver<()>, Instant)>>;

/// Pauses between attempts to reach a database that is down.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub(crate) fn next_pause(&mut self) -> Duration {
        self.failures = (self.failures + 1).min(8);
        Duration::from_millis(10 << self.failures)
    }
}

impl Engine {
    /// Lets any number of idle consumers of one name cost the database as much as one.
    pub(super) async fn claim_unless_quiet(
        &self,
        queue: &QueueState,
        mut claim: Claim,
    ) -> Result<Found> {
        if !is_for_anyone(&claim) {
            return self.store.messages().claim(None, &queue.record, &claim).await;
        }
        let quiet = queue.quiet(&claim.consumer);
        let mut quiet = quiet.lock().await;
        if let Some((wake_ups, until)) = &*quiet
            && wake_ups.has_changed().is_ok_and(|changed| !changed)
        {
            if let Some(left) = until.checked_duration_since(Instant::now()) {
                return Ok(Found { retry_in: Some(left), ..Found::default() });
            }
            claim.expects_nothing = true;
        }
        *quiet = None;
        let wake_ups = self.signals.wake_ups(queue.record.id);
        let found = self.store.messages().claim(None, &queue.record, &claim).await?;
        if found.copies.is_empty() {
            *quiet = Some((wake_ups, Instant::now() + self.longest_pause(found.retry_in)));
        }
        Ok(found)
    }

    fn longest_pause(&self, retry_in: Option<Duration>) -> Duration {
        retry_in.unwrap_or(Duration::MAX).min(self.config.poll_interval)
    }

    /// Sleeps until an alarm rings, it is time to look again, or the wait is over.
    pub(crate) async fn sleep(
        &self,
        alarms: Vec<Alarm<'_>>,
        retry_in: Option<Duration>,
        deadline: Deadline,
    ) -> Result<()> {
        self.start_watcher();
        let pause = self.longest_pause(retry_in);
        let any_alarm = async {
            if alarms.is_empty() {
                return std::future::pending().await;
            }
            select_all(alarms.into_iter().map(|alarm| Box::pin(alarm.rung()))).await;
        };
        tokio::select! {
            () = self.closing.cancelled() => Err(closed()),
            () = any_alarm => Ok(()),
            () = tokio::time::sleep(pause) => Ok(()),
            () = deadline.passed() => Ok(()),
        }
    }
}
