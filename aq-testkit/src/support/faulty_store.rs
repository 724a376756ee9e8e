//! A wrapper around the store under test, whose calls fail by a plan.

use std::sync::Arc;
use std::time::Duration;

use aq_core::monitoring::Finding;
use aq_core::store::{
    ANY_NODE, Amend, Capabilities, Catalog, CatalogStore, CauseRecord, Change, Checkpoint,
    CheckpointStore, Claim, ClientId, ClientRecord, ClientStore, ClockStore, ClusterStore, CopyKey,
    Counts, DeadGroupRecord, DefinitionRecord, ExportRecord, Failed, Failures, Format, Found,
    HistoryStore, HoldRecord, HomeStore, Maintain, MessageStore, Micros, Miss, MissRecord,
    NewMessage, NodeRecord, PutCheckpoint, PutSnapshot, QueueId, QueueRecord, RecurringStore,
    RetryCount, Roster, RoutineStore, Sample, Scan, Settle, Signals, Statistics, Store,
    StoreTransaction, TableRecord, Tick, Token, TransferStore, Tx, Via,
};
use aq_core::{AnyConnection, MessageId, Result};
use async_trait::async_trait;
use tokio::sync::mpsc::Sender;

use super::faults::{Call, Faults};

pub(super) struct FaultyStore {
    real: Arc<dyn Store>,
    faults: Arc<Faults>,
}

impl FaultyStore {
    pub(super) fn new(real: Arc<dyn Store>, faults: Arc<Faults>) -> Self {
        Self { real, faults }
    }
}

#[async_trait]
impl Store for FaultyStore {
    /// Never used: the suite works through type-erased handles.
    type Connection = ();

    fn capabilities(&self) -> Capabilities {
        self.real.capabilities()
    }

    async fn install(&self) -> Result<()> {
        self.real.install().await
    }

    async fn format(&self) -> Result<Option<Format>> {
        self.faults.pass(Call::Other, self.real.format()).await
    }

    async fn begin(&self) -> Result<Box<dyn StoreTransaction>> {
        let real = self.faults.pass(Call::Begin, self.real.begin()).await?;
        Ok(Box::new(FaultyTransaction { real, faults: self.faults.clone() }))
    }

    async fn now(&self) -> Result<Micros> {
        self.faults.pass(Call::Other, self.real.now()).await
    }

    async fn diagnose(&self, patience: Duration) -> Result<Vec<Finding>> {
        self.faults.pass(Call::Other, self.real.diagnose(patience)).await
    }

    async fn close(&self) {
        self.real.close().await;
    }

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
        self.real.checkpoints().map(|_| self as _)
    }

    fn history(&self) -> Option<&dyn HistoryStore> {
        self.real.history().map(|_| self as _)
    }

    fn transfer(&self) -> Option<&dyn TransferStore> {
        self.real.transfer().map(|_| self as _)
    }

    fn routines(&self) -> Option<&dyn RoutineStore> {
        self.real.routines().map(|_| self as _)
    }

    fn home(&self) -> Option<&dyn HomeStore> {
        self.real.home().map(|_| self as _)
    }

    fn recurring(&self) -> Option<&dyn RecurringStore> {
        self.real.recurring().map(|_| self as _)
    }

    fn clock(&self) -> Option<&dyn ClockStore> {
        self.real.clock()
    }

    fn cluster(&self) -> Option<&dyn ClusterStore> {
        self.real.cluster().map(|_| self as _)
    }
}

#[async_trait]
impl ClusterStore for FaultyStore {
    async fn nodes(&self) -> Result<Vec<NodeRecord>> {
        self.real.cluster().unwrap().nodes().await
    }

    async fn node_of(&self, queue: &QueueRecord) -> Result<Arc<dyn Store>> {
        let node = self.real.cluster().unwrap().node_of(queue).await?;
        Ok(Arc::new(Self::new(node, self.faults.clone())))
    }

    async fn move_table(&self, table: &TableRecord, node: &str) -> Result<()> {
        self.real.cluster().unwrap().move_table(table, node).await
    }
}

#[async_trait]
impl CatalogStore for FaultyStore {
    async fn read(&self, via: Via<'_>, names: Option<&[String]>) -> Result<Catalog> {
        self.faults.pass(Call::Other, self.real.catalog().read(via, names)).await
    }

    async fn change(&self, revision: i64, changes: &[Change]) -> Result<()> {
        // On a cluster the suite's queues are spread over the workers, though its behaviours name no node.
        let mut changes = changes.to_vec();
        for change in changes.iter_mut().filter(|_| self.real.cluster().is_some()) {
            if let Change::PutTable { settings, .. } = change {
                settings.node.get_or_insert(ANY_NODE.to_owned());
            }
        }
        self.faults.pass(Call::Other, self.real.catalog().change(revision, &changes)).await
    }
}

