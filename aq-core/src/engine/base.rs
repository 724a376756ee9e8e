//! What all the parts of an engine stand on: the store, the settings, and the tasks that run for it.

use std::sync::Arc;

use aq_model::{Error, ErrorKind, Result};
pub(crate) use aq_store::is_transient;
use aq_store::{AnyConnection, QueueRecord, Signals, Store, Tx, closed};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;

tokio::task_local! {
    /// The client whose transaction the current handler holds.
    static HANDLER_OF: usize;
}

/// Every handle and delivery holds it, and dropping the last one stops the background tasks. So
/// a background task must hold it weakly or not at all.
pub(crate) struct Base {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) config: Config,
    pub(crate) signals: Arc<Signals>,
    /// Cancelled first: no new call is admitted, and waits end.
    pub(crate) closing: CancellationToken,
    /// Writes that go on when their caller's future is dropped.
    pub(super) writes: TaskTracker,
    background: TaskTracker,
    stop_background: CancellationToken,
    runtime: Handle,
}

impl Base {
    pub(super) fn new(store: Arc<dyn Store>, config: Config) -> Result<Self> {
        let runtime = Handle::try_current()
            .map_err(|_| Error::invalid("AQ must be used inside a tokio runtime"))?;
        let (signals, closing, writes, background, stop_background) = Default::default();
        Ok(Self { store, config, signals, closing, writes, background, stop_background, runtime })
    }

    /// The store that opens transactions for the queue, and knows the holders of its leases. On a cluster that
    /// is its node's.
    pub(crate) async fn store_of(&self, queue: &QueueRecord) -> Result<Arc<dyn Store>> {
        match self.store.cluster() {
            Some(cluster) => cluster.node_of(queue).await,
            None => Ok(self.store.clone()),
        }
    }

    /// Sends and transactions stay possible while workers finish, since handlers need them.
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.writes.is_closed() { Err(closed()) } else { Ok(()) }
    }

    /// Admits a write that commits by itself.
    pub(crate) fn check_can_write(&self) -> Result<()> {
        self.check_open()?;
        let is_inside_handler = HANDLER_OF.try_with(|client| *client == address(self)) == Ok(true);
        if is_inside_handler && self.store.capabilities().single_writer {
            return Err(would_deadlock(
                "a write outside the handler's transaction would wait for that transaction; \
                 pass the transaction with in_tx",
            ));
        }
        Ok(())
    }

    /// Admits a write in the caller's transaction or, without one, by itself.
    pub(super) fn check_can_write_in(&self, tx: &Tx<'_>) -> Result<()> {
        if tx.is_some() { self.check_open() } else { self.check_can_write() }
    }

    /// Runs a handler that holds a transaction of this client.
    pub(crate) fn inside_handler<F: Future>(
        &self,
        handler: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        HANDLER_OF.scope(address(self), handler)
    }

    /// Runs a write to its end, whatever becomes of its caller.
    pub(crate) fn spawn_write<T: Send + 'static>(
        &self,
        write: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.writes.spawn_on(write, &self.runtime)
    }

    pub(crate) fn spawn_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop_background.clone().run_until_cancelled_owned(task);
        self.background.spawn_on(task, &self.runtime);
    }

    pub(super) async fn stop_background(&self) {
        self.stop_background.cancel();
        self.background.close();
        self.background.wait().await;
    }

    /// A second flusher prepares its batch while the first waits for the disk.
    pub(super) fn most_flushers(&self) -> usize {
        if self.store.capabilities().single_writer { 1 } else { 2 }
    }
}

impl Drop for Base {
    fn drop(&mut self) {
        self.stop_background.cancel();
    }
}

pub(super) fn address<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).addr()
}

pub(crate) fn would_deadlock(why: &str) -> Error {
    Error::new(
        ErrorKind::WouldDeadlock,
        format!("this database has one writer at a time, so {why}"),
    )
}

pub(crate) fn empty_batch() -> Error {
    Error::invalid("a batch must have room for one message or more").with_ora(25327)
}

/// Logs that a message cannot be handed over, and gives the reason for its failed attempt.
pub(crate) fn note_unreadable(queue: &str, error: &Error) -> String {
    tracing::warn!(%error, queue, "a message could not be read");
    error.to_string()
}

/// Lends the transaction for one call.
pub(crate) fn lend<'a>(tx: &'a mut Tx<'_>) -> Tx<'a> {
    tx.as_mut().map(|connection| &mut **connection as &mut AnyConnection)
}

/// Whether a consumer or a runner should report the error and try again. Nobody can tell whether an
/// unknown failure of the database will pass, and a service that has stopped helps in neither case.
pub fn is_worth_retrying(error: &Error) -> bool {
    is_transient(error) || error.kind() == ErrorKind::Storage
}

/// A text of bounded length that every store can keep.
pub(crate) fn storable(error: impl std::fmt::Display) -> String {
    error
        .to_string()
        .chars()
        .take(2000)
        .map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}
