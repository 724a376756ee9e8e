//! The policy that every store shares, behind the public handles of `api` and `admin`.

mod background;
mod claims;
mod filter;
mod holder;
mod lease;
mod members;
mod merger;
mod notification;
mod outage;
mod prepare;
mod presence;
mod propagation;
mod queues;
mod request_keys;
mod roster;
mod routing;
mod runner;
mod scan;
mod send;
mod sieve;
mod take;
mod transactions;
mod transforms;
mod wait;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use filter::{Filter, Matcher};
pub use holder::Holder;
pub(crate) use holder::Member;
pub(crate) use lease::detached::Untold;
pub(crate) use lease::{Lease, failure};
pub(crate) use members::HeldMembers;
pub(crate) use notification::{Memory, Sink, Watch};
pub(crate) use propagation::route_checkpoint;
pub(crate) use queues::{JSON_SCHEMA, QueueState, Reloads, TRANSFORMS};
pub use request_keys::RequestKey;
pub(crate) use roster::Attendance;
pub use roster::host_name;
pub(crate) use runner::{Duties, Progress};
pub(crate) use scan::{Pager, Seen};
pub(crate) use send::SendOptions;
pub(crate) use take::{Amount, Leased, Selection, Source};
pub(crate) use transactions::OwnTransaction;
pub(crate) use transforms::check_source;
pub(crate) use wait::{Backoff, Look};

use crate::store::{Signals, Store, Tx};
use crate::{AnyConnection, Config, Error, ErrorKind, Result};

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
    pub(crate) async fn start(store: Arc<dyn Store>, config: Config) -> Result<Arc<Self>> {
        let engine = Self::onlooker(store, config).await?;
        crate::Admin::new(engine.clone()).notice_copy().await;
        engine.start_time_manager();
        engine.start_sweeper();
        Ok(engine)
    }

    /// One that expires no message, and ends no lease or reservation of others.
    pub(crate) async fn onlooker(store: Arc<dyn Store>, config: Config) -> Result<Arc<Self>> {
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
    pub(crate) async fn close(self: &Arc<Self>) {
        let close = async || {
            self.closing.cancel();
            self.workers.close();
            self.workers.wait().await;
            self.release_reservations().await;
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
        if self.store.has_single_writer() && self.is_inside_own_handler() {
            return Err(would_deadlock(
                "a write outside the handler's transaction would wait for that transaction; \
                 pass the transaction with in_tx",
            ));
        }
        Ok(())
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the AQ handle is closed")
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
