//! Transactions that the library opened. It sees how they end, so it can count their rollbacks.

use std::collections::HashMap;
use std::sync::Arc;

use aq_model::{Error, ErrorKind, Result};
use aq_store::{AnyConnection, CopyKey, Proof, ROLLED_BACK, Settle, StoreTransaction, closed};
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::Engine;
use super::lease::{Lease, failure};
use super::queues::QueueState;

tokio::task_local! {
    /// The engine whose transaction the current handler holds.
    static HANDLER_OF: usize;
}

/// What each open transaction has taken, by the address of its connection: `in_tx` gets nothing
/// but the connection.
#[derive(Default)]
pub(super) struct OwnTransactions(Mutex<HashMap<usize, Taken>>);

/// Copies with their attempts so far.
type Receipts = Vec<(CopyKey, i64)>;

#[derive(Default)]
struct Taken {
    removed: Vec<(Arc<QueueState>, Receipts)>,
    acknowledged: Vec<Abandoned>,
}

/// Leases that an acknowledgement may have ended. Even a commit is no proof of that, since the
/// application may have rolled back to a savepoint; so the store is asked later.
struct Abandoned(Vec<Lease>);

impl Drop for Abandoned {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Lease::abandon);
    }
}

fn failed(copies: Receipts, reason: &str) -> Settle {
    Settle::new(copies, Proof::Unheld, failure(reason, None))
}

fn address<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).addr()
}

pub(crate) struct OwnTransaction {
    engine: Arc<Engine>,
    /// `None` only once the transaction is being ended.
    open: Option<Box<dyn StoreTransaction>>,
}

impl OwnTransaction {
    pub(crate) fn connection(&self) -> &AnyConnection {
        self.open.as_ref().expect("open until consumed").connection()
    }

    pub(crate) fn connection_mut(&mut self) -> &mut AnyConnection {
        self.open.as_mut().expect("open until consumed").connection_mut()
    }

    pub(crate) fn lost(&self) -> BoxFuture<'static, Error> {
        self.open.as_ref().expect("open until consumed").lost()
    }

    pub(crate) async fn await_idle(&mut self) -> Result<()> {
        self.open.as_mut().expect("open until consumed").await_idle().await
    }

    /// Commits or, given a reason, rolls back. This goes on if the future is dropped.
    pub(crate) async fn end(mut self, rollback: Option<String>) -> Result<()> {
        self.start_ending(rollback).ok_or_else(closed)?.await.map_err(|_| closed())?
    }

    fn start_ending(
        &mut self,
        rollback: Option<String>,
    ) -> Option<tokio::task::JoinHandle<Result<()>>> {
        let open = self.open.take()?;
        let engine = self.engine.clone();
        let taken = engine.own_transactions.0.lock().remove(&address(open.connection()));
        let mut taken = taken.unwrap_or_default();
        let ending = async move {
            let (result, reason) = match rollback {
                Some(reason) => (engine.roll_back(open, &mut taken, &reason).await, Some(reason)),
                None => {
                    let result = open.commit().await;
                    let reason = result.as_ref().err().map(|e| format!("the commit failed: {e}"));
                    (result, reason)
                }
            };
            if let Some(reason) = reason {
                // After an unknown outcome this finds nothing to count if the commit went through.
                engine.count_rollback(taken, &reason).await;
            }
            result
        };
        Some(self.engine.writes.spawn_on(ending, &self.engine.runtime))
    }
}

impl Drop for OwnTransaction {
    fn drop(&mut self) {
        self.start_ending(Some(ROLLED_BACK.to_owned()));
    }
}

impl Engine {
    pub(crate) async fn begin(self: &Arc<Self>) -> Result<OwnTransaction> {
        self.check_can_write()?;
        let open = self.store.begin().await?;
        self.own_transactions.0.lock().insert(address(open.connection()), Taken::default());
        Ok(OwnTransaction { engine: self.clone(), open: Some(open) })
    }

    /// Notes copies that `connection` has removed, with their attempts so far.
    pub(super) fn note_removed(
        &self,
        connection: &AnyConnection,
        queue: &Arc<QueueState>,
        copies: &[(CopyKey, i64)],
    ) {
        if let Some(taken) = self.own_transactions.0.lock().get_mut(&address(connection)) {
            taken.removed.push((queue.clone(), copies.to_vec()));
        }
    }

    /// Acknowledges leases of one queue inside a transaction, whoever opened it.
    pub(crate) async fn acknowledge_in(
        &self,
        connection: &mut AnyConnection,
        leases: Vec<Lease>,
    ) -> Result<()> {
        let acknowledged = Abandoned(leases);
        let result = Lease::consume_in(&acknowledged.0, connection).await;
        if let Some(taken) = self.own_transactions.0.lock().get_mut(&address(connection)) {
            taken.acknowledged.push(acknowledged);
        }
        result
    }

    /// Where the store allows, counts the removals before anyone else can take them again, and
    /// strikes them from `taken`.
    async fn roll_back(
        &self,
        mut open: Box<dyn StoreTransaction>,
        taken: &mut Taken,
        reason: &str,
    ) -> Result<()> {
        if taken.removed.is_empty() || !open.restart().await {
            return open.rollback().await;
        }
        for (queue, copies) in &taken.removed {
            self.store
                .messages()
                .settle(Some(open.connection_mut()), &queue.record, &failed(copies.clone(), reason))
                .await?;
        }
        open.commit().await?;
        taken.removed.drain(..).for_each(|(queue, _)| self.signals.wake(queue.record.id));
        Ok(())
    }

    async fn count_rollback(&self, mut taken: Taken, reason: &str) {
        let leases = taken.acknowledged.iter_mut().flat_map(|leases| leases.0.drain(..));
        let failing: Vec<_> = leases.map(|lease| lease.fail(reason, None)).collect();
        let mut results = futures::future::join_all(failing).await;
        for (queue, copies) in taken.removed {
            let settle = failed(copies, reason);
            results
                .push(self.store.messages().settle(None, &queue.record, &settle).await.map(drop));
            self.signals.wake(queue.record.id);
        }
        let mut errors = results.into_iter().filter_map(Result::err);
        if let Some(error) = errors.find(|error| error.kind() != ErrorKind::LeaseLost) {
            tracing::warn!(%error, "could not count a rollback as an attempt");
        }
    }

    /// Runs a handler that holds a transaction of this engine.
    pub(crate) fn inside_handler<F: Future>(
        &self,
        handler: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        HANDLER_OF.scope(address(self), handler)
    }

    pub(super) fn is_inside_own_handler(&self) -> bool {
        HANDLER_OF.try_with(|engine| *engine == address(self)).unwrap_or(false)
    }
}
