//! The contract, on the tables in memory.

use std::time::Duration;

use aq_model::{MessageId, Result};
use aq_store::{
    Amend, AnyConnection, Capabilities, Catalog, CatalogStore, CauseRecord, Change, Checkpoint,
    CheckpointStore, Claim, ClientId, ClientRecord, ClientStore, ClockStore, ClusterStore, CopyKey,
    Counts, DeadGroupRecord, Direction, ExportRecord, Failed, Failures, Finding, Format, Found,
    HistoryStore, HoldRecord, HomeStore, Maintain, MessageStore, Micros, Miss, MissRecord,
    NewMessage, PutCheckpoint, PutSnapshot, QueueId, QueueRecord, RecurringStore, RetryCount,
    Roster, RoutineStore, Sample, Scan, Settle, Signals, Statistics, Store, StoreTransaction,
    Token, TransferStore, Tx, Via,
};
use async_trait::async_trait;
use tokio::sync::mpsc::Sender;

use crate::{Db, FAILURES_IN_A_PAGE, MemoryConnection, MemoryStore, micros};

#[async_trait]
impl Store for MemoryStore {
    type Connection = MemoryConnection;

    fn capabilities(&self) -> Capabilities {
        Capabilities { single_writer: false, takes_proxies: false }
    }

    async fn install(&self) -> Result<()> {
        Ok(())
    }

    async fn format(&self) -> Result<Option<Format>> {
        Ok(None)
    }

    async fn begin(&self) -> Result<Box<dyn StoreTransaction>> {
        Ok(Box::new(MemoryConnection { id: self.write(Db::begin), store: self.clone() }))
    }

    async fn now(&self) -> Result<Micros> {
        Ok(self.db().now())
    }

    async fn diagnose(&self, _: Duration) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    async fn close(&self) {}

    fn catalog(&self) -> &dyn CatalogStore {
        self
    }

    fn messages(&self) -> &dyn MessageStore {
        self
    }

    fn clients(&self) -> &dyn ClientStore {
        self
    }

    fn statistics(&self) -> &dyn Statistics {
        self
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        Some(self)
    }

    fn history(&self) -> Option<&dyn HistoryStore> {
        Some(self)
    }

    fn transfer(&self) -> Option<&dyn TransferStore> {
        Some(self)
    }

    fn routines(&self) -> Option<&dyn RoutineStore> {
        self.shared.real.as_ref()?.routines()
    }

    fn home(&self) -> Option<&dyn HomeStore> {
        None
    }

    fn recurring(&self) -> Option<&dyn RecurringStore> {
        Some(self)
    }

    fn clock(&self) -> Option<&dyn ClockStore> {
        Some(self)
    }

    fn cluster(&self) -> Option<&dyn ClusterStore> {
        self.shared.is_cluster.then_some(self)
    }
}

#[async_trait]
impl CatalogStore for MemoryStore {
    async fn read(&self, _: Via<'_>, names: Option<&[String]>) -> Result<Catalog> {
        Ok(self.db().catalog(names))
    }

    async fn change(&self, revision: i64, changes: &[Change]) -> Result<()> {
        self.write(|db| db.change(revision, changes))
    }
}

#[async_trait]
impl MessageStore for MemoryStore {
    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        let tx = self.transaction_id(tx)?;
        self.write_when_unlocked(|db| db.enqueue(tx, queue, messages)).await
    }

    async fn amend(&self, tx: Tx<'_>, queue: &QueueRecord, amend: &Amend) -> Result<bool> {
        let tx = self.transaction_id(tx)?;
        self.write_when_unlocked(|db| db.amend(tx, queue, amend)).await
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
        self.db().scan(tx, queue, scan)
    }

    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64> {
        Ok(self.db().buffered_backlog(queue.id, sender))
    }

    async fn is_idle(&self, queue: &QueueRecord, direction: Direction) -> Result<bool> {
        let is_this = |(id, way): &(QueueId, Direction)| {
            *id == queue.id && (direction == Direction::Both || direction == *way)
        };
        Ok(!self.db().transactions.values().flat_map(|open| &open.queues).any(is_this))
    }

    async fn maintain(&self, _: Maintain) -> Result<Option<Maintain>> {
        self.write(Db::maintain);
        Ok(None)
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
}

#[async_trait]
impl ClientStore for MemoryStore {
    async fn heartbeat(
        &self,
        client: ClientId,
        ttl: Duration,
        roster: Option<&Roster>,
    ) -> Result<()> {
        self.write(|db| {
            let renewed_at = db.now();
            db.clients.insert(client, renewed_at + micros(ttl));
            if let Some(roster) = roster.cloned() {
                db.rosters.retain(|id, _| db.clients.contains_key(id));
                db.rosters
                    .insert(client, ClientRecord { roster, renewed_at, ..Default::default() });
            }
        });
        Ok(())
    }

    async fn leave(&self, client: ClientId) -> Result<()> {
        self.write(|db| db.clients.remove(&client));
        Ok(())
    }

