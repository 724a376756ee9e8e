//! Runs handlers in transactions that also acknowledge their messages.

use std::sync::Arc;

use aq_model::ext::Backoff;
use aq_model::{ErrorKind, FromBody, FromReceived, Result};
use tokio::time::Instant;
use tracing::Instrument;

use super::source::{QueueSource, warn_if_unsettled};
use super::supervisor::Supervisor;
use super::supply::Slot;
use crate::api::handler::SendableHandler;
use crate::api::outcome::HandlerError;
use crate::api::transaction::{StoreConnection, Transaction};
use crate::engine::is_worth_retrying;
use crate::engine::lease::{Lease, Leases};
use crate::engine::queues::QueueState;
use crate::engine::take::Leased;
use crate::engine::transactions::{OwnTransaction, commit_failed};

/// Handles one message after another, for as long as the next is at hand.
pub(super) async fn each<A, C, E, H>(
    handler: H,
    first: Vec<Leased<A::Body>>,
    slot: Slot<QueueSource<A::Body>>,
) -> Result<()>
where
    A: FromReceived,
    C: StoreConnection + ?Sized,
    E: Into<HandlerError>,
    H: for<'a> SendableHandler<'a, A, C, E>,
{
    let mut run = Run::new(slot, first);
    while let Some((received, lease)) = run.next.pop() {
        let supervisor = run.slot.supervisor(&received, &[&received]);
        supervisor.meters.note_start(&received);
        let argument = A::from_received(received);
        let attempt = run.attempt(handler.clone(), argument, vec![lease], true, &supervisor);
        if let Some(uncommitted) = attempt.instrument(supervisor.span.clone()).await? {
            run.fail(uncommitted).instrument(supervisor.span).await;
        }
    }
    Ok(())
}

/// The transactions of one slot.
pub(super) struct Run<T: FromBody> {
    pub(super) slot: Slot<QueueSource<T>>,
    pub(super) next: Vec<Leased<T>>,
    /// The transaction that the last commit began for `next`. It is begun only once `next` is claimed,
    /// so the `now()` that a handler sees is never earlier than the sending of its message.
    pub(super) chained: Option<OwnTransaction>,
}

/// A transaction that did not commit, with the leases that it was to acknowledge.
pub(super) struct Uncommitted {
    pub(super) failure: HandlerError,
    pub(super) leases: Vec<Lease>,
    /// Whether the messages may be consumed already, or another consumer's.
    pub(super) may_be_gone: bool,
}

impl<T: FromBody> Run<T> {
    pub(super) fn new(slot: Slot<QueueSource<T>>, first: Vec<Leased<T>>) -> Self {
        Self { slot, next: first, chained: None }
    }

    /// Runs a handler in a transaction that acknowledges the leases. With `goes_on`, a handler that
    /// succeeds takes the next batch before it commits.
    pub(super) async fn attempt<A, C, E>(
        &mut self,
        handler: impl for<'a> SendableHandler<'a, A, C, E>,
        argument: A,
        mut leases: Vec<Lease>,
        goes_on: bool,
        supervisor: &Supervisor,
    ) -> Result<Option<Uncommitted>>
    where
        C: StoreConnection + ?Sized,
        E: Into<HandlerError>,
    {
        let Some(owner) = leases.first().map(|lease| lease.leases.clone()) else { return Ok(None) };
        let open = match self.chained.take() {
            Some(chained) => chained,
            None => begin(&owner, &leases[0].queue).await?,
        };
        leases.iter_mut().for_each(Lease::hand_to_worker);
        let started = Instant::now();
        let handled = run_handler(&owner, open, handler, argument, supervisor).await;
        Ok(self.conclude(handled, leases, started, goes_on, supervisor).await)
    }

    /// Commits the transaction of a handler that has succeeded, and reports how the attempt ended.
    pub(super) async fn conclude(
        &mut self,
        handled: Result<OwnTransaction, HandlerError>,
        leases: Vec<Lease>,
        started: Instant,
        goes_on: bool,
        supervisor: &Supervisor,
    ) -> Option<Uncommitted> {
        let uncommitted = match handled {
            Ok(open) => {
                self.slot.note_success(leases.len(), started);
                self.commit(open, leases, goes_on).await.err()
            }
            Err(failure) => Some(Uncommitted { failure, leases, may_be_gone: false }),
        };
        supervisor.note_end(uncommitted.as_ref().map(|uncommitted| &uncommitted.failure));
        uncommitted
    }

    async fn commit(
        &mut self,
        open: OwnTransaction,
        leases: Vec<Lease>,
        goes_on: bool,
    ) -> Result<(), Uncommitted> {
        if goes_on {
            self.next = self.slot.next_batch();
        }
        let committed = open.commit_consuming(leases, !self.next.is_empty()).await;
        self.chained = committed.map_err(|(error, leases)| {
            // The next batch may have later members of the group, which must now wait for these.
            self.slot.put_back(std::mem::take(&mut self.next));
            let may_be_gone =
                matches!(error.kind(), ErrorKind::LeaseLost | ErrorKind::OutcomeUnknown);
            Uncommitted { failure: commit_failed(&error).into(), leases, may_be_gone }
        })?;
        Ok(())
    }

    /// Gives each message the outcome of its failure.
    pub(super) async fn fail(&mut self, Uncommitted { failure, leases, .. }: Uncommitted) {
        for lease in leases {
            self.slot.note_failure(&lease);
            warn_if_unsettled(failure.settle(lease).await);
        }
    }
}

/// Gives the transaction, ready to commit, if the handler succeeds. If not, it has been rolled back,
/// and any statement that the handler left running has been ended.
pub(super) async fn run_handler<A, C, E>(
    owner: &Leases,
    open: OwnTransaction,
    handler: impl for<'a> SendableHandler<'a, A, C, E>,
    argument: A,
    supervisor: &Supervisor,
) -> Result<OwnTransaction, HandlerError>
where
    C: StoreConnection + ?Sized,
    E: Into<HandlerError>,
{
    let (lost, mut tx) = (open.lost(), Transaction::<C>::new(open));
    let connection: &mut C = &mut tx;
    let handling = async { handler(argument, connection).await };
    let handled = tokio::select! {
        biased;
        handled = owner.base.inside_handler(supervisor.run(handling)) => handled,
        error = lost => Err(error.into()),
    };
    let mut open = tx.into_open();
    let handled = match handled {
        Ok(()) => open.await_idle().await.map_err(HandlerError::from),
        failed => failed,
    };
    if let Err(failure) = handled {
        warn_if_unsettled(open.end(Some(failure.reason().to_owned())).await);
        return Err(failure);
    }
    Ok(open)
}

pub(super) async fn begin(leases: &Arc<Leases>, queue: &QueueState) -> Result<OwnTransaction> {
    let mut backoff = Backoff::default();
    loop {
        match OwnTransaction::begin(leases, Some(&queue.record)).await {
            Err(error) if is_worth_retrying(&error) => {
                tracing::warn!(%error, "could not begin a handler's transaction, and will try again");
                tokio::time::sleep(backoff.next_pause()).await;
            }
            begun => return begun,
        }
    }
}
