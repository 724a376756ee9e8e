//! A store that keeps everything in this process.

mod catalog;
mod checkpoints;
mod copies;
mod misses;
mod monitoring;
mod reads;
mod transfer;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio::sync::mpsc::Sender;
use tokio::sync::{Notify, broadcast};

use crate::api::opaque_debug;
use crate::store::{
    self, Catalog, Change, Checkpoint, Claim, ClientRecord, CopyKey, DeadGroupRecord,
    DefinitionRecord, FailureRecord, Failures, Found, Kept, Maintain, Micros, Miss, MissRecord,
    NewMessage, Position, PutCheckpoint, PutSnapshot, QueueId, QueueRecord, Roster, Sample, Scan,
    Settle, Signals, Store, StoreTransaction, TableRecord, Tx,
};
use crate::{AnyConnection, Body, Direction, Error, MessageId, Result, Stats, lock};

/// A store for tests, with real transactions and a clock that can be moved. Its URL is `memory:`.
///
/// Clones share their contents, as several clients of one database would.
#[derive(Clone, Default)]
pub struct MemoryStore {
    shared: Arc<Shared>,
}

opaque_debug!(MemoryStore);

/// An open transaction of a [`MemoryStore`], from [`Aq::begin`](crate::Aq::begin).
pub struct MemoryConnection {
    id: TxId,
    store: MemoryStore,
}

opaque_debug!(MemoryConnection);

struct Shared {
    db: Mutex<Db>,
    wake_ups: broadcast::Sender<QueueId>,
    transaction_ended: Notify,
    /// The store that a rehearsal is for.
    real: Option<Arc<dyn Store>>,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            db: Mutex::default(),
            wake_ups: broadcast::Sender::new(1024),
            transaction_ended: Notify::new(),
            real: None,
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
    revision: i64,
    tables: BTreeMap<i64, TableRecord>,
    queues: BTreeMap<QueueId, QueueRecord>,
    definitions: BTreeMap<(String, String), DefinitionRecord>,
    checkpoints: HashMap<(QueueId, String), Checkpoint>,
    copies: BTreeMap<CopyKey, copies::Entry>,
    /// The pending copies, in the order of delivery.
    lanes: HashMap<Lane, BTreeSet<Position>>,
    /// The pending copies of each group, in the order of arrival.
    groups: HashMap<(Lane, String), BTreeSet<(i64, CopyKey)>>,
    dedup_keys: HashMap<(QueueId, String), writes::DedupKey>,
    transactions: HashMap<TxId, writes::OpenTransaction>,
    /// When each client's heartbeat lapses.
    clients: HashMap<i64, Micros>,
    rosters: HashMap<i64, ClientRecord>,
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
            _ => Err(store::stale()),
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

    /// Moves the store's clock forward, so that a test need not wait for delays, expiry or
    /// retention. Live clients keep their leases.
    pub fn advance_clock(&self, by: Duration) {
        self.write(|db| {
            let by = micros(by).min((1 << 58) - db.clock_offset);
            db.clock_offset += by;
            db.clients.values_mut().for_each(|lapses_at| *lapses_at += by);
            db.woken.extend(db.queues.keys());
            db.maintain();
        });
    }

    pub(crate) fn from_url(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some((_, "" | "//")) => Ok(Self::new()),
            _ => Err(Error::invalid("nothing may follow \"memory:\" in a URL")),
        }
    }

    fn read(&self) -> MutexGuard<'_, Db> {
        lock(&self.shared.db)
    }

    fn write<R>(&self, change: impl FnOnce(&mut Db) -> R) -> R {
        let mut db = lock(&self.shared.db);
        let result = change(&mut db);
        for queue in std::mem::take(&mut db.woken) {
            // It fails only if nobody is watching.
            self.shared.wake_ups.send(queue).ok();
        }
        result
    }

    fn transaction_id(&self, tx: Tx<'_>) -> Result<Option<TxId>> {
        let Some(connection) = tx else { return Ok(None) };
        match connection.downcast_ref::<MemoryConnection>() {
            Some(open) if Arc::ptr_eq(&open.store.shared, &self.shared) => Ok(Some(open.id)),
            _ => Err(store::not_a_transaction::<MemoryConnection>()),
        }
    }
}

