//! The calls on one queue, each passed to the store of its node.

use std::time::Duration;

use aq_model::{MessageId, Result};
use aq_store::{
    Amend, AnyConnection, Checkpoint, CheckpointStore, Claim, CopyKey, DefinitionRecord, Direction,
    ExportRecord, Found, Hold, Maintain, MessageStore, Micros, NewMessage, PutCheckpoint,
    QueueRecord, RecurringStore, Scan, Settle, Signals, StoredCopy, Tick, TransferStore,
    TurnedDown, Tx, UncheckedStore,
};
use async_trait::async_trait;
use tokio::sync::mpsc::Sender;

use super::Cluster;

#[async_trait]
impl MessageStore for Cluster {
    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        self.at_home(queue.id, |store| async move { store.enqueue(tx, queue, messages).await })
            .await
    }

    async fn amend(&self, tx: Tx<'_>, queue: &QueueRecord, amend: &Amend) -> Result<bool> {
        self.at_home(queue.id, |store| async move { store.amend(tx, queue, amend).await }).await
    }

    async fn claim(&self, tx: Tx<'_>, queue: &QueueRecord, claim: &Claim) -> Result<Found> {
        if let Hold::Lease { client, .. } = claim.hold {
            self.prepare_lease(&*self.node(queue.id).await?, client).await?;
        }
        self.at_home(queue.id, |store| async move { store.claim(tx, queue, claim).await }).await
    }

    async fn settle(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        settle: &Settle,
    ) -> Result<Vec<CopyKey>> {
        if tx.is_some() {
            // In a transaction, the SQL follows a move.
            return self
                .at_home(queue.id, |store| async move { store.settle(tx, queue, settle).await })
                .await;
        }
        self.following(queue.id, Vec::is_empty, |store| async move {
            store.settle(None, queue, settle).await
        })
        .await
    }

    async fn scan(&self, tx: Tx<'_>, queue: &QueueRecord, scan: &Scan) -> Result<Found> {
        self.at_home(queue.id, |store| async move { store.scan(tx, queue, scan).await }).await
    }

    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64> {
        self.following(
            queue.id,
            |count| *count == 0,
            |store| async move { store.buffered_backlog(queue, sender).await },
        )
        .await
    }

    async fn is_idle(&self, queue: &QueueRecord, direction: Direction) -> Result<bool> {
        self.following(
            queue.id,
            |is_idle| *is_idle,
            |store| async move { store.is_idle(queue, direction).await },
        )
        .await
    }

    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>> {
        match share {
            Maintain::From(_) => self.maintain_everywhere().await.map(|()| None),
            Maintain::Table(table) => {
                let node = self.node_of_table(table).await?;
                node.open().await?;
                node.maintain(share, Duration::ZERO).await.map(|()| None)
            }
        }
    }

    async fn watch(&self, signals: &Signals) -> Result<()> {
        self.watch_everywhere(signals).await
    }
}

#[async_trait]
impl CheckpointStore for Cluster {
    async fn checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<Checkpoint> {
        let is_missing = |checkpoint: &Checkpoint| checkpoint.version == 0;
        self.following(
            queue.id,
            is_missing,
            |store| async move { store.checkpoint(queue, name).await },
        )
        .await
    }

    /// Its SQL follows a move.
    async fn put_checkpoint(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        put: &PutCheckpoint,
    ) -> Result<Option<Micros>> {
        self.at_home(queue.id, |store| async move { store.put_checkpoint(tx, queue, put).await })
            .await
    }
}

#[async_trait]
impl TransferStore for Cluster {
    async fn dump(&self, queue: &QueueRecord, to: Sender<ExportRecord>) -> Result<()> {
        let node = self.node(queue.id).await?;
        let dumped = node.open().await?.dump(queue, to).await.map_err(|error| node.blame(error));
        match self.next_home(queue.id, &node).await? {
            Some(_) => Err(aq_store::stale()
                .context(format!("queue {:?} was moved as it was read", queue.name))),
            None => dumped,
        }
    }

    async fn restore(
        &self,
        tx: &mut AnyConnection,
        queue: &QueueRecord,
        all: &[ExportRecord],
    ) -> Result<()> {
        self.at_home(queue.id, |store| async move { store.restore(tx, queue, all).await }).await
    }
}

#[async_trait]
impl RecurringStore for Cluster {
    async fn sendable(&self, known: Option<i64>) -> Result<Option<(i64, Vec<DefinitionRecord>)>> {
        self.coordinator().sendable(known).await
    }

    async fn put_tick(&self, queue: &QueueRecord, tick: &Tick) -> Result<bool> {
        self.at_home(queue.id, |store| async move { store.put_tick(queue, tick).await }).await
    }
}

#[async_trait]
impl UncheckedStore for Cluster {
    async fn queues_with_unchecked(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for node in self.members.all().iter().filter(|node| !node.is_failing()) {
            names.extend(node.store.queues_with_unchecked().await?);
        }
        Ok(names)
    }

    async fn read_unchecked(
        &self,
        queue: &QueueRecord,
        after: Option<&CopyKey>,
        limit: u32,
        max_bytes: u64,
    ) -> Result<Vec<StoredCopy>> {
        self.at_home(queue.id, |store| async move {
            store.read_unchecked(queue, after, limit, max_bytes).await
        })
        .await
    }

    async fn put_verdicts(
        &self,
        queue: &QueueRecord,
        wanted: &[CopyKey],
        turned_down: &[TurnedDown],
    ) -> Result<()> {
        self.at_home(queue.id, |store| async move {
            store.put_verdicts(queue, wanted, turned_down).await
        })
        .await
    }
}
