//! Time in which the database took no writes must not count against any client's leases.
//!
//! Nobody can store that an outage is going on. So a client that sees its heartbeat or its timed work
//! fail remembers since when, and has the store give that time back to all clients before it next
//! sends a heartbeat or declares anyone dead.

use aq_model::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Store;

/// Whether an error may pass by itself, so that the call is worth making again.
pub fn is_transient(error: &Error) -> bool {
    error.is_retryable() || error.kind() == ErrorKind::OutcomeUnknown
}

/// Since when one client has found a database out of reach.
#[derive(Debug, Default)]
pub struct Outage {
    since: Mutex<Option<Instant>>,
}

impl Outage {
    /// Runs a heartbeat or timed work, once any outage that this client has seen is reported.
    pub async fn watch<T>(
        &self,
        store: &dyn Store,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let seen = *self.since.lock();
        if let Some(since) = seen {
            store.clients().excuse_clients(since.elapsed()).await?;
            self.since.lock().take_if(|unreported| *unreported == since);
        }
        let started = Instant::now();
        let result = work.await;
        if result.as_ref().is_err_and(is_transient) {
            self.since.lock().get_or_insert(started);
        }
        result
    }
}