#[async_trait]
impl MessageStore for FaultyStore {
    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        self.faults.pass(Call::Enqueue, self.real.messages().enqueue(tx, queue, messages)).await
    }

    async fn amend(&self, tx: Tx<'_>, queue: &QueueRecord, amend: &Amend) -> Result<bool> {
        self.faults.pass(Call::Other, self.real.messages().amend(tx, queue, amend)).await
    }

    async fn claim(&self, tx: Tx<'_>, queue: &QueueRecord, claim: &Claim) -> Result<Found> {
        self.faults.pass(Call::Claim, self.real.messages().claim(tx, queue, claim)).await
    }

    async fn settle(&self, tx: Tx<'_>, queue: &QueueRecord, how: &Settle) -> Result<Vec<CopyKey>> {
        self.faults.pass(Call::Settle, self.real.messages().settle(tx, queue, how)).await
    }

    async fn scan(&self, tx: Tx<'_>, queue: &QueueRecord, scan: &Scan) -> Result<Found> {
        self.faults.pass(Call::Other, self.real.messages().scan(tx, queue, scan)).await
    }

    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64> {
        self.faults.pass(Call::Other, self.real.messages().buffered_backlog(queue, sender)).await
    }

    async fn is_idle(&self, queue: &QueueRecord, direction: aq_core::Direction) -> Result<bool> {
        self.faults.pass(Call::Other, self.real.messages().is_idle(queue, direction)).await
    }

    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>> {
        self.faults.pass(Call::Maintain, self.real.messages().maintain(share)).await
    }

    async fn watch(&self, signals: &Signals) -> Result<()> {
        tokio::select! {
            biased;
            never = self.faults.report_sleepers(signals) => never,
            ended = self.faults.pass(Call::Watch, self.real.messages().watch(signals)) => ended,
        }
    }
}

#[async_trait]
impl ClientStore for FaultyStore {
    async fn heartbeat(
        &self,
        client: ClientId,
        ttl: Duration,
        roster: Option<&Roster>,
    ) -> Result<()> {
        self.faults.pass(Call::Heartbeat, self.real.clients().heartbeat(client, ttl, roster)).await
    }

    async fn leave(&self, client: ClientId) -> Result<()> {
        self.faults.pass(Call::Heartbeat, self.real.clients().leave(client)).await
    }

    async fn prolong(&self, client: ClientId, ttl: Duration) -> Result<bool> {
        self.faults.pass(Call::Heartbeat, self.real.clients().prolong(client, ttl)).await
    }

    async fn live(&self, queue: Option<&QueueRecord>) -> Result<Vec<ClientRecord>> {
        self.faults.pass(Call::Other, self.real.clients().live(queue)).await
    }

    async fn dead_clients(&self, clients: &[ClientId]) -> Result<Vec<ClientId>> {
        self.faults.pass(Call::Other, self.real.clients().dead_clients(clients)).await
    }

    async fn excuse_clients(&self, outage: Duration) -> Result<()> {
        self.faults.pass(Call::Heartbeat, self.real.clients().excuse_clients(outage)).await
    }

    async fn leases(&self, queue: &QueueRecord, client: ClientId) -> Result<Vec<(CopyKey, Token)>> {
        self.faults.pass(Call::Other, self.real.clients().leases(queue, client)).await
    }
}

#[async_trait]
impl Statistics for FaultyStore {
    async fn counts(&self, queues: &[QueueRecord]) -> Result<Vec<Counts>> {
        self.faults.pass(Call::Other, self.real.statistics().counts(queues)).await
    }

    async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, all: &[Miss]) -> Result<()> {
        self.faults.pass(Call::Other, self.real.statistics().count_misses(tx, queue, all)).await
    }

    async fn misses(&self, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
        self.faults.pass(Call::Other, self.real.statistics().misses(queues)).await
    }

    async fn forget_causes(&self, queue: QueueId) -> Result<()> {
        self.faults.pass(Call::Other, self.real.statistics().forget_causes(queue)).await
    }

    async fn longest_hold(
        &self,
        queue: &QueueRecord,
        at_least: Micros,
    ) -> Result<Option<HoldRecord>> {
        self.faults.pass(Call::Other, self.real.statistics().longest_hold(queue, at_least)).await
    }

    async fn causes(&self, queue: &QueueRecord, failed: Failed) -> Result<Vec<CauseRecord>> {
        self.faults.pass(Call::Other, self.real.statistics().causes(queue, failed)).await
    }

    async fn retrying(&self, queues: &[QueueRecord]) -> Result<Vec<RetryCount>> {
        self.faults.pass(Call::Other, self.real.statistics().retrying(queues)).await
    }

    async fn locate(
        &self,
        queues: &[QueueRecord],
        id: Option<MessageId>,
        correlation: &str,
    ) -> Result<Vec<QueueId>> {
        self.faults.pass(Call::Other, self.real.statistics().locate(queues, id, correlation)).await
    }

    async fn dead_groups(&self, queue: &QueueRecord, most: u32) -> Result<Vec<DeadGroupRecord>> {
        self.faults.pass(Call::Other, self.real.statistics().dead_groups(queue, most)).await
    }

    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures> {
        self.faults.pass(Call::Other, self.real.statistics().failures(queue, cursor)).await
    }
}

