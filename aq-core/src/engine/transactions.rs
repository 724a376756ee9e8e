//! Transactions that the library opened. It sees how they end, so it can count their rollbacks.

use std::sync::Arc;

use aq_model::{Error, Result};
use aq_store::{AnyConnection, QueueRecord, ROLLED_BACK, StoreTransaction, closed};
use futures::future::BoxFuture;
use tracing::Instrument;

use super::base::address;
use super::lease::taken::Taken;
use super::lease::{Lease, Leases};
use super::spans;

pub(crate) struct OwnTransaction {
    leases: Arc<Leases>,
    /// `None` only once the transaction is being ended.
    open: Option<Box<dyn StoreTransaction>>,
}

impl OwnTransaction {
    /// On a cluster it is on the node of the queue that it is chiefly for, if there is one.
    pub(crate) async fn begin(leases: &Arc<Leases>, queue: Option<&QueueRecord>) -> Result<Self> {
        leases.base.check_can_write()?;
        let open = match queue {
            Some(queue) => leases.base.store_of(queue).await?.begin().await?,
            None => leases.base.store.begin().await?,
        };
        Ok(Self::around(leases, open))
    }

    fn around(leases: &Arc<Leases>, open: Box<dyn StoreTransaction>) -> Self {
        leases.in_transactions.lock().insert(address(open.connection()), Taken::default());
        Self { leases: leases.clone(), open: Some(open) }
    }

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
        let ending = self.take_ending().ok_or_else(closed)?.finish(rollback, false);
        self.leases.base.spawn_write(ending).await.map_err(|_| closed())?.map(drop)
    }

    /// Commits together with the acknowledgement of leases of one queue, and gives them back if that
    /// fails. With `chains`, it may give the next transaction, which the store began in the same
    /// exchange. This goes on if the future is dropped.
    pub(crate) async fn commit_consuming(
        mut self,
        held: Vec<Lease>,
        chains: bool,
    ) -> Result<Option<Self>, (Error, Vec<Lease>)> {
        let Some(mut ending) = self.take_ending() else { return Err((closed(), held)) };
        let committing = async move {
            let committed = match Lease::consume_at_commit(&held, &mut *ending.open) {
                Some(span) => spans::traced(&span, ending.finish(None, chains)).await,
                None => match Lease::consume_in(&held, ending.open.connection_mut()).await {
                    Ok(()) => ending.finish(None, chains).await,
                    Err(error) => {
                        ending.finish(Some(error.to_string()), false).await.and(Err(error))
                    }
                },
            };
            match committed {
                Ok(chained) => {
                    held.into_iter().for_each(Lease::note_consumed);
                    Ok(chained)
                }
                Err(error) => Err((error, held)),
            }
        };
        let committing = self.leases.base.spawn_write(committing.in_current_span());
        committing.await.map_err(|_| (closed(), Vec::new()))?
    }

    fn take_ending(&mut self) -> Option<Ending> {
        let (open, leases) = (self.open.take()?, self.leases.clone());
        let taken = leases.in_transactions.lock().remove(&address(open.connection()));
        Some(Ending { leases, open, taken: taken.unwrap_or_default() })
    }
}

impl Drop for OwnTransaction {
    fn drop(&mut self) {
        if let Some(ending) = self.take_ending() {
            self.leases.base.spawn_write(ending.finish(Some(ROLLED_BACK.to_owned()), false));
        }
    }
}

/// The reason that is stored with the messages of a transaction whose commit has failed.
pub(crate) fn commit_failed(error: &Error) -> String {
    format!("the commit failed: {error}")
}

/// A transaction on its way to a commit or a rollback, with what it has taken.
struct Ending {
    leases: Arc<Leases>,
    open: Box<dyn StoreTransaction>,
    taken: Taken,
}

impl Ending {
    async fn finish(
        self,
        rollback: Option<String>,
        chains: bool,
    ) -> Result<Option<OwnTransaction>> {
        let Self { leases, open, mut taken } = self;
        let result = match &rollback {
            Some(reason) => leases.roll_back(open, &mut taken, reason).await.map(|()| None),
            None if chains => open.commit_and_chain().await,
            None => open.commit().await.map(|()| None),
        };
        let failure = result.as_ref().err().map(commit_failed);
        if let Some(reason) = rollback.or(failure) {
            // After an unknown outcome this finds nothing to count if the commit went through.
            leases.count_rollback(taken, &reason).await;
        }
        Ok(result?.map(|next| OwnTransaction::around(&leases, next)))
    }
}
