//! What AQ's own transactions have removed or acknowledged, so that their rollbacks are counted at once.

use std::sync::Arc;

use aq_model::{ErrorKind, Result};
use aq_store::{AnyConnection, CopyKey, Proof, Settle, StoreTransaction};

use super::{Lease, Leases, failure};
use crate::engine::base::address;
use crate::engine::queues::QueueState;

/// Copies with their attempts so far.
type Removals = Vec<(CopyKey, u32)>;

#[derive(Default)]
pub(crate) struct Taken {
    removed: Vec<(Arc<QueueState>, Removals)>,
    acknowledged: Vec<MaybeAcknowledged>,
}

/// Leases that an acknowledgement may have ended. Even a commit is no proof of that, since the
/// application may have rolled back to a savepoint; so the store is asked later.
struct MaybeAcknowledged(Vec<Lease>);

impl Drop for MaybeAcknowledged {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Lease::abandon);
    }
}

fn failed(copies: Removals, reason: &str) -> Settle {
    Settle::new(Proof::Unheld(copies), failure(reason, None))
}

impl Leases {
    /// Notes copies that `connection` has removed, with their attempts so far.
    pub(crate) fn note_removed(
        &self,
        connection: &AnyConnection,
        queue: &Arc<QueueState>,
        copies: &[(CopyKey, u32)],
    ) {
        if let Some(taken) = self.in_transactions.lock().get_mut(&address(connection)) {
            taken.removed.push((queue.clone(), copies.to_vec()));
        }
    }

    /// Acknowledges leases of one queue inside a transaction, whoever opened it.
    pub(crate) async fn acknowledge_in(
        &self,
        connection: &mut AnyConnection,
        leases: Vec<Lease>,
    ) -> Result<()> {
        let acknowledged = MaybeAcknowledged(leases);
        let result = Lease::consume_in(&acknowledged.0, connection).await;
        if let Some(taken) = self.in_transactions.lock().get_mut(&address(connection)) {
            taken.acknowledged.push(acknowledged);
        }
        result
    }

    /// Where the store allows, counts the removals before anyone else can take them again, and
    /// strikes them from `taken`.
    pub(crate) async fn roll_back(
        &self,
        mut open: Box<dyn StoreTransaction>,
        taken: &mut Taken,
        reason: &str,
    ) -> Result<()> {
        if taken.removed.is_empty() || !open.restart().await {
            return open.rollback().await;
        }
        for (queue, copies) in &taken.removed {
            self.base
                .store
                .messages()
                .settle(Some(open.connection_mut()), &queue.record, &failed(copies.clone(), reason))
                .await?;
        }
        open.commit().await?;
        taken.removed.drain(..).for_each(|(queue, _)| self.base.signals.wake(queue.record.id));
        Ok(())
    }

    pub(crate) async fn count_rollback(&self, mut taken: Taken, reason: &str) {
        let leases = taken.acknowledged.iter_mut().flat_map(|leases| leases.0.drain(..));
        let failing: Vec<_> = leases.map(|lease| lease.fail(reason, None)).collect();
        let mut results = futures::future::join_all(failing).await;
        for (queue, copies) in taken.removed {
            let settle = failed(copies, reason);
            results.push(
                self.base.store.messages().settle(None, &queue.record, &settle).await.map(drop),
            );
            self.base.signals.wake(queue.record.id);
        }
        let mut errors = results.into_iter().filter_map(Result::err);
        if let Some(error) = errors.find(|error| error.kind() != ErrorKind::LeaseLost) {
            tracing::warn!(%error, "could not count a rollback as an attempt");
        }
    }
}
