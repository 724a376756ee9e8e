use std::time::Duration;

use aq_model::time::saturating_micros;
use aq_model::{MessageId, Result};
use aq_store::{
    Amend, AnyConnection, Capabilities, Catalog, CatalogStore, CauseRecord, Change, Checkpoint,
    CheckpointStore, Claim, ClientId, ClientRecord, ClientStore, ClockStore, ClusterStore, CopyKey,
    Counts, DeadGroupRecord, Direction, ExportRecord, Failed, Failures, Finding, Format, Found,
    HistoryStore, Hold, HoldRecord, HomeStore, Maintain, MessageStore, Micros, Miss, MissRecord,
    NewMessage, Outcome, Proof, PutCheckpoint, PutSnapshot, QueueId, QueueRecord, RecurringStore,
    RetryCount, Roster, RoutineStore, Sample, Scan, Settle, Signals, Statistics, Store,
    StoreTransaction, Take, Token, TransferStore, Tx, UncheckedStore, Via, View,
};
use async_trait::async_trait;
use serde::de::IgnoredAny;
use sqlx::PgConnection;
use sqlx::types::Json;
use tokio::sync::mpsc::Sender;
use uuid::Uuid;

use crate::calls::{self, Function};
use crate::cluster::Cluster;
use crate::error::damaged;
use crate::rows::{self, get, only};
use crate::{
    PostgresStore, checkpoints, counts, functions, health, home, install, misses, monitoring,
    procedures, searches, watch,
};

#[async_trait]
impl Store for PostgresStore {
    type Connection = PgConnection;

    fn capabilities(&self) -> Capabilities {
        Capabilities { single_writer: false, takes_proxies: true }
    }

    async fn install(&self) -> Result<()> {
        if self.install_alone().await? {
            self.cluster.get_or_try_init(|| Cluster::start(self)).await?;
        }
        Ok(())
    }

    async fn format(&self) -> Result<Option<Format>> {
        install::read_format(&self.first_contact().await?, self.connect_timeout).await.map(Some)
    }

    async fn begin(&self) -> Result<Box<dyn StoreTransaction>> {
        Ok(self.first_node().connections.begin_for_application().await?)
    }

    async fn now(&self) -> Result<Micros> {
        checkpoints::now(&self.connections).await
    }

    async fn diagnose(&self, old_after: Duration) -> Result<Vec<Finding>> {
        match self.cluster.get() {
            Some(cluster) => cluster.diagnose(old_after).await,
            None => health::diagnose(&self.connections, old_after).await,
        }
    }

    async fn close(&self) {
        if let Some(cluster) = self.cluster.get() {
            cluster.close().await;
        }
        if let Some(failover) = &self.failover {
            failover.close().await;
        }
        tokio::join!(self.connections.close(), self.floors.close());
    }

    fn catalog(&self) -> &dyn CatalogStore {
        self.cluster.get().map_or(self, |cluster| cluster)
    }

    fn messages(&self) -> &dyn MessageStore {
        self.cluster.get().map_or(self, |cluster| cluster)
    }

    fn clients(&self) -> &dyn ClientStore {
        self.cluster.get().map_or(self, |cluster| cluster)
    }

    fn statistics(&self) -> &dyn Statistics {
        self.cluster.get().map_or(self, |cluster| cluster)
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointStore> {
        Some(self.cluster.get().map_or(self, |cluster| cluster))
    }

    fn history(&self) -> Option<&dyn HistoryStore> {
        Some(self)
    }

    fn transfer(&self) -> Option<&dyn TransferStore> {
        Some(self.cluster.get().map_or(self, |cluster| cluster))
    }

    fn routines(&self) -> Option<&dyn RoutineStore> {
        Some(self.first_node())
    }

    fn home(&self) -> Option<&dyn HomeStore> {
        Some(self)
    }

    fn unchecked(&self) -> Option<&dyn UncheckedStore> {
        Some(self.cluster.get().map_or(self, |cluster| cluster))
    }

    fn recurring(&self) -> Option<&dyn RecurringStore> {
        Some(self.cluster.get().map_or(self, |cluster| cluster))
    }

    fn clock(&self) -> Option<&dyn ClockStore> {
        Some(self)
    }

    fn cluster(&self) -> Option<&dyn ClusterStore> {
        Some(self.cluster.get()?)
    }
}

#[async_trait]
impl CatalogStore for PostgresStore {
    async fn read(&self, via: Via<'_>, names: Option<&[String]>) -> Result<Catalog> {
        if let Via::Transaction(tx) = &via
            && let Some(joined) = self.joined(Some(&**tx))
        {
            return catalog(&joined.call::<String>(calls::read_catalog(names)).await?);
        }
        let call = calls::read_catalog(names).reading()?;
        let rows = match via {
            Via::Transaction(tx) => self.connections.run(Some(tx), call).await?,
            Via::Pool => self.connections.run(None, call).await?,
            Via::Background => self.connections.run_as_service(call).await?,
        };
        catalog(get(only(&rows)?, 0)?)
    }