#[async_trait]
impl CheckpointStore for FaultyStore {
    async fn checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<Checkpoint> {
        self.faults
            .pass(Call::Other, self.real.checkpoints().unwrap().checkpoint(queue, name))
            .await
    }

    async fn put_checkpoint(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        put: &PutCheckpoint,
    ) -> Result<Option<Micros>> {
        self.faults
            .pass(Call::Other, self.real.checkpoints().unwrap().put_checkpoint(tx, queue, put))
            .await
    }
}

#[async_trait]
impl RecurringStore for FaultyStore {
    async fn sendable(&self, known: Option<i64>) -> Result<Option<(i64, Vec<DefinitionRecord>)>> {
        self.faults.pass(Call::Other, self.real.recurring().unwrap().sendable(known)).await
    }

    async fn put_tick(&self, queue: &QueueRecord, tick: &Tick) -> Result<bool> {
        self.faults.pass(Call::Enqueue, self.real.recurring().unwrap().put_tick(queue, tick)).await
    }
}

#[async_trait]
impl HistoryStore for FaultyStore {
    async fn snapshots(&self) -> Result<Vec<Micros>> {
        self.faults.pass(Call::Other, self.real.history().unwrap().snapshots()).await
    }

    async fn samples(&self, times: &[Micros], queue: Option<QueueId>) -> Result<Vec<Sample>> {
        self.faults.pass(Call::Other, self.real.history().unwrap().samples(times, queue)).await
    }

    async fn put_snapshot(&self, put: &PutSnapshot) -> Result<bool> {
        self.faults.pass(Call::Other, self.real.history().unwrap().put_snapshot(put)).await
    }
}

#[async_trait]
impl TransferStore for FaultyStore {
    async fn dump(&self, queue: &QueueRecord, to: Sender<ExportRecord>) -> Result<()> {
        self.faults.pass(Call::Other, self.real.transfer().unwrap().dump(queue, to)).await
    }

    async fn restore(
        &self,
        tx: &mut AnyConnection,
        queue: &QueueRecord,
        all: &[ExportRecord],
    ) -> Result<()> {
        self.faults.pass(Call::Enqueue, self.real.transfer().unwrap().restore(tx, queue, all)).await
    }
}

#[async_trait]
impl RoutineStore for FaultyStore {
    async fn call_function(
        &self,
        name: &str,
        bodies: Vec<aq_core::Body>,
        time: Duration,
    ) -> Result<Vec<Result<aq_core::Body>>> {
        self.faults
            .pass(Call::Other, self.real.routines().unwrap().call_function(name, bodies, time))
            .await
    }

    async fn check_procedure(&self, name: &str) -> Result<String> {
        self.faults.pass(Call::Other, self.real.routines().unwrap().check_procedure(name)).await
    }

    async fn call_procedure(
        &self,
        name: &str,
        registrant: &str,
        argument: &str,
        time: Duration,
    ) -> Result<Box<dyn StoreTransaction>> {
        self.faults
            .pass(
                Call::Other,
                self.real.routines().unwrap().call_procedure(name, registrant, argument, time),
            )
            .await
    }
}

#[async_trait]
impl HomeStore for FaultyStore {
    async fn is_copy(&self) -> Result<bool> {
        self.faults.pass(Call::Other, self.real.home().unwrap().is_copy()).await
    }

    async fn adopt(&self) -> Result<()> {
        self.faults.pass(Call::Other, self.real.home().unwrap().adopt()).await
    }
}

struct FaultyTransaction {
    real: Box<dyn StoreTransaction>,
    faults: Arc<Faults>,
}

#[async_trait]
impl StoreTransaction for FaultyTransaction {
    fn connection(&self) -> &AnyConnection {
        self.real.connection()
    }

    fn connection_mut(&mut self) -> &mut AnyConnection {
        self.real.connection_mut()
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        let mut open = Some(self.real);
        let commit = async { open.take().unwrap().commit().await };
        let committed = self.faults.pass(Call::Commit, commit).await;
        if let Some(refused) = open {
            refused.rollback().await?;
        }
        committed
    }

    async fn await_idle(&mut self) -> Result<()> {
        self.real.await_idle().await
    }

    async fn restart(&mut self) -> bool {
        self.real.restart().await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        self.real.rollback().await
    }
}