    async fn prolong(&self, client: ClientId, ttl: Duration) -> Result<bool> {
        Ok(self.write(|db| {
            let now = db.now();
            let lapse = db.clients.get_mut(&client).filter(|lapse| **lapse > now);
            lapse.map(|lapse| *lapse = now.saturating_add(micros(ttl)).max(*lapse)).is_some()
        }))
    }

    async fn live(&self, queue: Option<&QueueRecord>) -> Result<Vec<ClientRecord>> {
        Ok(self.db().live_clients(queue.map(|queue| queue.id)))
    }

    async fn dead_clients(&self, clients: &[ClientId]) -> Result<Vec<ClientId>> {
        let db = self.db();
        let is_dead =
            |client: &ClientId| db.clients.get(client).is_none_or(|lapse| *lapse <= db.now());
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

    async fn leases(&self, queue: &QueueRecord, client: ClientId) -> Result<Vec<(CopyKey, Token)>> {
        Ok(self.db().leases(queue.id, client))
    }
}

#[async_trait]
impl Statistics for MemoryStore {
    async fn counts(&self, queues: &[QueueRecord]) -> Result<Vec<Counts>> {
        let db = self.db();
        let of_queue = |id| db.stats(id).into_iter().map(move |(name, stats)| (id, name, stats));
        Ok(queues.iter().flat_map(|queue| of_queue(queue.id)).collect())
    }

    async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, misses: &[Miss]) -> Result<()> {
        let tx = self.transaction_id(tx)?;
        self.write(|db| db.count_misses(tx, queue.id, misses));
        Ok(())
    }

    async fn misses(&self, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
        let db = self.db();
        Ok(queues.iter().flat_map(|queue| db.misses.read(*queue)).collect())
    }

    async fn forget_causes(&self, queue: QueueId) -> Result<()> {
        self.write(|db| db.misses.forget_causes(queue));
        Ok(())
    }

    async fn longest_hold(
        &self,
        queue: &QueueRecord,
        at_least: Micros,
    ) -> Result<Option<HoldRecord>> {
        Ok(self.db().longest_hold(queue.id, at_least))
    }

    async fn causes(&self, queue: &QueueRecord, failed: Failed) -> Result<Vec<CauseRecord>> {
        Ok(self.db().causes(queue, failed))
    }

    async fn retrying(&self, queues: &[QueueRecord]) -> Result<Vec<RetryCount>> {
        Ok(self.db().retrying(queues))
    }

    async fn locate(
        &self,
        _: &[QueueRecord],
        id: Option<MessageId>,
        correlation: &str,
    ) -> Result<Vec<QueueId>> {
        Ok(self.db().locate(id, correlation))
    }

    async fn dead_groups(&self, queue: &QueueRecord, most: u32) -> Result<Vec<DeadGroupRecord>> {
        Ok(self.db().dead_groups(queue.id, most))
    }

    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures> {
        let db = self.db();
        let after = cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(db.counter);
        let new = db.failures.iter().filter(|(number, of, _)| *number > after && *of == queue.id);
        let page = Vec::from_iter(new.take(FAILURES_IN_A_PAGE));
        let cursor = page.last().map_or(after, |(number, ..)| *number).to_string();
        Ok(Failures {
            failures: page.iter().map(|(.., failure)| failure.clone()).collect(),
            cursor,
        })
    }
}

#[async_trait]
impl CheckpointStore for MemoryStore {
    async fn checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<Checkpoint> {
        Ok(self.db().checkpoint(queue.id, name))
    }

    async fn put_checkpoint(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        put: &PutCheckpoint,
    ) -> Result<Option<Micros>> {
        let tx = self.transaction_id(tx)?;
        self.write_when_unlocked(|db| Ok(db.put_checkpoint(tx, queue.id, put))).await
    }
}

#[async_trait]
impl HistoryStore for MemoryStore {
    async fn snapshots(&self) -> Result<Vec<Micros>> {
        Ok(self.db().snapshots.keys().copied().collect())
    }

    async fn samples(&self, times: &[Micros], queue: Option<QueueId>) -> Result<Vec<Sample>> {
        Ok(self.db().samples(times, queue))
    }

    async fn put_snapshot(&self, put: &PutSnapshot) -> Result<bool> {
        Ok(self.write(|db| db.put_snapshot(put)))
    }
}

#[async_trait]
impl TransferStore for MemoryStore {
    async fn dump(&self, queue: &QueueRecord, to: Sender<ExportRecord>) -> Result<()> {
        let contents = self.db().dump(queue);
        for kept in contents {
            to.send(kept).await.map_err(|_| aq_store::closed())?;
        }
        Ok(())
    }

    async fn restore(
        &self,
        tx: &mut AnyConnection,
        queue: &QueueRecord,
        all: &[ExportRecord],
    ) -> Result<()> {
        let tx = self.transaction_id(Some(tx))?.unwrap_or_default();
        self.write(|db| db.restore(tx, queue, all))
    }
}
