//! The leases that this client holds, and how each one ends.
//!
//! A lease keeps a copy from other consumers with no transaction open. It has no deadline of its own.
//! The store marks the copy with the client's id and the claim's random *token*, and the lease holds
//! for as long as that client's one heartbeat does (`heartbeat.rs`). It ends in one of four ways:
//!
//! 1. The application settles it, and [`Lease::settle`] shows the token to the store.
//! 2. The application drops it. That counts an attempt if the message had been handed over.
//! 3. The client lives, but has lost track of it. The *ledger* here lists what is still in hand, and
//!    an audit returns the rest (`abandoned.rs`).
//! 4. The client dies or freezes, and its heartbeat lapses. Any other client's time manager then has
//!    the store fail its leases (`MessageStore::maintain`). The store notes whether the loss was
//!    shared, and `holder.rs` then hands out the suspects alone.
//!
//! The invariant is that a settlement takes effect only with the token that the copy has now. Suppose
//! that A freezes past its heartbeat, and B claims the copy under a new token. When A wakes and
//! acknowledges, its token no longer fits, and it gets `LeaseLost`. If that was in a transaction, the
//! transaction cannot commit, so only B's work takes effect.

pub(crate) mod abandoned;
pub(crate) mod claims;
pub(crate) mod detached;
pub(crate) mod taken;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aq_model::ext::Backoff;
use aq_model::{Error, ErrorKind, MessageId, Result};
use aq_store::{
    AnyConnection, CopyKey, Loss, Micros, Outcome, Proof, QueueId, Settle, StoreTransaction, Token,
    TurnedDown, closed,
};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::base::{Base, is_transient, storable};
use super::heartbeat::Heartbeat;
use super::holder::Holding;
use super::members::HeldMembers;
use super::merger::Merger;
use super::queues::{QueueState, Queues};
use super::spans;
use abandoned::Audit;
use claims::ClaimMerger;
use taken::Taken;

const DROPPED: &str = "the delivery was dropped without an acknowledgement";

pub(crate) struct Leases {
    pub(crate) base: Arc<Base>,
    queues: Arc<Queues>,
    heartbeat: Arc<Heartbeat>,
    ledger: Mutex<Ledger>,
    claims: ClaimMerger,
    settlements: Merger<(QueueId, Outcome), PendingSettlement>,
    /// What each of AQ's open transactions has taken, by the address of its connection: `in_tx` gets
    /// nothing but the connection.
    pub(super) in_transactions: Mutex<HashMap<usize, Taken>>,
}

#[derive(Default)]
struct Ledger {
    claims: HashMap<Token, ClaimEntry>,
    /// Queues that may hold abandoned leases.
    audits: HashMap<QueueId, Audit>,
}

struct ClaimEntry {
    queue: Arc<QueueState>,
    /// For each copy, whether the application has seen it; `None` while the claim is under way.
    held: Option<HashMap<CopyKey, bool>>,
}

struct PendingSettlement {
    key: CopyKey,
    token: Token,
    holding: Option<Arc<Holding>>,
    turned_down: Option<Box<TurnedDown>>,
    reply: oneshot::Sender<Result<()>>,
}

/// A failed attempt, with a text that every store can keep.
pub(crate) fn failure(error: &str, delay: Option<Micros>) -> Outcome {
    Outcome::Fail { error: storable(error), delay, loss: None }
}

/// A dead letter has no retry schedule, and must not spin in a consumer that keeps failing.
fn failure_in(queue: &QueueState, error: &str, delay: Option<Micros>) -> Outcome {
    failure(error, delay.or(queue.record.settings.is_exception.then_some(1_000_000)))
}

/// Turns a failure into the loss of the copy's holder.
fn lost(mut failure: Outcome, kind: Loss) -> Outcome {
    if let Outcome::Fail { loss, .. } = &mut failure {
        *loss = Some(kind);
    }
    failure
}

/// One leased copy. Dropping it hands the copy back, counted if the application has seen it.
pub(crate) struct Lease {
    pub(crate) leases: Arc<Leases>,
    pub(crate) queue: Arc<QueueState>,
    id: MessageId,
    key: CopyKey,
    token: Token,
    on_drop: OnDrop,
    listed_in: Option<HeldMembers>,
    pub(super) holding: Option<Arc<Holding>>,
}

#[derive(Clone, Copy)]
enum OnDrop {
    Release,
    /// It is a loss, which is shared if other deliveries are dropped with it.
    Fail,
    /// It is a loss, which is shared if the holder has other deliveries.
    Lose,
    Nothing,
}

impl Lease {
    /// From now on the attempt counts.
    pub(crate) fn hand_over(&mut self) {
        self.on_drop = OnDrop::Fail;
        self.holding.iter().for_each(|holding| holding.hand_over());
        let mut ledger = self.leases.ledger.lock();
        let held = ledger.claims.get_mut(&self.token).and_then(|claim| claim.held.as_mut());
        if let Some(seen) = held.and_then(|held| held.get_mut(&self.key)) {
            *seen = true;
        }
    }

