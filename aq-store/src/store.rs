//! A store as a whole, and its transactions.

use std::any::Any;
use std::time::Duration;

use aq_model::{Error, ErrorKind, Result};
use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::{
    AnyConnection, CatalogStore, CheckpointStore, ClientStore, ClockStore, ClusterStore, CopyKey,
    Finding, Format, HistoryStore, HomeStore, MessageStore, Micros, QueueRecord, RecurringStore,
    RoutineStore, Statistics, Token, TransferStore, UncheckedStore,
};

/// A database that holds queues. The compiler names the parts that a new one lacks.
///
/// If the future of any call, here or on one of its parts, is dropped, the call has happened wholly
/// or not at all.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// What an application passes to take part in its transaction.
    type Connection: Any + Send
    where
        Self: Sized;

    /// How it differs from other stores.
    fn capabilities(&self) -> Capabilities;

    /// Creates or migrates the schema. Any number of processes may do so at once.
    async fn install(&self) -> Result<()>;

    /// The schema's version, if it has versions. It works before [`install`](Store::install), and
    /// creates nothing.
    async fn format(&self) -> Result<Option<Format>>;

    /// Opens a transaction on a connection of the type [`Store::Connection`].
    async fn begin(&self) -> Result<Box<dyn StoreTransaction>>;

    /// The database's time, which is the only clock that AQ goes by.
    async fn now(&self) -> Result<Micros>;

    /// What is wrong with the database itself. `old_after` is how old a transaction may be.
    async fn diagnose(&self, old_after: Duration) -> Result<Vec<Finding>>;

    /// Closes the connections that the store opened itself.
    async fn close(&self);

    /// Its [`CatalogStore`].
    fn catalog(&self) -> &dyn CatalogStore;

    /// Its [`MessageStore`].
    fn messages(&self) -> &dyn MessageStore;

    /// Its [`ClientStore`].
    fn clients(&self) -> &dyn ClientStore;

    /// Its [`Statistics`].
    fn statistics(&self) -> &dyn Statistics;

    /// Its [`CheckpointStore`], if it has one.
    fn checkpoints(&self) -> Option<&dyn CheckpointStore>;

    /// Its [`HistoryStore`], if it has one.
    fn history(&self) -> Option<&dyn HistoryStore>;

    /// Its [`TransferStore`], if it has one.
    fn transfer(&self) -> Option<&dyn TransferStore>;

    /// Its [`RoutineStore`], if it has one.
    fn routines(&self) -> Option<&dyn RoutineStore>;

    /// Its [`HomeStore`], if it has one.
    fn home(&self) -> Option<&dyn HomeStore>;

    /// Its [`RecurringStore`], if it has one. Such a store has checkpoints too.
    fn recurring(&self) -> Option<&dyn RecurringStore>;

    /// Its [`ClockStore`], if it has one.
    fn clock(&self) -> Option<&dyn ClockStore>;

    /// Its [`UncheckedStore`], if SQL can send to it.
    fn unchecked(&self) -> Option<&dyn UncheckedStore> {
        None
    }

    /// Its [`ClusterStore`], if [`install`](Store::install) has found a cluster.
    fn cluster(&self) -> Option<&dyn ClusterStore> {
        None
    }
}

/// The differences between stores that the engine and the behaviour suite must allow for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Whether one open write transaction keeps all other writers out.
    pub single_writer: bool,
    /// Whether it takes a [`Proxy`](crate::Proxy) as the transaction in which to read the catalog, enqueue,
    /// amend, count misses and consume leases.
    pub takes_proxies: bool,
}

impl dyn Store {
    /// Its checkpoints, for a feature that cannot do without them.
    pub fn require_checkpoints(&self) -> Result<&dyn CheckpointStore> {
        self.checkpoints().ok_or_else(|| unsupported("checkpoints"))
    }

    /// Its history, for a feature that cannot do without it.
    pub fn require_history(&self) -> Result<&dyn HistoryStore> {
        self.history().ok_or_else(|| unsupported("snapshots"))
    }

    /// Its part for exports and imports.
    pub fn require_transfer(&self) -> Result<&dyn TransferStore> {
        self.transfer().ok_or_else(|| unsupported("exports and imports"))
    }

    /// Its part for recurring messages.
    pub fn require_recurring(&self) -> Result<&dyn RecurringStore> {
        self.recurring().ok_or_else(|| unsupported("recurring messages"))
    }

    /// Its clock, for a test that moves it.
    pub fn require_clock(&self) -> Result<&dyn ClockStore> {
        self.clock().ok_or_else(|| unsupported("moving its clock"))
    }

    /// Its stored functions, in order to call the one of this name.
    pub fn require_routines(&self, name: &str) -> Result<&dyn RoutineStore> {
        let text = || format!("this database has no stored functions, so it cannot call {name:?}");
        self.routines().ok_or_else(|| Error::new(ErrorKind::Unsupported, text()))
    }

    /// The times of its snapshots, oldest first; none if it keeps no history.
    pub async fn snapshot_times(&self) -> Result<Vec<Micros>> {
        let Some(history) = self.history() else { return Ok(Vec::new()) };
        history.snapshots().await
    }

    /// Whether it knows itself to be a copy.
    pub async fn is_copy(&self) -> Result<bool> {
        let Some(home) = self.home() else { return Ok(false) };
        home.is_copy().await
    }
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this store does not support {what}"))
}

/// A transaction that [`Store::begin`] opened. Dropping it rolls it back.
#[async_trait]
pub trait StoreTransaction: Send + 'static {
    /// The connection, which stays at one address.
    fn connection(&self) -> &AnyConnection;

    /// The connection, to run statements on.
    fn connection_mut(&mut self) -> &mut AnyConnection;

    /// Completes if the store learns that the transaction can never commit, as after a failover.
    /// A worker then cancels its handler, which may be waiting for a server that is gone.
    fn lost(&self) -> BoxFuture<'static, Error> {
        Box::pin(std::future::pending())
    }

    /// Gives a statement whose future was dropped a moment to finish. If it does not, this fails
    /// with [`still_running`](crate::still_running), and the transaction must be rolled back.
    async fn await_idle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Commits, or fails if the transaction can only be rolled back.
    async fn commit(self: Box<Self>) -> Result<()>;

    /// Offers to acknowledge these leases in the exchange that commits, and gives whether the store
    /// will. If one no longer holds, the commit then fails with [`lease_lost`](crate::lease_lost).
    fn acknowledge_at_commit(
        &mut self,
        _queue: &QueueRecord,
        _leases: &[(CopyKey, Token)],
    ) -> bool {
        false
    }

    /// Commits for a caller that will begin again at once. A store may begin that transaction in the
    /// same exchange, and give it.
    async fn commit_and_chain(self: Box<Self>) -> Result<Option<Box<dyn StoreTransaction>>> {
        self.commit().await.map(|()| None)
    }

    /// Undoes all the work so far but keeps others out, and gives whether it could. A store with
    /// one writer should, so that a rollback is counted before anyone takes its messages again.
    async fn restart(&mut self) -> bool {
        false
    }

    /// Rolls back. A statement whose future was dropped is ended, within a second or two.
    async fn rollback(self: Box<Self>) -> Result<()>;
}
