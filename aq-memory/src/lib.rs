//! A store that keeps everything in this process.

mod amendments;
mod catalog;
mod checkpoints;
mod clock;
mod cluster;
mod copies;
mod delivery_limits;
mod failed;
mod misses;
mod monitoring;
mod reads;
mod recurring;
mod store;
mod transfer;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aq_model::{Error, Result};
use aq_store::{
    AnyConnection, Checkpoint, ClientId, ClientRecord, CopyKey, DefinitionRecord, FailureRecord,
    Micros, Position, QueueId, QueueRecord, Sample, Store, StoreTransaction, TableRecord, Tx,
};
use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, broadcast};

/// A store for tests, with real transactions and a clock that can be moved. Its URL is `memory:`.
///
/// Clones share their contents, as several clients of one database would.
#[derive(Clone, Default)]
pub struct MemoryStore {
    shared: Arc<Shared>,
}

aq_model::opaque_debug!(MemoryStore);

/// An open transaction of a [`MemoryStore`], from `Aq::begin`.
pub struct MemoryConnection {
    id: TxId,
    store: MemoryStore,
}

aq_model::opaque_debug!(MemoryConnection);

struct Shared {
    db: Mutex<Db>,
    wake_ups: broadcast::Sender<QueueId>,
    transaction_ended: Notify,
    /// The store that a rehearsal is for.
    real: Option<Arc<dyn Store>>,
    is_cluster: bool,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            db: Mutex::default(),
            wake_ups: broadcast::Sender::new(1024),
            transaction_ended: Notify::new(),
            real: None,
            is_cluster: false,
        }
    }
}

const FAILURES_IN_A_PAGE: usize = 1000;

type TxId = i64;

/// A queue and the name under which it is read.
type Lane = (QueueId, String);

#[derive(Default)]
struct Db {
    /// The source of every id, version and arrival number.
    counter: i64,
    clock_offset: Micros,
    is_clock_movable: bool,
    revision: i64,
    /// The addresses of the cluster that a rehearsal is for, the coordinator first.
    nodes: Vec<String>,
    tables: BTreeMap<i64, TableRecord>,
    queues: BTreeMap<QueueId, QueueRecord>,
    definitions: BTreeMap<(String, String), DefinitionRecord>,
    checkpoints: HashMap<(QueueId, String), Checkpoint>,
    copies: BTreeMap<CopyKey, copies::Entry>,
    /// The pending copies, in the order of delivery.
    lanes: HashMap<Lane, BTreeSet<Position>>,
    /// The pending copies of each group, in the order of arrival.
    groups: HashMap<(Lane, String), BTreeSet<(i64, CopyKey)>>,
    /// The numbers of the messages of which one copy has been consumed while others are left.
    partly_consumed: BTreeSet<i64>,
    /// Of each rate limit, by queue, scope and gap.
    last_tickets: HashMap<(QueueId, String, Micros), Micros>,
    dedup_keys: HashMap<(QueueId, String), writes::DedupKey>,
    transactions: HashMap<TxId, writes::OpenTransaction>,
    /// When each client's heartbeat lapses.
    clients: HashMap<ClientId, Micros>,
    rosters: HashMap<ClientId, ClientRecord>,
    snapshots: BTreeMap<Micros, Vec<Sample>>,
    /// Enqueued and dequeued, for each queue and, under a name, each consumer.
    totals: HashMap<(QueueId, Option<String>), (u64, u64)>,
    failures: VecDeque<(i64, QueueId, FailureRecord)>,
    misses: misses::Misses,
    /// Queues to wake when the lock is released.
    woken: BTreeSet<QueueId>,
}

impl Db {
    fn next_number(&mut self) -> i64 {
        self.counter += 1;
        self.counter
    }

    fn now(&self) -> Micros {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        micros(since_epoch).saturating_add(self.clock_offset)
    }

    fn check_version(&self, queue: &QueueRecord) -> Result<()> {
        match self.queues.get(&queue.id) {
            Some(stored) if stored.version == queue.version => Ok(()),
            _ => Err(aq_store::stale()),
        }
    }
}

fn micros(span: Duration) -> Micros {
    span.as_micros().min(1 << 58).try_into().unwrap_or_default()
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// The store for the URL `memory:`.
    pub fn from_url(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some((_, "" | "//")) => Ok(Self::new()),
            _ => Err(Error::invalid("nothing may follow \"memory:\" in a URL")),
        }
    }

    fn db(&self) -> MutexGuard<'_, Db> {
        self.shared.db.lock()
    }

    fn write<R>(&self, change: impl FnOnce(&mut Db) -> R) -> R {
        let mut db = self.shared.db.lock();
        let result = change(&mut db);
        for queue in std::mem::take(&mut db.woken) {
            // It fails only if nobody is watching.
            self.shared.wake_ups.send(queue).ok();
        }
        result
    }

    /// Tries a change again after each transaction that ends, for as long as it answers `None`.
    async fn write_when_unlocked<R>(
        &self,
        change: impl Fn(&mut Db) -> Result<Option<R>>,
    ) -> Result<R> {
        loop {
            let ended = self.shared.transaction_ended.notified();
            if let Some(result) = self.write(&change)? {
                return Ok(result);
            }
            ended.await;
        }
    }

    fn transaction_id(&self, tx: Tx<'_>) -> Result<Option<TxId>> {
        let Some(connection) = tx else { return Ok(None) };
        match connection.downcast_ref::<MemoryConnection>() {
            Some(open) if Arc::ptr_eq(&open.store.shared, &self.shared) => Ok(Some(open.id)),
            _ => Err(aq_store::not_a_transaction::<MemoryConnection>()),
        }
    }
}

#[async_trait]
impl StoreTransaction for MemoryConnection {
    fn connection(&self) -> &AnyConnection {
        self
    }

    fn connection_mut(&mut self) -> &mut AnyConnection {
        self
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.store.write(|db| db.commit(self.id))
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl Drop for MemoryConnection {
    fn drop(&mut self) {
        self.store.write(|db| db.roll_back(self.id));
        self.store.shared.transaction_ended.notify_waiters();
    }
}
