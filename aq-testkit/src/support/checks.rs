//! Assertions, and the result of a behaviour.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use aq_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::PATIENCE;

pub(crate) type Verdict = Result<(), Failed>;

/// An unexpected error, with the place of the `?` that met it.
pub(crate) struct Failed(Error, &'static Location<'static>);

impl From<Error> for Failed {
    #[track_caller]
    fn from(error: Error) -> Self {
        Self(error, Location::caller())
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}: {}", self.1, self.0.kind(), self.0)
    }
}

/// An expectation that a helper found unmet. As an error, it is reported at the behaviour's line.
pub(super) fn unmet(what: impl Into<String>) -> Error {
    Error::new(ErrorKind::Storage, what).context("expectation not met")
}

/// An expected error, for further checks.
pub(crate) struct Refusal(pub(crate) Error);

#[track_caller]
pub(crate) fn fails<T: fmt::Debug>(result: Result<T>, kind: ErrorKind) -> Refusal {
    let error = result.expect_err("the call should fail");
    assert_eq!(error.kind(), kind, "{error}");
    Refusal(error)
}

impl Refusal {
    #[track_caller]
    pub(crate) fn ora(self, code: u32) -> Self {
        assert_eq!(self.0.ora(), Some(code), "{}", self.0);
        self
    }

    #[track_caller]
    pub(crate) fn naming(self, cause: &str) -> Self {
        assert!(self.0.to_string().contains(cause), "{cause:?} is not named in: {}", self.0);
        self
    }
}

/// Waits until `look` gives `expected`, for what happens in the background and signals nothing.
pub(crate) async fn until<T, E>(expected: E, mut look: impl AsyncFnMut() -> Result<T>) -> Result<()>
where
    T: PartialEq<E> + fmt::Debug,
    E: fmt::Debug,
{
    let (mut deadline, mut last) = (Instant::now() + PATIENCE, String::new());
    loop {
        let seen = match look().await? {
            seen if seen == expected => return Ok(()),
            seen => format!("{seen:?}"),
        };
        if seen != last {
            // A busy machine is slow, but only a hang stands still.
            (deadline, last) = (Instant::now() + PATIENCE, seen);
        } else if Instant::now() > deadline {
            return Err(unmet(format!("waited for {expected:?}, but it stays {seen}")));
        }
        sleep(Duration::from_millis(5)).await;
    }
}
