//! A store that wraps another, and counts the bytes of the bodies that are sent to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use aq::store::{
    Catalog, Change, Claim, CopyKey, Failures, Found, Maintain, NewMessage, QueueRecord, Scan,
    Settle, Signals, Store, StoreTransaction, Tx, async_trait,
};
use aq::{Config, Direction, Error, ErrorKind, MemoryStore, MessageId, Result, Stats};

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

    fn wrapped(&self) -> Option<&dyn Store> {
        Some(&self.inner)
    }

    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        let ids = self.inner.enqueue(tx, queue, messages).await?;
        let bytes = messages.iter().map(|new| new.message.body.len()).sum();
        self.meter.0.fetch_add(bytes, Ordering::Relaxed);
        Ok(ids)
    }

    async fn install(&self) -> Result<()> {
        self.inner.install().await
    }

    async fn begin(&self) -> Result<Box<dyn StoreTransaction>> {
        self.inner.begin().await
    }

    async fn catalog(&self, tx: Tx<'_>, names: Option<&[String]>) -> Result<Catalog> {
        self.inner.catalog(tx, names).await
    }

    async fn change(&self, revision: i64, changes: &[Change]) -> Result<()> {
        self.inner.change(revision, changes).await
    }

    async fn claim(&self, tx: Tx<'_>, queue: &QueueRecord, claim: &Claim) -> Result<Found> {
        self.inner.claim(tx, queue, claim).await
    }

    async fn settle(&self, tx: Tx<'_>, queue: &QueueRecord, how: &Settle) -> Result<Vec<CopyKey>> {
        self.inner.settle(tx, queue, how).await
    }

    async fn scan(&self, tx: Tx<'_>, queue: &QueueRecord, scan: &Scan) -> Result<Found> {
        self.inner.scan(tx, queue, scan).await
    }

    async fn stats(&self, queue: &QueueRecord) -> Result<Vec<(Option<String>, Stats)>> {
        self.inner.stats(queue).await
    }

    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64> {
        self.inner.buffered_backlog(queue, sender).await
    }

    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures> {
        self.inner.failures(queue, cursor).await
    }

    async fn is_idle(&self, queue: &QueueRecord, direction: Direction) -> Result<bool> {
        self.inner.is_idle(queue, direction).await
    }

    async fn heartbeat(&self, client: i64, ttl: Option<Duration>) -> Result<()> {
        self.inner.heartbeat(client, ttl).await
    }

    async fn leases(&self, queue: &QueueRecord, client: i64) -> Result<Vec<(CopyKey, i64)>> {
        self.inner.leases(queue, client).await
    }

    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>> {
        self.inner.maintain(share).await
    }

    async fn watch(&self, signals: &Signals) -> Result<()> {
        self.inner.watch(signals).await
    }

    async fn close(&self) {
        self.inner.close().await
    }
}
