//! The policy that every store shares, behind the public handles of `api` and `admin`.

pub(crate) mod background;
pub(crate) mod claims;
pub(crate) mod filter;
pub(crate) mod holder;
pub(crate) mod lease;
pub(crate) mod members;
pub(crate) mod merger;
pub(crate) mod outage;
pub(crate) mod prepare;
pub(crate) mod presence;
pub(crate) mod queues;
pub(crate) mod request_keys;
pub(crate) mod roster;
pub(crate) mod routing;
pub(crate) mod scan;
pub(crate) mod send;
pub(crate) mod sieve;
pub(crate) mod spans;
pub(crate) mod take;
pub(crate) mod transactions;
pub(crate) mod transforms;
pub(crate) mod wait;

use std::sync::Arc;

use aq_model::{Error, ErrorKind, Result};
use aq_store::{AnyConnection, Signals, Store, Tx, closed};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use holder::Holder;

/// One client of a store. Every handle and delivery holds it, and dropping the last one stops its
/// background tasks.
pub(crate) struct Engine {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) config: Config,
    pub(crate) signals: Arc<Signals>,
    /// Cancelled first: no new call is admitted, and waits end.
    pub(crate) closing: CancellationToken,
    /// Worker loops, which may finish their handlers after `closing`.
    pub(crate) workers: TaskTracker,
    /// Serialises this process's changes to the catalog, which would otherwise undo each other's reads.
    pub(crate) admin_turn: tokio::sync::Mutex<()>,
    pub(crate) presence: presence::Presence,
    /// This process, as the holder of its consumers' leases.
    pub(crate) holder: Holder,
    outage: Arc<outage::Outage>,
    register: Arc<roster::Register>,
    queues: queues::QueueCache,
    transforms: transforms::TransformCache,
    leases: lease::Leases,
    sends: send::SendMerger,
    claims: claims::ClaimMerger,
    own_transactions: transactions::OwnTransactions,
    background: background::Background,
    /// Writes that go on when their caller's future is dropped.
    writes: TaskTracker,
    runtime: Handle,
    closed: tokio::sync::OnceCell<()>,
}

impl Engine {
    /// Starts no background work, so it expires no message and ends no lease of others.
    pub(crate) async fn open(store: Arc<dyn Store>, config: Config) -> Result<Arc<Self>> {
        config.check()?;
        let runtime = Handle::try_current()
            .map_err(|_| Error::invalid("AQ must be used inside a tokio runtime"))?;
        store.install().await?;
        Ok(Arc::new(Self {
            store,
            config,
            signals: Arc::default(),
            closing: CancellationToken::new(),
            workers: TaskTracker::new(),
            admin_turn: tokio::sync::Mutex::default(),
            presence: presence::Presence::default(),
            holder: Holder::default(),
            outage: Arc::default(),
            register: Arc::default(),
            queues: queues::QueueCache::default(),
            transforms: transforms::TransformCache::default(),
            leases: lease::Leases::new(),
            sends: send::SendMerger::default(),
            claims: claims::ClaimMerger::default(),
            own_transactions: transactions::OwnTransactions::default(),
            background: background::Background::default(),
            writes: TaskTracker::new(),
            runtime,
            closed: tokio::sync::OnceCell::new(),
        }))
    }

    /// Stops fetching, lets the workers finish, hands back what is still held, and closes the store.
    /// `last_write` runs once the workers have finished.
    pub(crate) async fn close(self: &Arc<Self>, last_write: impl Future<Output = ()>) {
        let close = async || {
            self.closing.cancel();
            self.workers.close();
            self.workers.wait().await;
            last_write.await;
            self.writes.close();
            self.writes.wait().await;
            self.return_all_leases().await;
            self.stop_background().await;
            self.store.close().await;
        };
        self.closed.get_or_init(close).await;
    }

    /// Sends and transactions stay possible while workers finish, since handlers need them.
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.writes.is_closed() { Err(closed()) } else { Ok(()) }
    }

    /// Admits a write that commits by itself.
    pub(crate) fn check_can_write(&self) -> Result<()> {
        self.check_open()?;
        if self.store.capabilities().single_writer && self.is_inside_own_handler() {
            return Err(would_deadlock(
                "a write outside the handler's transaction would wait for that transaction; \
                 pass the transaction with in_tx",
            ));
        }
        Ok(())
    }
}

pub(crate) fn would_deadlock(why: &str) -> Error {
    Error::new(
        ErrorKind::WouldDeadlock,
        format!("this database has one writer at a time, so {why}"),
    )
}

/// Lends the transaction for one call.
pub(crate) fn lend<'a>(tx: &'a mut Tx<'_>) -> Tx<'a> {
    tx.as_mut().map(|connection| &mut **connection as &mut AnyConnection)
}

/// Whether a loop that outlives single calls should try again.
pub(crate) fn is_transient(error: &Error) -> bool {
    error.is_retryable() || error.kind() == ErrorKind::OutcomeUnknown
}

/// Whether a consumer or a runner should report the error and try again. Nobody can tell whether an
/// unknown failure of the database will pass, and a service that has stopped helps in neither case.
pub(crate) fn is_worth_retrying(error: &Error) -> bool {
    is_transient(error) || error.kind() == ErrorKind::Storage
}