    async fn change(&self, revision: i64, changes: &[Change]) -> Result<()> {
        let call = Function::guarded("change_catalog")
            .arg("known_revision", revision)
            .arg("changes", misses::with_diagnoses(changes)?)
            .writing()?
            .unhurried();
        let rows = self.connections.run(None, call).await?;
        if get(only(&rows)?, 0)? { Ok(()) } else { Err(aq_store::stale()) }
    }
}

#[async_trait]
impl MessageStore for PostgresStore {
    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        if let Some(joined) = self.joined(tx.as_deref()) {
            return joined.enqueue(queue, messages).await;
        }
        let bytes = messages.iter().map(|new| new.message.body.len()).sum();
        if let Some(call) = calls::enqueue_one(queue, messages, self.connections.sender()) {
            let rows = self.connections.run(tx, call.writing()?.carrying(bytes)).await?;
            rows::check_refusal(get(only(&rows)?, 0)?, queue, "enqueue")?;
            return Ok(messages.iter().map(|new| new.message.id).collect());
        }
        let rows = self
            .connections
            .run(
                tx,
                calls::enqueue(queue, messages, self.connections.sender())
                    .writing()?
                    .carrying(bytes),
            )
            .await?;
        let row = only(&rows)?;
        rows::check_refusal(get(row, "refusal")?, queue, "enqueue")?;
        let ids: Option<Vec<Uuid>> = get(row, "stored_ids")?;
        Ok(ids.into_iter().flatten().map(rows::message_id).collect())
    }

    async fn amend(&self, tx: Tx<'_>, queue: &QueueRecord, amend: &Amend) -> Result<bool> {
        if let Some(joined) = self.joined(tx.as_deref()) {
            return joined.amend(queue, amend).await;
        }
        let rows = self.connections.run(tx, calls::amend(queue, amend).writing()?).await?;
        let row = only(&rows)?;
        rows::check_refusal(get(row, "refusal")?, queue, "enqueue")?;
        get(row, "is_in_time")
    }

    async fn claim(&self, mut tx: Tx<'_>, queue: &QueueRecord, claim: &Claim) -> Result<Found> {
        if claim.hold == Hold::Remove {
            self.connections.check_can_remove()?;
        }
        let floors = self.floors.known(queue, &claim.consumer);
        if claim.expects_nothing {
            // So that a process whose consumers are all idle needs no pooled connection.
            let outlook = self.connections.run_as_service(calls::outlook(queue, claim, &floors)?);
            let found = rows::found(&outlook.await?, queue, None)?;
            if found.copies.is_empty() {
                return Ok(found);
            }
        }
        let call = calls::claim(queue, claim, &floors, tx.is_none())?;
        let mut rows = self.connections.run(tx.as_mut().map(|tx| &mut **tx as _), call).await?;
        let rolled_back = rows::rolled_back(&rows)?;
        if !rolled_back.is_empty() {
            // Counted in the caller's transaction, the attempt would be undone by its rollback.
            // Should this fail, the claim below does count it there.
            let fail =
                Settle::new(Proof::Unheld(rolled_back), Outcome::fail(aq_store::ROLLED_BACK));
            self.connections
                .run_as_service(calls::settle(queue, &fail, false).writing()?)
                .await
                .ok();
            rows = self.connections.run(tx, calls::claim(queue, claim, &floors, true)?).await?;
        }
        let mut found = rows::found(&rows, queue, None)?;
        found.copies.sort_by(|a, b| a.position.cmp(&b.position));
        if !matches!(claim.take, Take::Among { .. }) {
            self.floors.note(&self.connections, queue, &claim.consumer, &found.copies);
        }
        Ok(found)
    }

