//! A store that wraps another, and counts the bytes of the bodies that are sent to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use aq::store::{
    Amend, Capabilities, CatalogStore, CheckpointStore, Claim, ClientStore, ClockStore,
    ClusterStore, CopyKey, Finding, Format, Found, HistoryStore, HomeStore, Maintain, MessageStore,
    Micros, NewMessage, QueueRecord, RecurringStore, RoutineStore, Scan, Settle, Signals,
    Statistics, Store, StoreTransaction, TransferStore, Tx, UncheckedStore, async_trait,
};
use aq::{Config, Direction, Error, ErrorKind, MemoryStore, MessageId, Result};

/// The count, which any number of stores may share.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<AtomicUsize>);

impl Meter {
    /// The bytes so far, whether or not their transactions have committed.
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Counts what is sent to `inner`.
    pub fn wrap<S>(&self, inner: S) -> Metered<S> {
        Metered { inner, meter: self.clone() }
    }

    /// Has the URL `metered:memory` open a store in memory that this meter counts.
    pub fn add_scheme(&self, config: Config) -> Config {
        let meter = self.clone();
        config.scheme("metered", move |url| {
            std::future::ready(match url.split_once(':') {
                Some((_, "memory")) => Ok(meter.wrap(MemoryStore::new())),
                _ => Err(Error::new(ErrorKind::InvalidInput, "the URL must be metered:memory")),
            })
        })
    }
}

/// A store with a [`Meter`].
#[derive(Debug)]
pub struct Metered<S> {
    inner: S,
    meter: Meter,
}

#[async_trait]
impl<S: Store> Store for Metered<S> {
    type Connection = S::Connection;

    fn messages(&self) -> &dyn MessageStore {
        self
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn install(&self) -> Result<()> {
        self.inner.install().await
    }

    async fn format(&self) -> Result<Option<Format>> {
        self.inner.format().await
    }

    async fn begin(&self) -> Result<Box<dyn StoreTransaction>> {
        self.inner.begin().await
    }

    async fn now(&self) -> Result<Micros> {
        self.inner.now().await
    }

    async fn diagnose(&self, old_after: Duration) -> Result<Vec<Finding>> {
        self.inner.diagnose(old_after).await
    }

    async fn close(&self) {
        self.inner.close().await
    }

    fn catalog(&self) -> &dyn CatalogStore {
        self.inner.catalog()
    }

    fn clients(&self) -> &dyn ClientStore {
        self.inner.clients()
    }

    fn statistics(&self) -> &dyn Statistics {
        self.inner.statistics()
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        self.inner.checkpoints()
    }

    fn history(&self) -> Option<&dyn HistoryStore> {
        self.inner.history()
    }

    fn transfer(&self) -> Option<&dyn TransferStore> {
        self.inner.transfer()
    }

    fn routines(&self) -> Option<&dyn RoutineStore> {
        self.inner.routines()
    }

    fn home(&self) -> Option<&dyn HomeStore> {
        self.inner.home()
    }

    fn recurring(&self) -> Option<&dyn RecurringStore> {
        self.inner.recurring()
    }

    fn clock(&self) -> Option<&dyn ClockStore> {
        self.inner.clock()
    }

    fn unchecked(&self) -> Option<&dyn UncheckedStore> {
        self.inner.unchecked()
    }

    fn cluster(&self) -> Option<&dyn ClusterStore> {
        self.inner.cluster()
    }
}

#[async_trait]
impl<S: Store> MessageStore for Metered<S> {
    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        let ids = self.inner.messages().enqueue(tx, queue, messages).await?;
        let bytes = messages.iter().map(|new| new.message.body.len()).sum();
        self.meter.0.fetch_add(bytes, Ordering::Relaxed);
        Ok(ids)
    }

    async fn amend(&self, tx: Tx<'_>, queue: &QueueRecord, amend: &Amend) -> Result<bool> {
        self.inner.messages().amend(tx, queue, amend).await
    }

    async fn claim(&self, tx: Tx<'_>, queue: &QueueRecord, claim: &Claim) -> Result<Found> {
        self.inner.messages().claim(tx, queue, claim).await
    }

    async fn settle(&self, tx: Tx<'_>, queue: &QueueRecord, how: &Settle) -> Result<Vec<CopyKey>> {
        self.inner.messages().settle(tx, queue, how).await
    }

    async fn scan(&self, tx: Tx<'_>, queue: &QueueRecord, scan: &Scan) -> Result<Found> {
        self.inner.messages().scan(tx, queue, scan).await
    }

    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64> {
        self.inner.messages().buffered_backlog(queue, sender).await
    }

    async fn is_idle(&self, queue: &QueueRecord, direction: Direction) -> Result<bool> {
        self.inner.messages().is_idle(queue, direction).await
    }

    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>> {
        self.inner.messages().maintain(share).await
    }

    async fn watch(&self, signals: &Signals) -> Result<()> {
        self.inner.messages().watch(signals).await
    }
}
