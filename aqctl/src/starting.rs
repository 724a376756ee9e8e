//! Sits out a passing fault of the database at the start of a command that waits.

use std::error::Error as _;
use std::time::Duration;

use aq::{ErrorKind, Wait};
use aq_core::ext::{Backoff, is_transient};
use sqlx::error::DatabaseError;
use sqlx::postgres::PgDatabaseError;
use tokio::time::{Instant, sleep};

use crate::diagnostics;

/// How long to try a database that does not answer. It may be restarting, but the URL may be wrong.
const GRACE: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Repeats `start` for up to `wait` while it fails for a passing reason, and reports each failure.
pub(crate) async fn patiently<T, F>(wait: Wait, start: impl Fn() -> F) -> aq::Result<T>
where
    F: Future<Output = aq::Result<T>>,
{
    let time_limit = match wait {
        Wait::No => return start().await,
        Wait::For(span) => span,
        Wait::Forever => Duration::MAX,
    };
    let (began, mut unanswered_since) = (Instant::now(), None);
    let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
    loop {
        let error = match start().await {
            Err(error) if is_transient(&error) => error,
            started => return started,
        };
        let mut left = time_limit.saturating_sub(began.elapsed());
        if is_known_to_pass(&error) {
            unanswered_since = None;
        } else {
            let since = unanswered_since.get_or_insert_with(Instant::now);
            left = left.min(GRACE.saturating_sub(since.elapsed()));
        }
        if left.is_zero() {
            return Err(error);
        }
        diagnostics::note(format_args!("warning: could not start, and will try again: {error}"));
        sleep(backoff.next_pause().min(left)).await;
    }
}

/// Whether the database is there, and has said that it is busy, full, read-only or restarting.
fn is_known_to_pass(error: &aq::Error) -> bool {
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let answer = causes.find_map(|cause| cause.downcast_ref::<Box<dyn DatabaseError>>());
    let answer = answer.and_then(|answer| answer.try_downcast_ref::<PgDatabaseError>());
    // An error with no cause is the library's verdict on an answer: each server is read-only.
    error.kind() != ErrorKind::Unavailable
        || error.source().is_none()
        || answer.is_some_and(|answer| match answer.code() {
            // PgBouncer has this one code for all that it refuses, a wrong password included.
            "08P01" => answer.message().contains("no more connections allowed"),
            _ => true,
        })
}
