//! A wrapper around the store under test, which can fail as a network or a server does.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aq_core::monitoring::Finding;
use aq_core::store::{
    Catalog, Change, Checkpoint, Claim, ClientRecord, CopyKey, Counts, DeadGroupRecord, Failures,
    Format, Found, Kept, Maintain, Micros, Miss, MissRecord, NewMessage, PutCheckpoint,
    PutSnapshot, QueueId, QueueRecord, Roster, Sample, Scan, Settle, Signals, Store,
    StoreTransaction, Tx,
};
use aq_core::{AnyConnection, Error, ErrorKind, MessageId, Result, Stats};
use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::sync::mpsc::Sender;

/// The calls that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Begin,
    Commit,
    Enqueue,
    Claim,
    Settle,
    Heartbeat,
    Maintain,
    Watch,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The call does not reach the database.
    Refused,
    /// The database answers with an error that AQ does not know.
    Broken,
    /// The call takes effect, but the caller does not learn of it.
    AnswerLost,
    /// Nothing comes back, as over a cut cable.
    Silence,
}

#[derive(Default)]
pub(crate) struct Faults {
    plan: Mutex<Plan>,
    someone_sleeps: Notify,
}

#[derive(Default)]
struct Plan {
    once: HashMap<Call, Fault>,
    blocked: Vec<Call>,
    is_down: bool,
    struck_at: Vec<Instant>,
}

impl Faults {
    pub(crate) fn fail_next(&self, call: Call, fault: Fault) {
        self.plan.lock().unwrap().once.insert(call, fault);
    }

    /// Refuses every such call from now on.
    pub(crate) fn block(&self, call: Call) {
        self.plan.lock().unwrap().blocked.push(call);
    }

    /// Refuses all calls from now on. To other clients, this one is dead.
    pub(crate) fn cut_off(&self) {
        self.plan.lock().unwrap().is_down = true;
    }

    pub(crate) fn clear(&self) {
        *self.plan.lock().unwrap() = Plan::default();
    }

    /// How many calls have been made to fail.
    pub(crate) fn struck(&self) -> usize {
        self.plan.lock().unwrap().struck_at.len()
    }

    /// Waits for failed calls, and checks that each pause between them is at least that long. A
    /// busy machine can only lengthen a pause.
    pub(crate) async fn expect_pauses(&self, millis: &[u64]) -> Result<()> {
        super::until(true, async || Ok(self.struck() > millis.len())).await?;
        let times = self.plan.lock().unwrap().struck_at.clone();
        let pauses = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
        let is_long = |(pause, least): (&Duration, &u64)| *pause >= Duration::from_millis(*least);
        assert!(pauses.iter().zip(millis).all(is_long), "{pauses:?}, not {millis:?} ms");
        Ok(())
    }

    /// Returns once a call of this client has found nothing and is waiting.
    pub(crate) async fn until_asleep(&self) {
        self.someone_sleeps.notified().await;
    }

    async fn report_sleepers(&self, signals: &Signals) -> Result<()> {
        loop {
            if !signals.awaited().is_empty() {
                self.someone_sleeps.notify_waiters();
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn draw(&self, call: Call) -> Option<Fault> {
        let mut plan = self.plan.lock().unwrap();
        let is_blocked = plan.is_down || plan.blocked.contains(&call);
        let fault = if is_blocked { Some(Fault::Refused) } else { plan.once.remove(&call) };
        plan.struck_at.extend(fault.map(|_| Instant::now()));
        fault
    }

    async fn pass<T>(&self, call: Call, real: impl Future<Output = Result<T>>) -> Result<T> {
        // Gives even a store that never waits a point at which its caller can be dropped.
        tokio::task::yield_now().await;
        match self.draw(call) {
            None => real.await,
            Some(Fault::Refused) => Err(Error::new(ErrorKind::Unavailable, "a simulated outage")),
            Some(Fault::Broken) => Err(Error::new(ErrorKind::Storage, "a simulated failure")),
            Some(Fault::Silence) => std::future::pending().await,
            Some(Fault::AnswerLost) => {
                real.await?;
                Err(Error::new(ErrorKind::OutcomeUnknown, "a simulated loss of the answer"))
            }
        }
    }
}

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

    async fn install(&self) -> Result<()> {
        self.real.install().await
    }

    fn has_single_writer(&self) -> bool {
        self.real.has_single_writer()
    }

    async fn begin(&self) -> Result<Box<dyn StoreTransaction>> {
        let real = self.faults.pass(Call::Begin, self.real.begin()).await?;
        Ok(Box::new(FaultyTransaction { real, faults: self.faults.clone() }))
    }

    async fn call_function(
        &self,
        name: &str,
        bodies: Vec<aq_core::Body>,
        time: Duration,
    ) -> Result<Vec<Result<aq_core::Body>>> {
        self.faults.pass(Call::Other, self.real.call_function(name, bodies, time)).await
    }

    async fn catalog(&self, tx: Tx<'_>, names: Option<&[String]>) -> Result<Catalog> {
        self.faults.pass(Call::Other, self.real.catalog(tx, names)).await
    }

    async fn change(&self, revision: i64, changes: &[Change]) -> Result<()> {
        self.faults.pass(Call::Other, self.real.change(revision, changes)).await
    }

    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        self.faults.pass(Call::Enqueue, self.real.enqueue(tx, queue, messages)).await
    }

    async fn claim(&self, tx: Tx<'_>, queue: &QueueRecord, claim: &Claim) -> Result<Found> {
        self.faults.pass(Call::Claim, self.real.claim(tx, queue, claim)).await
    }

    async fn settle(&self, tx: Tx<'_>, queue: &QueueRecord, how: &Settle) -> Result<Vec<CopyKey>> {
        self.faults.pass(Call::Settle, self.real.settle(tx, queue, how)).await
    }

    async fn scan(&self, tx: Tx<'_>, queue: &QueueRecord, scan: &Scan) -> Result<Found> {
        self.faults.pass(Call::Other, self.real.scan(tx, queue, scan)).await
    }

    async fn stats(&self, queue: &QueueRecord) -> Result<Vec<(Option<String>, Stats)>> {
        self.faults.pass(Call::Other, self.real.stats(queue)).await
    }

    async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, all: &[Miss]) -> Result<()> {
        self.faults.pass(Call::Other, self.real.count_misses(tx, queue, all)).await
    }