    /// For a worker's handler, whose lease is dropped only if the whole worker is cancelled.
    pub(crate) fn hand_to_worker(&mut self) {
        self.hand_over();
        self.on_drop = OnDrop::Lose;
    }

    /// Starts to settle at once, and goes on if the future is dropped.
    pub(crate) fn settle(self, outcome: Outcome) -> impl Future<Output = Result<()>> + use<> {
        self.settle_with(outcome, None)
    }

    fn settle_with(
        mut self,
        outcome: Outcome,
        turned_down: Option<Box<TurnedDown>>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let span = self.span(&outcome, std::slice::from_ref(&self));
        let replied = self.submit_with(outcome, turned_down);
        async move { spans::traced(&span, async { replied.await.map_err(|_| closed())? }).await }
    }

    /// Discards a copy that its rule does not want.
    pub(crate) async fn turn_down(self, turned_down: TurnedDown) -> Result<()> {
        self.settle_with(Outcome::Discard, Some(Box::new(turned_down))).await
    }

    pub(crate) fn fail(
        self,
        error: &str,
        delay: Option<Micros>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let outcome = failure_in(&self.queue, error, delay);
        self.settle(outcome)
    }

    /// As [`fail`](Self::fail), for a holder that is lost.
    pub(crate) fn lose(
        self,
        error: &str,
        delay: Option<Micros>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let outcome = lost(failure_in(&self.queue, error, delay), self.loss());
        self.settle(outcome)
    }

    fn fail_as_dropped(&mut self) {
        let dropped = self.holding.as_ref().map(|holding| holding.note_drop());
        let Some(open) = dropped.clone().filter(|dropped| dropped.known_loss().is_none()) else {
            let loss = dropped.and_then(|dropped| dropped.known_loss()).unwrap_or(Loss::Alone);
            return drop(self.submit(lost(failure(DROPPED, None), loss)));
        };
        let mut later = Self {
            leases: self.leases.clone(),
            queue: self.queue.clone(),
            key: self.key.clone(),
            on_drop: OnDrop::Lose,
            listed_in: None,
            holding: self.holding.take(),
            ..*self
        };
        self.unlist(true);
        let failing = async move {
            let loss = open.loss().await;
            drop(later.submit(lost(failure(DROPPED, None), loss)));
        };
        self.leases.base.spawn_write(failing);
    }

    fn loss(&self) -> Loss {
        self.holding.as_ref().map_or(Loss::Alone, |holding| holding.loss())
    }

    pub(crate) fn reject(self, error: &str) -> impl Future<Output = Result<()>> + use<> {
        self.settle(Outcome::Reject { error: storable(error) })
    }

    /// Acknowledges leases of one queue inside a transaction.
    pub(super) async fn consume_in(leases: &[Self], connection: &mut AnyConnection) -> Result<()> {
        let Some(first) = leases.first() else { return Ok(()) };
        first.leases.base.check_open()?;
        let settle = Settle::new(Proof::Lease(Self::proofs(leases)), Outcome::Consumed);
        let settling = first.leases.base.store.messages().settle(
            Some(connection),
            &first.queue.record,
            &settle,
        );
        spans::traced(&first.span(&settle.outcome, leases), settling).await.map(drop)
    }

    /// Leaves the acknowledgement to the commit if the store can do that, and then gives its span.
    pub(super) fn consume_at_commit(
        leases: &[Self],
        open: &mut dyn StoreTransaction,
    ) -> Option<tracing::Span> {
        let first = leases.first()?;
        open.acknowledge_at_commit(&first.queue.record, &Self::proofs(leases))
            .then(|| first.span(&Outcome::Consumed, leases))
    }

    fn proofs(leases: &[Self]) -> Vec<(CopyKey, Token)> {
        leases.iter().map(|lease| (lease.key.clone(), lease.token)).collect()
    }

    fn span(&self, outcome: &Outcome, all: &[Self]) -> tracing::Span {
        let subscriber = self.queue.subscriber(&self.key.consumer);
        let consumer = subscriber.map_or(&self.key.consumer, |subscriber| &subscriber.name);
        spans::settle_span(outcome, self.queue.name(), consumer, all.iter().map(|lease| lease.id))
    }

    /// Lets go of a lease whose fate only the store knows.
    pub(super) fn abandon(mut self) {
        self.on_drop = OnDrop::Nothing;
        self.leases.schedule_audit(&self.queue, None);
        self.leases.strike(self.token, &self.key);
    }

    pub(super) fn list_in(&mut self, members: &HeldMembers) {
        members.add(self.key.seq);
        self.listed_in = Some(members.clone());
    }

    /// Whether a consumer that follows groups must wait for this lease, as any other consumer does.
    pub(crate) fn block_group(&self, is_blocking: bool) {
        match &self.listed_in {
            Some(members) if is_blocking => members.remove(self.key.seq, false),
            Some(members) => {
                members.add(self.key.seq);
                self.leases.base.signals.wake(self.queue.record.id);
            }
            None => {}
        }
    }

    fn unlist(&mut self, goes_back: bool) {
        if let Some(members) = self.listed_in.take() {
            members.remove(self.key.seq, goes_back);
        }
    }

