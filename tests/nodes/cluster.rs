//! A cluster in memory, whose worker can be down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aq::store::{
    Capabilities, Catalog, CatalogStore, CauseRecord, Checkpoint, CheckpointStore, ClientStore,
    ClockStore, ClusterStore, Counts, DeadGroupRecord, Failed, Failures, Finding, Format,
    HistoryStore, HoldRecord, HomeStore, MessageStore, Micros, Miss, MissRecord, NodeRecord,
    PutCheckpoint, QueueId, QueueRecord, RecurringStore, RetryCount, RoutineStore, Statistics,
    Store, StoreTransaction, TableRecord, TransferStore, Tx, Via, async_trait,
};
use aq::{Error, ErrorKind, MemoryConnection, MemoryStore, MessageId, Result};

pub(crate) const COORDINATOR: &str = "main:5432";
pub(crate) const WORKER: &str = "worker:5432";

/// Only its statistics and checkpoints fail for the queues of a worker that is down.
#[derive(Clone)]
pub(crate) struct Cluster {
    memory: MemoryStore,
    is_worker_down: Arc<AtomicBool>,
    is_worker_removed: Arc<AtomicBool>,
}

impl Cluster {
    pub(crate) fn new() -> Self {
        let (real, nodes) = (Arc::new(MemoryStore::new()), [COORDINATOR, WORKER].map(String::from));
        let memory = MemoryStore::standing_in(real, Catalog::default(), nodes.into());
        Self { memory, is_worker_down: Arc::default(), is_worker_removed: Arc::default() }
    }

    pub(crate) fn set_worker_down(&self, is_down: bool) {
        self.is_worker_down.store(is_down, Ordering::SeqCst);
    }

    /// The worker is then down, and not among the nodes either.
    pub(crate) fn remove_worker(&self) {
        self.set_worker_down(true);
        self.is_worker_removed.store(true, Ordering::SeqCst);
    }

    fn is_down(&self, node: Option<&str>) -> bool {
        node == Some(WORKER) && self.is_worker_down.load(Ordering::SeqCst)
    }

    async fn reach(&self, ids: Vec<QueueId>) -> Result<&MemoryStore> {
        let mut queues = self.memory.read(Via::Pool, None).await?.queues.into_iter();
        match queues
            .any(|it| ids.contains(&it.id) && self.is_down(it.table.settings.node.as_deref()))
        {
            true => Err(Error::new(ErrorKind::Unavailable, "the worker is down")),
            false => Ok(&self.memory),
        }
    }
}

fn ids(queues: &[QueueRecord]) -> Vec<QueueId> {
    queues.iter().map(|queue| queue.id).collect()
}

#[async_trait]
impl ClusterStore for Cluster {
    async fn nodes(&self) -> Result<Vec<NodeRecord>> {
        let mut nodes = self.memory.nodes().await?;
        nodes.retain(|node| {
            node.address != WORKER || !self.is_worker_removed.load(Ordering::SeqCst)
        });
        for node in &mut nodes {
            node.trouble = self.is_down(Some(&node.address)).then(|| "no answer".to_owned());
        }
        Ok(nodes)
    }

    async fn node_of(&self, queue: &QueueRecord) -> Result<Arc<dyn Store>> {
        self.reach(vec![queue.id]).await?.node_of(queue).await
    }

    async fn move_table(&self, table: &TableRecord, node: &str) -> Result<()> {
        self.memory.move_table(table, node).await
    }
}

#[async_trait]
impl CheckpointStore for Cluster {
    async fn checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<Checkpoint> {
        self.reach(vec![queue.id]).await?.checkpoint(queue, name).await
    }

    async fn put_checkpoint(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        put: &PutCheckpoint,
    ) -> Result<Option<Micros>> {
        self.reach(vec![queue.id]).await?.put_checkpoint(tx, queue, put).await
    }
}

#[async_trait]
impl Statistics for Cluster {
    async fn counts(&self, queues: &[QueueRecord]) -> Result<Vec<Counts>> {
        self.reach(ids(queues)).await?.counts(queues).await
    }

    async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, all: &[Miss]) -> Result<()> {
        self.reach(vec![queue.id]).await?.count_misses(tx, queue, all).await
    }

    async fn misses(&self, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
        self.reach(queues.to_vec()).await?.misses(queues).await
    }

    async fn forget_causes(&self, queue: QueueId) -> Result<()> {
        self.reach(vec![queue]).await?.forget_causes(queue).await
    }

    async fn longest_hold(&self, queue: &QueueRecord, least: Micros) -> Result<Option<HoldRecord>> {
        self.reach(vec![queue.id]).await?.longest_hold(queue, least).await
    }

    async fn dead_groups(&self, queue: &QueueRecord, most: u32) -> Result<Vec<DeadGroupRecord>> {
        self.reach(vec![queue.id]).await?.dead_groups(queue, most).await
    }

    async fn causes(&self, queue: &QueueRecord, failed: Failed) -> Result<Vec<CauseRecord>> {
        self.reach(vec![queue.id]).await?.causes(queue, failed).await
    }

    async fn retrying(&self, queues: &[QueueRecord]) -> Result<Vec<RetryCount>> {
        self.reach(ids(queues)).await?.retrying(queues).await
    }

    async fn locate(
        &self,
        queues: &[QueueRecord],
        id: Option<MessageId>,
        correlation: &str,
    ) -> Result<Vec<QueueId>> {
        self.reach(ids(queues)).await?.locate(queues, id, correlation).await
    }

    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures> {
        self.reach(vec![queue.id]).await?.failures(queue, cursor).await
    }
}

#[async_trait]
impl Store for Cluster {
    type Connection = MemoryConnection;

    fn cluster(&self) -> Option<&dyn ClusterStore> {
        Some(self)
    }

    fn statistics(&self) -> &dyn Statistics {
        self
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        Some(self)
    }

    fn capabilities(&self) -> Capabilities {
        self.memory.capabilities()
    }

    async fn install(&self) -> Result<()> {
        self.memory.install().await
    }

    async fn format(&self) -> Result<Option<Format>> {
        self.memory.format().await
    }

    async fn begin(&self) -> Result<Box<dyn StoreTransaction>> {
        self.memory.begin().await
    }

    async fn now(&self) -> Result<Micros> {
        self.memory.now().await
    }

    async fn diagnose(&self, patience: Duration) -> Result<Vec<Finding>> {
        self.memory.diagnose(patience).await
    }

    async fn close(&self) {}

    fn catalog(&self) -> &dyn CatalogStore {
        &self.memory
    }

    fn messages(&self) -> &dyn MessageStore {
        &self.memory
    }

    fn clients(&self) -> &dyn ClientStore {
        &self.memory
    }

    fn history(&self) -> Option<&dyn HistoryStore> {
        self.memory.history()
    }

    fn transfer(&self) -> Option<&dyn TransferStore> {
        self.memory.transfer()
    }

    fn routines(&self) -> Option<&dyn RoutineStore> {
        None
    }

    fn home(&self) -> Option<&dyn HomeStore> {
        None
    }

    fn recurring(&self) -> Option<&dyn RecurringStore> {
        self.memory.recurring()
    }

    fn clock(&self) -> Option<&dyn ClockStore> {
        None
    }
}