    async fn settle(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        settle: &Settle,
    ) -> Result<Vec<CopyKey>> {
        if let Some(joined) = self.joined(tx.as_deref()) {
            return joined.settle(queue, settle).await;
        }
        let rows = match (tx, &settle.proof, &settle.outcome) {
            (Some(connection), Proof::Lock(copies), Outcome::Consumed) => {
                let as_text = || calls::consume_as_text(queue, &settle.proof, false);
                self.connections
                    .send(connection, calls::remove_locked(queue, &settle.proof)?, as_text)
                    .await?;
                return Ok(copies.iter().map(|(key, _)| key.clone()).collect());
            }
            (None, Proof::AbandonedLease(_), _) => {
                self.connections
                    .run_as_service(calls::settle(queue, settle, false).writing()?)
                    .await?
            }
            (tx, ..) => {
                let call = calls::settle(queue, settle, tx.is_some()).writing()?;
                self.connections.run(tx, call).await?
            }
        };
        let indexes: Vec<i32> = get(only(&rows)?, 0)?;
        let copies = settle.proof.copies();
        let settled =
            indexes.into_iter().filter_map(|index| copies.get(usize::try_from(index - 1).ok()?));
        Ok(settled.map(|copy| copy.0.clone()).collect())
    }

    async fn scan(&self, tx: Tx<'_>, queue: &QueueRecord, scan: &Scan) -> Result<Found> {
        let reader = scan.consumer.as_deref().unwrap_or_default();
        let floors = self.floors.known(queue, reader);
        let call = calls::scan(queue, scan, &floors, tx.is_some())?;
        let rows = self.connections.run(tx, call).await?;
        let mut found = rows::found(&rows, queue, floors.horizon)?;
        if scan.view == View::Due && scan.correlation.is_none() {
            self.floors.note(&self.connections, queue, reader, &found.copies);
        }
        match scan.view {
            View::Stored | View::Dead => {
                found.copies.sort_by(|a, b| a.position.key.cmp(&b.position.key))
            }
            _ => found.copies.sort_by(|a, b| a.position.cmp(&b.position)),
        }
        Ok(found)
    }

    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64> {
        let call = Function::of(queue, "buffered_backlog").arg("sent_by", sender).reading()?;
        rows::count(only(&self.connections.run(None, call).await?)?, 0)
    }

    async fn is_idle(&self, queue: &QueueRecord, direction: Direction) -> Result<bool> {
        let call = Function::guarded("is_idle")
            .arg("queue_id", queue.id)
            .arg("direction", direction.as_str())
            .reading()?;
        get(only(&self.connections.run(None, call).await?)?, 0)
    }

    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>> {
        self.time_manager.maintain(&self.connections, share).await
    }

    async fn watch(&self, signals: &Signals) -> Result<()> {
        watch::watch(&self.connections.pools(), &self.wakeups, signals, || signals.awaited_grew())
            .await
    }
}

#[async_trait]
impl ClientStore for PostgresStore {
    async fn heartbeat(
        &self,
        client: ClientId,
        ttl: Duration,
        roster: Option<&Roster>,
    ) -> Result<()> {
        let Some(roster) = roster else {
            let call = Function::open("heartbeat")
                .arg("client_id", client)
                .arg("client_ttl", saturating_micros(ttl));
            return self.connections.run_as_service(call.writing()?).await.map(drop);
        };
        let call = Function::guarded("heartbeat_with")
            .arg("client_id", client)
            .arg("client_ttl", saturating_micros(ttl));
        self.connections
            .run_heartbeat(call.arg("roster", Json(roster)).writing()?, ttl)
            .await
            .map(drop)
    }

    async fn leave(&self, client: ClientId) -> Result<()> {
        let call =
            Function::open("heartbeat").arg("client_id", client).arg("client_ttl", None::<Micros>);
        self.connections.run_as_service(call.writing()?).await.map(drop)
    }

    async fn prolong(&self, client: ClientId, ttl: Duration) -> Result<bool> {
        let call = Function::open("prolong")
            .arg("client_id", client)
            .arg("client_ttl", saturating_micros(ttl))
            .writing()?;
        get(only(&self.connections.run_as_service(call).await?)?, 0)
    }

    async fn live(&self, queue: Option<&QueueRecord>) -> Result<Vec<ClientRecord>> {
        monitoring::clients(&self.connections, queue).await
    }

    async fn dead_clients(&self, clients: &[ClientId]) -> Result<Vec<ClientId>> {
        self.time_manager.dead_clients(&self.connections, clients).await
    }

    async fn excuse_clients(&self, outage: Duration) -> Result<()> {
        let call = Function::guarded("excuse_clients")
            .arg("outage", saturating_micros(outage))
            .writing()?;
        self.connections.run_as_service(call).await.map(drop)
    }

    async fn leases(&self, queue: &QueueRecord, client: ClientId) -> Result<Vec<(CopyKey, Token)>> {
        let rows = self
            .connections
            .run_as_service(Function::of(queue, "leases").arg("client", client).reading()?)
            .await?;
        rows.iter().map(|row| Ok((rows::key(row)?, get(row, "token")?))).collect()
    }
}

