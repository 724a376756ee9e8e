//! How long a call waits, and when that wait ends.

use std::time::Duration;

use tokio::time::Instant;

/// How long a call waits for a message. A [`Duration`] converts into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// Return at once.
    #[default]
    No,
    /// Wait up to this long.
    For(Duration),
    /// Wait without limit.
    Forever,
}

impl From<Duration> for Wait {
    fn from(span: Duration) -> Self {
        if span.is_zero() { Self::No } else { Self::For(span) }
    }
}

impl Wait {
    pub(crate) fn deadline(self) -> Deadline {
        Deadline(match self {
            Self::No => Some(Instant::now()),
            Self::For(span) => Instant::now().checked_add(span),
            Self::Forever => None,
        })
    }
}

/// The end of a wait; `None` never comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// The end of a wait that starts now.
    pub fn after(wait: Wait) -> Self {
        wait.deadline()
    }

    /// What is left of the wait.
    pub fn remaining(self) -> Wait {
        self.0.map_or(Wait::Forever, |end| end.saturating_duration_since(Instant::now()).into())
    }

    /// Whether the wait is over.
    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|instant| instant <= Instant::now())
    }

    /// Returns once the wait is over.
    pub async fn passed(self) {
        match self.0 {
            Some(instant) => tokio::time::sleep_until(instant).await,
            None => std::future::pending().await,
        }
    }
}
