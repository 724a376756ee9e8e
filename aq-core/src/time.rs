//! Conversions between Rust's times and the microseconds that stores use.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::store::Micros;
use crate::{Error, Result};

/// Short enough that sums of a few spans never overflow, here or in SQL.
const LONGEST: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// Rounds up, so that nothing is ever due early.
pub(crate) fn to_micros(what: &str, span: Duration) -> Result<Micros> {
    match Micros::try_from(span.as_nanos().div_ceil(1000)) {
        Ok(micros) if span <= LONGEST => Ok(micros),
        _ => Err(Error::invalid(format!("the {what} of {span:?} is more than 1000 years"))),
    }
}

pub(crate) fn to_duration(micros: Micros) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}

pub(crate) fn to_system_time(micros: Micros) -> SystemTime {
    SystemTime::UNIX_EPOCH.checked_add(to_duration(micros)).unwrap_or(SystemTime::UNIX_EPOCH)
}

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
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn has_passed(self) -> bool {
        self.0.is_some_and(|instant| instant <= Instant::now())
    }

    pub(crate) async fn passed(self) {
        match self.0 {
            Some(instant) => tokio::time::sleep_until(instant).await,
            None => std::future::pending().await,
        }
    }
}