#[async_trait]
impl Statistics for PostgresStore {
    async fn counts(&self, queues: &[QueueRecord]) -> Result<Vec<Counts>> {
        counts::count(&self.connections, queues).await
    }

    async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, all: &[Miss]) -> Result<()> {
        if let Some(joined) = self.joined(tx.as_deref()) {
            return joined.call::<IgnoredAny>(calls::count_misses(queue, all)).await.map(drop);
        }
        self.connections.run(tx, calls::count_misses(queue, all).writing()?).await.map(drop)
    }

    async fn misses(&self, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
        misses::read(&self.connections, queues).await
    }

    async fn forget_causes(&self, queue: QueueId) -> Result<()> {
        let call = Function::guarded("forget_causes").arg("source", queue).writing()?;
        self.connections.run(None, call).await.map(drop)
    }

    async fn longest_hold(
        &self,
        queue: &QueueRecord,
        at_least: Micros,
    ) -> Result<Option<HoldRecord>> {
        monitoring::longest_hold(&self.connections, queue, at_least).await
    }

    async fn causes(&self, queue: &QueueRecord, failed: Failed) -> Result<Vec<CauseRecord>> {
        searches::causes(&self.connections, queue, failed).await
    }

    async fn retrying(&self, queues: &[QueueRecord]) -> Result<Vec<RetryCount>> {
        searches::retrying(&self.connections, queues).await
    }

    async fn locate(
        &self,
        queues: &[QueueRecord],
        id: Option<MessageId>,
        correlation: &str,
    ) -> Result<Vec<QueueId>> {
        searches::locate(&self.connections, queues, id, correlation).await
    }

    async fn dead_groups(&self, queue: &QueueRecord, most: u32) -> Result<Vec<DeadGroupRecord>> {
        monitoring::dead_groups(&self.connections, queue, most).await
    }

    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures> {
        let call = Function::guarded("read_failures")
            .arg("of_queue", queue.id)
            .arg("since", cursor)
            .reading()?;
        rows::failures(&self.connections.run(None, call).await?)
    }
}

#[async_trait]
impl CheckpointStore for PostgresStore {
    async fn checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<Checkpoint> {
        checkpoints::read(&self.connections, queue, name).await
    }

    async fn put_checkpoint(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        put: &PutCheckpoint,
    ) -> Result<Option<Micros>> {
        checkpoints::put(&self.connections, tx, queue, put).await
    }
}

#[async_trait]
impl HistoryStore for PostgresStore {
    async fn snapshots(&self) -> Result<Vec<Micros>> {
        monitoring::snapshots(&self.connections).await
    }

    async fn samples(&self, times: &[Micros], queue: Option<QueueId>) -> Result<Vec<Sample>> {
        monitoring::samples(&self.connections, times, queue).await
    }

    async fn put_snapshot(&self, put: &PutSnapshot) -> Result<bool> {
        monitoring::put_snapshot(&self.connections, put).await
    }
}

#[async_trait]
impl TransferStore for PostgresStore {
    async fn dump(&self, queue: &QueueRecord, to: Sender<ExportRecord>) -> Result<()> {
        crate::transfer::dump(&self.connections, queue, to).await
    }

    async fn restore(
        &self,
        tx: &mut AnyConnection,
        queue: &QueueRecord,
        all: &[ExportRecord],
    ) -> Result<()> {
        crate::transfer::restore(&self.connections, tx, queue, all).await
    }
}

#[async_trait]
impl RoutineStore for PostgresStore {
    async fn call_function(
        &self,
        name: &str,
        bodies: Vec<aq_model::Body>,
        time: Duration,
    ) -> Result<Vec<Result<aq_model::Body>>> {
        functions::call(&self.connections, name, bodies, time).await
    }

    async fn check_procedure(&self, name: &str) -> Result<String> {
        procedures::check(&self.connections, name).await
    }

    async fn call_procedure(
        &self,
        name: &str,
        registrant: &str,
        argument: &str,
        time: Duration,
    ) -> Result<Box<dyn StoreTransaction>> {
        Ok(procedures::call(&self.connections, name, registrant, argument, time).await?)
    }
}

#[async_trait]
impl HomeStore for PostgresStore {
    async fn is_copy(&self) -> Result<bool> {
        home::is_copy(&self.connections).await
    }

    async fn adopt(&self) -> Result<()> {
        home::adopt(&self.connections).await
    }
}

fn catalog(json: &str) -> Result<Catalog> {
    let catalog: Catalog = serde_json::from_str(json).or_else(|error| {
        // What a newer format has stored is not damaged.
        Catalog::format_in(json).map(install::check_format).transpose()?;
        Err(damaged(error))
    })?;
    install::check_format(catalog.format).map(|_| catalog)
}
