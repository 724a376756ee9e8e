//! Transactions that the library opened. It sees how they end, so it can count their rollbacks.

use std::sync::Arc;

use aq_model::{Error, Result};
use aq_store::{AnyConnection, ROLLED_BACK, StoreTransaction, closed};
use futures::future::BoxFuture;

use super::base::address;
use super::lease::Leases;
use super::lease::taken::Taken;

pub(crate) struct OwnTransaction {
    leases: Arc<Leases>,
    /// `None` only once the transaction is being ended.
    open: Option<Box<dyn StoreTransaction>>,
}

impl OwnTransaction {
    pub(crate) async fn begin(leases: &Arc<Leases>) -> Result<Self> {
        leases.base.check_can_write()?;
        let open = leases.base.store.begin().await?;
        leases.in_transactions.lock().insert(address(open.connection()), Taken::default());
        Ok(Self { leases: leases.clone(), open: Some(open) })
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
        self.start_ending(rollback).ok_or_else(closed)?.await.map_err(|_| closed())?
    }

    fn start_ending(
        &mut self,
        rollback: Option<String>,
    ) -> Option<tokio::task::JoinHandle<Result<()>>> {
        let open = self.open.take()?;
        let leases = self.leases.clone();
        let taken = leases.in_transactions.lock().remove(&address(open.connection()));
        let mut taken = taken.unwrap_or_default();
        let ending = async move {
            let (result, reason) = match rollback {
                Some(reason) => (leases.roll_back(open, &mut taken, &reason).await, Some(reason)),
                None => {
                    let result = open.commit().await;
                    let reason = result.as_ref().err().map(|e| format!("the commit failed: {e}"));
                    (result, reason)
                }
            };
            if let Some(reason) = reason {
                // After an unknown outcome this finds nothing to count if the commit went through.
                leases.count_rollback(taken, &reason).await;
            }
            result
        };
        Some(self.leases.base.spawn_write(ending))
    }
}

impl Drop for OwnTransaction {
    fn drop(&mut self) {
        self.start_ending(Some(ROLLED_BACK.to_owned()));
    }
}