#[async_trait]
impl Store for MemoryStore {
    type Connection = MemoryConnection;

    async fn install(&self) -> Result<()> {
        Ok(())
    }

    async fn begin(&self) -> Result<Box<dyn StoreTransaction>> {
        Ok(Box::new(MemoryConnection { id: self.write(Db::begin), store: self.clone() }))
    }

    async fn catalog(&self, _: Tx<'_>, names: Option<&[String]>) -> Result<Catalog> {
        Ok(self.read().catalog(names))
    }

    async fn change(&self, revision: i64, changes: &[Change]) -> Result<()> {
        self.write(|db| db.change(revision, changes))
    }

    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        let tx = self.transaction_id(tx)?;
        loop {
            let ended = self.shared.transaction_ended.notified();
            match self.write(|db| db.enqueue(tx, queue, messages))? {
                Some(ids) => return Ok(ids),
                None => ended.await,
            }
        }
    }

    async fn claim(&self, tx: Tx<'_>, queue: &QueueRecord, claim: &Claim) -> Result<Found> {
        let tx = self.transaction_id(tx)?;
        self.write(|db| db.claim(tx, queue, claim))
    }

    async fn settle(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        settle: &Settle,
    ) -> Result<Vec<CopyKey>> {
        let tx = self.transaction_id(tx)?;
        self.write(|db| {
            let keys = db.settle(tx, queue.id, settle)?;
            for copy in settle.turned_down.iter().filter(|copy| keys.contains(&copy.key)) {
                db.count_turned_down(tx, copy.clone());
            }
            Ok(keys)
        })
    }

    async fn scan(&self, tx: Tx<'_>, queue: &QueueRecord, scan: &Scan) -> Result<Found> {
        let tx = self.transaction_id(tx)?;
        self.read().scan(tx, queue, scan)
    }

    async fn stats(&self, queue: &QueueRecord) -> Result<Vec<(Option<String>, Stats)>> {
        Ok(self.read().stats(queue.id))
    }

    async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, misses: &[Miss]) -> Result<()> {
        let tx = self.transaction_id(tx)?;
        self.write(|db| db.count_misses(tx, queue.id, misses));
        Ok(())
    }

    async fn misses(&self, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
        let db = self.read();
        Ok(queues.iter().flat_map(|queue| db.misses.read(*queue)).collect())
    }

    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64> {
        Ok(self.read().buffered_backlog(queue.id, sender))
    }

    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures> {
        let db = self.read();
        let after = cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(db.counter);
        let new = db.failures.iter().filter(|(number, of, _)| *number > after && *of == queue.id);
        let page = Vec::from_iter(new.take(FAILURES_IN_A_PAGE));
        let cursor = page.last().map_or(after, |(number, ..)| *number).to_string();
        Ok(Failures {
            failures: page.iter().map(|(.., failure)| failure.clone()).collect(),
            cursor,
        })
    }

    async fn is_idle(&self, queue: &QueueRecord, direction: Direction) -> Result<bool> {
        let is_this = |(id, way): &(QueueId, Direction)| {
            *id == queue.id && (direction == Direction::Both || direction == *way)
        };
        Ok(!self.read().transactions.values().flat_map(|open| &open.queues).any(is_this))
    }

    async fn heartbeat(&self, client: i64, ttl: Option<Duration>) -> Result<()> {
        self.write(|db| match ttl {
            Some(ttl) => db.clients.insert(client, db.now() + micros(ttl)),
            None => db.clients.remove(&client),
        });
        Ok(())
    }

    async fn heartbeat_with(&self, client: i64, ttl: Duration, roster: &Roster) -> Result<()> {
        self.write(|db| {
            let (roster, renewed_at) = (roster.clone(), db.now());
            db.clients.insert(client, renewed_at + micros(ttl));
            db.rosters.retain(|id, _| db.clients.contains_key(id));
            db.rosters.insert(client, ClientRecord { roster, renewed_at, ..Default::default() });
        });
        Ok(())
    }

    async fn clients(&self, queue: Option<&QueueRecord>) -> Result<Vec<ClientRecord>> {
        Ok(self.read().live_clients(queue.map(|queue| queue.id)))
    }

    async fn dead_groups(&self, queue: &QueueRecord, most: u32) -> Result<Vec<DeadGroupRecord>> {
        Ok(self.read().dead_groups(queue.id, most))
    }

    async fn prolong(&self, client: i64, ttl: Duration) -> Result<bool> {
        Ok(self.write(|db| {
            let now = db.now();
            let lapse = db.clients.get_mut(&client).filter(|lapse| **lapse > now);
            lapse.map(|lapse| *lapse = now.saturating_add(micros(ttl)).max(*lapse)).is_some()
        }))
    }

    async fn dead_clients(&self, clients: &[i64]) -> Result<Vec<i64>> {
        let db = self.read();
        let is_dead = |client: &i64| db.clients.get(client).is_none_or(|lapse| *lapse <= db.now());
        Ok(clients.iter().copied().filter(is_dead).collect())
    }

    async fn excuse_clients(&self, outage: Duration) -> Result<()> {
        self.write(|db| {
            let now = db.now();
            for (client, lapses_at) in &mut db.clients {
                let Some(record) = db.rosters.get_mut(client) else { continue };
                let excused = micros(outage).min(now - record.renewed_at).max(0);
                *lapses_at += excused;
                record.renewed_at += excused;
            }
        });
        Ok(())
    }

    async fn leases(&self, queue: &QueueRecord, client: i64) -> Result<Vec<(CopyKey, i64)>> {
        Ok(self.read().leases(queue.id, client))
    }

    async fn maintain(&self, _: Maintain) -> Result<Option<Maintain>> {
        self.write(Db::maintain);
        Ok(None)
    }

    async fn call_function(
        &self,
        name: &str,
        bodies: Vec<Body>,
        time: Duration,
    ) -> Result<Vec<Result<Body>>> {
        let real = self.shared.real.as_ref().ok_or_else(|| store::no_functions(name))?;
        real.call_function(name, bodies, time).await
    }

    async fn check_procedure(&self, name: &str) -> Result<String> {
        let real = self.shared.real.as_ref().ok_or_else(|| store::no_functions(name))?;
        real.check_procedure(name).await
    }

    async fn dump(&self, queue: &QueueRecord, to: Sender<Kept>) -> Result<()> {
        let contents = self.read().dump(queue);
        for kept in contents {
            to.send(kept).await.map_err(|_| crate::engine::closed())?;
        }
        Ok(())
    }

    async fn restore(
        &self,
        tx: &mut AnyConnection,
        queue: &QueueRecord,
        all: &[Kept],
    ) -> Result<()> {
        let tx = self.transaction_id(Some(tx))?.unwrap_or_default();
        self.write(|db| db.restore(tx, queue, all))
    }

    async fn watch(&self, signals: &Signals) -> Result<()> {
        let mut wake_ups = self.shared.wake_ups.subscribe();
        signals.wake_all();
        loop {
            match wake_ups.recv().await {
                Ok(queue) => signals.wake(queue),
                Err(_) => signals.wake_all(),
            }
        }
    }

    async fn now(&self) -> Result<Micros> {
        Ok(self.read().now())
    }

    async fn checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<Checkpoint> {
        Ok(self.read().checkpoint(queue.id, name))
    }

    async fn put_checkpoint(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        put: &PutCheckpoint,
    ) -> Result<Option<Micros>> {
        let tx = self.transaction_id(tx)?;
        loop {
            let ended = self.shared.transaction_ended.notified();
            match self.write(|db| db.put_checkpoint(tx, queue.id, put)) {
                Some(written) => return Ok(written),
                None => ended.await,
            }
        }
    }

    async fn snapshots(&self) -> Result<Vec<Micros>> {
        Ok(self.read().snapshots.keys().copied().collect())
    }

    async fn samples(&self, times: &[Micros], queue: Option<QueueId>) -> Result<Vec<Sample>> {
        Ok(self.read().samples(times, queue))
    }

    async fn put_snapshot(&self, put: &PutSnapshot) -> Result<bool> {
        Ok(self.write(|db| db.put_snapshot(put)))
    }

    async fn close(&self) {}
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
