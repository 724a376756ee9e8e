//! The small values that definitions are made of.

use std::time::Duration;

use crate::store::Micros;
use crate::time::{to_duration, to_micros};
use crate::{Error, Result};

/// The order in which a queue gives its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SortOrder {
    /// The smallest priority first, then by arrival.
    #[default]
    Priority,
    /// By arrival, whatever the priority.
    Arrival,
    /// By the commit of the enqueuing transaction, so that no message ever appears ahead of one
    /// already seen. On PostgreSQL such commits take turns.
    CommitTime,
    /// The smallest priority first, then by commit.
    PriorityCommitTime,
}

named_enum!(SortOrder, "sort order", {
    Priority => "priority", Arrival => "arrival", CommitTime => "commit_time",
    PriorityCommitTime => "priority_commit_time"
});

impl SortOrder {
    pub(crate) fn heeds_priority(self) -> bool {
        matches!(self, Self::Priority | Self::PriorityCommitTime)
    }

    /// Whether messages get their place when they are committed.
    pub fn is_by_commit(self) -> bool {
        matches!(self, Self::CommitTime | Self::PriorityCommitTime)
    }
}

/// Persistent messages, buffered ones, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryModes {
    /// Both kinds.
    #[default]
    Both,
    /// Only persistent messages.
    Persistent,
    /// Only buffered messages.
    Buffered,
}

named_enum!(DeliveryModes, "delivery mode", {
    Both => "both", Persistent => "persistent", Buffered => "buffered"
});

impl DeliveryModes {
    /// Whether a message of this kind is included.
    pub fn admits(self, is_buffered: bool) -> bool {
        self != if is_buffered { Self::Persistent } else { Self::Buffered }
    }
}

/// What to start or stop. The other direction stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// Sending to the queue.
    Enqueue,
    /// Taking from the queue.
    Dequeue,
    /// Both; on an exception queue, which takes no enqueue, only dequeue.
    Both,
}

named_enum!(Direction, "direction", { Enqueue => "enqueue", Dequeue => "dequeue", Both => "both" });

/// How long consumed messages are kept. A [`Duration`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// This long after the dequeue.
    For(Duration),
    /// Until they are purged.
    Forever,
}

impl From<Duration> for Retention {
    fn from(span: Duration) -> Self {
        Self::For(span)
    }
}

/// How long a failed message waits before its next delivery. A [`Duration`] converts into a
/// fixed delay.
///
/// The default retries at once, then after 1, 4, 16 and from then on 64 seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryDelay(Vec<Duration>);

const MOST_STEPS: usize = 100;

impl RetryDelay {
    /// The same delay each time.
    pub fn fixed(delay: Duration) -> Self {
        Self(vec![delay])
    }

    /// `first`, then `factor` times longer at each failure, up to `cap`.
    pub fn backoff(first: Duration, factor: u32, cap: Duration) -> Self {
        let grow = |delay: &Duration| {
            Some(delay.saturating_mul(factor).min(cap)).filter(|next| next > delay)
        };
        Self::steps(std::iter::successors(Some(first.min(cap)), grow))
    }

    /// One delay for each failure, up to 100; the last one repeats.
    pub fn steps(delays: impl IntoIterator<Item = Duration>) -> Self {
        Self(delays.into_iter().take(MOST_STEPS + 1).collect())
    }

    /// The delay after the first failure, the second, and so on; the last one repeats.
    pub fn as_steps(&self) -> &[Duration] {
        &self.0
    }

    pub(super) fn to_stored(&self) -> Result<Vec<Micros>> {
        if !(1..=MOST_STEPS).contains(&self.0.len()) {
            return Err(Error::invalid(format!("a retry delay needs 1 to {MOST_STEPS} steps"))
                .with_ora(24013));
        }
        self.0.iter().map(|delay| to_micros("retry delay", *delay)).collect()
    }

    pub(super) fn from_stored(delays: &[Micros]) -> Self {
        Self(delays.iter().copied().map(to_duration).collect())
    }
}

impl Default for RetryDelay {
    fn default() -> Self {
        Self::steps([0, 1, 4, 16, 64].map(Duration::from_secs))
    }
}

impl From<Duration> for RetryDelay {
    fn from(delay: Duration) -> Self {
        Self::fixed(delay)
    }
}