    fn submit(&mut self, outcome: Outcome) -> oneshot::Receiver<Result<()>> {
        self.submit_with(outcome, None)
    }

    fn submit_with(
        &mut self,
        outcome: Outcome,
        turned_down: Option<Box<TurnedDown>>,
    ) -> oneshot::Receiver<Result<()>> {
        self.on_drop = OnDrop::Nothing;
        self.unlist(matches!(
            outcome,
            Outcome::Release | Outcome::Snooze { .. } | Outcome::Fail { .. }
        ));
        let (reply, replied) = oneshot::channel();
        let leases = &self.leases;
        if leases.base.writes.is_closed() {
            // Closing hands back what is still in the ledger.
            return replied;
        }
        let line = (self.queue.record.id, outcome);
        let (key, holding) = (self.key.clone(), self.holding.take());
        let pending = PendingSettlement { key, token: self.token, holding, turned_down, reply };
        if leases.settlements.push(line.clone(), pending, 0, leases.base.most_flushers()) {
            let (flusher, queue) = (leases.clone(), self.queue.clone());
            let flush = async move {
                while let Some(batch) = flusher.settlements.gather(&line).await {
                    flusher.flush_settlements(&queue, &line.1, batch).await;
                }
            };
            leases.base.spawn_write(flush);
        }
        replied
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match self.on_drop {
            OnDrop::Release => drop(self.submit(Outcome::Release)),
            OnDrop::Fail => self.fail_as_dropped(),
            OnDrop::Lose => drop(self.submit(lost(failure(DROPPED, None), self.loss()))),
            OnDrop::Nothing => self.unlist(false),
        }
    }
}

impl Leases {
    pub(super) fn new(
        base: &Arc<Base>,
        queues: &Arc<Queues>,
        heartbeat: &Arc<Heartbeat>,
    ) -> Arc<Self> {
        let (base, queues, heartbeat) = (base.clone(), queues.clone(), heartbeat.clone());
        let (ledger, claims, settlements, in_transactions) = Default::default();
        Arc::new(Self { base, queues, heartbeat, ledger, claims, settlements, in_transactions })
    }

    async fn flush_settlements(
        &self,
        queue: &Arc<QueueState>,
        outcome: &Outcome,
        mut batch: Vec<PendingSettlement>,
    ) {
        let copies = batch.iter().map(|pending| (pending.key.clone(), pending.token)).collect();
        let mut settle = Settle::new(Proof::Lease(copies), outcome.clone());
        settle.turned_down.extend(batch.iter_mut().filter_map(|it| Some(*it.turned_down.take()?)));
        let (settled, error) = self.settle_with_retries(queue, &settle).await;
        let settled: HashSet<CopyKey> = settled.into_iter().collect();
        if *outcome != Outcome::Consumed {
            self.base.signals.wake(queue.record.id);
        }
        for PendingSettlement { key, token, holding, reply, .. } in batch {
            let result = if settled.contains(&key) { Ok(()) } else { Err(error.clone()) };
            let is_uncounted = matches!(outcome, Outcome::Release | Outcome::Snooze { .. });
            let unseen_token = is_uncounted.then_some(token);
            match result.as_ref().map_err(Error::kind) {
                Ok(()) | Err(ErrorKind::LeaseLost) => {}
                Err(ErrorKind::PermissionDenied) => {
                    self.schedule_lasting_audit(queue, unseen_token)
                }
                Err(_) => self.schedule_audit(queue, unseen_token),
            }
            self.strike(token, &key);
            drop(holding);
            reply.send(result).ok();
        }
    }

    /// The caller has given up its delivery and cannot try again, so a passing fault is sat out
    /// here. Tokens make it safe to repeat an attempt whose outcome is unknown. Also gives the
    /// error for any copy that was not settled.
    async fn settle_with_retries(
        &self,
        queue: &QueueState,
        settle: &Settle,
    ) -> (Vec<CopyKey>, Error) {
        let give_up_at = Instant::now() + self.base.config.lease_time;
        let (mut backoff, mut unknown) = (Backoff::default(), None);
        loop {
            let error = match self.base.store.messages().settle(None, &queue.record, settle).await {
                Ok(keys) => return (keys, unknown.unwrap_or_else(aq_store::lease_lost)),
                Err(error) => error,
            };
            if error.kind() == ErrorKind::OutcomeUnknown {
                unknown = Some(error.clone());
            }
            if !is_transient(&error)
                || Instant::now() >= give_up_at
                || self.base.closing.is_cancelled()
            {
                return (Vec::new(), unknown.unwrap_or(error));
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }

    fn strike(&self, token: Token, key: &CopyKey) {
        let mut ledger = self.ledger.lock();
        if let Some(ClaimEntry { queue, held: Some(held) }) = ledger.claims.get_mut(&token) {
            let reader = if queue.has_named_consumers() { &*key.consumer } else { "" };
            if queue.claim_limits(reader).bounds_in_flight() {
                // The store tells nobody that there is room again.
                self.base.signals.wake(queue.record.id);
            }
            held.remove(key);
            if held.is_empty() {
                ledger.claims.remove(&token);
            }
        }
    }
}
