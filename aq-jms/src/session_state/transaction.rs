//! The end of a transacted session's transaction.

use std::sync::Arc;

use aq_core::ext::Prepared;
use aq_core::{AnyConnection, Aq, Batch, Delivery};
use futures::FutureExt;

use super::{SessionMode, SessionState, UnitOfWork};
use crate::connection_state::release_unused;
use crate::error::{Error, ErrorKind, Result};
use crate::lifecycle::detach;
use crate::route::Route;

/// A send that was checked, and waits for its commit.
#[derive(Debug)]
pub struct Uncommitted {
    pub(crate) route: Route,
    pub(crate) message: Prepared,
}

impl SessionState {
    pub(crate) async fn rollback(&self) -> Result<()> {
        let received = self.end_transaction()?.received;
        self.redeliver(received, "the JMS session was rolled back");
        self.settlements.finish().await
    }

    pub(crate) async fn commit(self: &Arc<Self>) -> Result<()> {
        let UnitOfWork { sent, received } = self.end_transaction()?;
        let (promise, outcome) = self.connection.exceptions.promise();
        // The commit before may still be running, if its future was dropped.
        let (session, earlier) = (self.clone(), self.settlements.so_far());
        let committing = async move {
            earlier.await;
            let committed = commit_alone(&session.connection.aq, sent, received.deliveries).await;
            if committed.is_err() {
                session.note_recovery();
            }
            release_unused(received.subscriptions).await;
            promise.keep(committed.map_err(|e| Error::of_commit(e, "the session was rolled back")));
            Ok(())
        };
        self.settlements.track(detach(&self.connection.runtime, committing));
        self.settlements.so_far().await;
        outcome.await
    }

    pub(crate) async fn commit_in(&self, tx: &mut AnyConnection) -> Result<()> {
        let UnitOfWork { sent, mut received } = self.end_transaction()?;
        if received.deliveries.iter().any(|delivery| delivery.group_key().is_some()) {
            // Should `tx` be rolled back, prefetched members of a group would overtake these.
            self.note_recovery();
        }
        match write(tx, sent, &mut received.deliveries).await {
            Ok(()) => Ok(()),
            Err(error) => {
                // Not awaited: on SQLite the return has to wait for the caller's transaction.
                self.redeliver(received, &format!("the commit failed: {error}"));
                let advice = "the session was rolled back, and your transaction must be";
                Err(Error::of_commit(error, advice))
            }
        }
    }

    fn end_transaction(&self) -> Result<UnitOfWork> {
        let mut unit = self.unit_of_work()?;
        if self.mode != SessionMode::Transacted {
            let text = format!("only a transacted session has a transaction, not {:?}", self.mode);
            return Err(Error::new(ErrorKind::IllegalState, text));
        }
        Ok(std::mem::take(&mut *unit))
    }
}

/// Sends and acknowledges in one database transaction. If that fails, `received` is handed back.
pub(crate) async fn commit_alone(
    aq: &Aq,
    sent: Vec<Uncommitted>,
    mut received: Vec<Delivery>,
) -> aq_core::Result<()> {
    let committed = try_to_commit(aq, sent, &mut received).await;
    if let Err(error) = &committed {
        let returned = Batch::from_iter(received).nack(format!("the commit failed: {error}"));
        // The commit's own failure is the one to report, and the messages return either way.
        returned.retry_promptly().await.ok();
    }
    committed
}

async fn try_to_commit(
    aq: &Aq,
    sent: Vec<Uncommitted>,
    received: &mut Vec<Delivery>,
) -> aq_core::Result<()> {
    if received.is_empty() && sent.len() <= 1 {
        // A single send needs no transaction around it, and so can merge with other sessions' sends.
        for Uncommitted { route, message } in sent {
            route.store(vec![message]).await?;
        }
        return Ok(());
    }
    let mut tx = aq.begin().await?;
    match write(&mut *tx, sent, received).boxed().await {
        Ok(()) => tx.commit().await,
        Err(error) => {
            tx.rollback().await.ok();
            Err(error)
        }
    }
}

/// Sends come first, so that no failure leaves a message consumed without them.
async fn write(
    tx: &mut AnyConnection,
    sent: Vec<Uncommitted>,
    received: &mut Vec<Delivery>,
) -> aq_core::Result<()> {
    let mut sent = sent.into_iter().peekable();
    while let Some(Uncommitted { route, message }) = sent.next() {
        let mut run = vec![message];
        while let Some(next) = sent.next_if(|next| next.route.destination == route.destination) {
            run.push(next.message);
        }
        route.store(run).in_tx(&mut *tx).await?;
    }
    Batch::from_iter(std::mem::take(received)).ack().in_tx(tx).await
}