    async fn misses(&self, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
        self.faults.pass(Call::Other, self.real.misses(queues)).await
    }

    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64> {
        self.faults.pass(Call::Other, self.real.buffered_backlog(queue, sender)).await
    }

    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures> {
        self.faults.pass(Call::Other, self.real.failures(queue, cursor)).await
    }

    async fn is_idle(&self, queue: &QueueRecord, direction: aq_core::Direction) -> Result<bool> {
        self.faults.pass(Call::Other, self.real.is_idle(queue, direction)).await
    }

    async fn heartbeat(&self, client: i64, ttl: Option<Duration>) -> Result<()> {
        self.faults.pass(Call::Heartbeat, self.real.heartbeat(client, ttl)).await
    }

    async fn prolong(&self, client: i64, ttl: Duration) -> Result<bool> {
        self.faults.pass(Call::Heartbeat, self.real.prolong(client, ttl)).await
    }

    async fn dead_clients(&self, clients: &[i64]) -> Result<Vec<i64>> {
        self.faults.pass(Call::Other, self.real.dead_clients(clients)).await
    }

    async fn excuse_clients(&self, outage: Duration) -> Result<()> {
        self.faults.pass(Call::Heartbeat, self.real.excuse_clients(outage)).await
    }

    async fn is_copy(&self) -> Result<bool> {
        self.faults.pass(Call::Other, self.real.is_copy()).await
    }

    async fn adopt(&self) -> Result<()> {
        self.faults.pass(Call::Other, self.real.adopt()).await
    }

    async fn leases(&self, queue: &QueueRecord, client: i64) -> Result<Vec<(CopyKey, i64)>> {
        self.faults.pass(Call::Other, self.real.leases(queue, client)).await
    }

    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>> {
        self.faults.pass(Call::Maintain, self.real.maintain(share)).await
    }

    async fn dump(&self, queue: &QueueRecord, to: Sender<Kept>) -> Result<()> {
        self.faults.pass(Call::Other, self.real.dump(queue, to)).await
    }

    async fn restore(
        &self,
        tx: &mut AnyConnection,
        queue: &QueueRecord,
        all: &[Kept],
    ) -> Result<()> {
        self.faults.pass(Call::Enqueue, self.real.restore(tx, queue, all)).await
    }

    async fn watch(&self, signals: &Signals) -> Result<()> {
        tokio::select! {
            biased;
            never = self.faults.report_sleepers(signals) => never,
            ended = self.faults.pass(Call::Watch, self.real.watch(signals)) => ended,
        }
    }

    async fn check_procedure(&self, name: &str) -> Result<String> {
        self.faults.pass(Call::Other, self.real.check_procedure(name)).await
    }

    async fn call_procedure(
        &self,
        name: &str,
        registrant: &str,
        argument: &str,
        time: Duration,
    ) -> Result<Box<dyn StoreTransaction>> {
        self.faults
            .pass(Call::Other, self.real.call_procedure(name, registrant, argument, time))
            .await
    }

    async fn now(&self) -> Result<Micros> {
        self.faults.pass(Call::Other, self.real.now()).await
    }

    async fn checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<Checkpoint> {
        self.faults.pass(Call::Other, self.real.checkpoint(queue, name)).await
    }

    async fn put_checkpoint(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        put: &PutCheckpoint,
    ) -> Result<Option<Micros>> {
        self.faults.pass(Call::Other, self.real.put_checkpoint(tx, queue, put)).await
    }

    async fn format(&self) -> Result<Option<Format>> {
        self.faults.pass(Call::Other, self.real.format()).await
    }

    async fn stats_of_all(&self, queues: &[QueueRecord]) -> Result<Vec<Counts>> {
        self.faults.pass(Call::Other, self.real.stats_of_all(queues)).await
    }

    async fn dead_groups(&self, queue: &QueueRecord, most: u32) -> Result<Vec<DeadGroupRecord>> {
        self.faults.pass(Call::Other, self.real.dead_groups(queue, most)).await
    }

    async fn heartbeat_with(&self, client: i64, ttl: Duration, roster: &Roster) -> Result<()> {
        self.faults.pass(Call::Heartbeat, self.real.heartbeat_with(client, ttl, roster)).await
    }

    async fn clients(&self, queue: Option<&QueueRecord>) -> Result<Vec<ClientRecord>> {
        self.faults.pass(Call::Other, self.real.clients(queue)).await
    }

    async fn snapshots(&self) -> Result<Vec<Micros>> {
        self.faults.pass(Call::Other, self.real.snapshots()).await
    }

    async fn samples(&self, times: &[Micros], queue: Option<QueueId>) -> Result<Vec<Sample>> {
        self.faults.pass(Call::Other, self.real.samples(times, queue)).await
    }

    async fn put_snapshot(&self, put: &PutSnapshot) -> Result<bool> {
        self.faults.pass(Call::Other, self.real.put_snapshot(put)).await
    }

    async fn diagnose(&self, patience: Duration) -> Result<Vec<Finding>> {
        self.faults.pass(Call::Other, self.real.diagnose(patience)).await
    }

    async fn close(&self) {
        self.real.close().await;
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
