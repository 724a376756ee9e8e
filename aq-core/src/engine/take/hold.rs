//! Holding the chosen copies, reading them, and putting aside those that cannot be handed over.

use std::collections::HashMap;
use std::sync::Arc;

use aq_model::ext::{clear_body, message_mut};
use aq_model::{Error, ErrorKind, FromBody, Message, Received, Result};
use aq_store::{Claim, CopyKey, Hold, Outcome, Proof, Settle, Take, TurnedDown, closed};
use futures::future::join_all;

use super::{Amount, Caller, Held, Selection, Taker};
use crate::engine::base::{lend, note_unreadable};
use crate::engine::holder::Permit;
use crate::engine::lease::claims::Claimed;
use crate::engine::lease::{Lease, failure};
use crate::engine::members::HeldMembers;
use crate::engine::queues::QueueState;
use crate::engine::scan::Seen;
use crate::engine::wait::Look;
use crate::transformation::Transform;

/// Why a copy is not handed over.
enum Withheld {
    /// Its subscriber's rule does not want it.
    Unwanted(TurnedDown),
    Unreadable(Error),
}

impl Taker<'_, '_> {
    /// Claims until something can be handed over or nothing is left.
    pub(super) async fn hold_and_read<T: FromBody>(
        &mut self,
        queue: &Arc<QueueState>,
        claim: &Claim,
        transform: Option<&Arc<dyn Transform>>,
    ) -> Result<Look<Held<T>>> {
        loop {
            let held = self.hold(queue, claim).await?;
            let mut look = held.with(Vec::new());
            if held.is_limited {
                queue.note_limited(&claim.consumer, held.retry_in);
            }
            if held.items.is_empty() {
                return Ok(look);
            }
            let mut proofs = Vec::new();
            let mut transformed = match transform_held(transform, &held.items).await {
                Ok(transformed) => transformed.into_iter(),
                Err(error) => {
                    let keys = held.items.into_iter().map(|(seen, _)| seen.key).collect();
                    self.spare_from_counting(queue, claim, keys).await;
                    return Err(error);
                }
            };
            for (seen, lease) in held.items {
                let proof = seen.proof();
                match self.read(seen, transformed.next().flatten()) {
                    Ok(received) => {
                        look.items.push((received, lease));
                        proofs.push(proof);
                    }
                    Err(why) => self.put_aside(queue, proof, lease, why).await?,
                }
            }
            if self.hold == Hold::Remove && !proofs.is_empty() {
                // Nothing is awaited after this, so no cancellation can hide a removal.
                self.settle_locked(queue, Settle::new(Proof::Lock(proofs), Outcome::Consumed))
                    .await?;
            }
            if !look.items.is_empty() || self.unreadable.is_some() {
                return Ok(look);
            }
        }
    }

    /// Turns a claim for removal into a mere lock, so that the rollback after a fault that is not
    /// the messages' own counts no attempt.
    async fn spare_from_counting(&mut self, queue: &QueueState, claim: &Claim, keys: Vec<CopyKey>) {
        if self.tx.is_some() && self.hold == Hold::Remove {
            let take = Take::Among { keys, early: true, out_of_turn: true };
            let lock = Claim { hold: Hold::Lock, take, bodies: false, ..claim.clone() };
            self.engine.store.messages().claim(lend(&mut self.tx), &queue.record, &lock).await.ok();
        }
    }

    async fn hold(
        &mut self,
        queue: &Arc<QueueState>,
        claim: &Claim,
    ) -> Result<Look<(Seen, Option<Lease>)>> {
        if self.tx.is_some() {
            let found = self
                .engine
                .store
                .messages()
                .claim(lend(&mut self.tx), &queue.record, claim)
                .await?;
            return Ok(Look::of(found, |copy| (Seen::new(queue, copy), None)));
        }
        let held_members = self.selection.held_members.as_ref();
        let mut leased = self.lease(queue, claim).await?;
        let items = std::mem::take(&mut leased.items).into_iter().map(|(copy, mut lease)| {
            if let Some(held) = held_members.filter(|_| copy.message.group_key.is_some()) {
                lease.list_in(held);
            }
            (Seen::new(queue, copy), Some(lease))
        });
        Ok(leased.with(items.collect()))
    }

    /// Claims by a lease, in a way that lets a [suspect](crate::engine::holder) be alone.
    async fn lease(&mut self, queue: &Arc<QueueState>, claim: &Claim) -> Result<Claimed> {
        let (engine, selection, settings) = (self.engine, self.selection, &queue.record.settings);
        let by_transaction = queue.record.table.settings.group_by_transaction;
        let mut is_for_reply = (self.caller, self.amount) == (Caller::Call, Amount::UpTo(1))
            && selection.matcher.names_a_message();
        loop {
            // If the first claim brings a suspect, the next waits like any other.
            let permit = self.await_permit(std::mem::take(&mut is_for_reply)).await?;
            let Some(permit) = permit else { return Ok(Look::nothing(None)) };
            let holding =
                selection.held_members.as_ref().map(HeldMembers::seqs).unwrap_or_default();
            let claim = Claim { holding, ..claim.clone() };
            let relay = selection.relay.as_ref().map(|relay| (relay, &mut self.summons));
            let mut leased = engine.leases.lease(queue, claim, self.is_idle, relay).await?;

            let copies = leased.items.iter().map(|(copy, _)| copy);
            // An exception queue counts no attempts.
            let suspects = copies.filter(|copy| copy.is_suspect && !settings.is_exception);
            let losses = suspects.map(|copy| copy.shared_losses).max();
            let is_admitted = permit.admits(losses, engine.config.lease_time);
            let mut groups = HashMap::new();
            for (copy, lease) in &mut leased.items {
                let count = || permit.count_lease(copy.shared_losses);
                lease.holding =
                    Some(match copy.message.group_key.clone().filter(|_| by_transaction) {
                        Some(key) => groups.entry(key).or_insert_with(count).clone(),
                        None => count(),
                    });
            }
            if is_admitted {
                return Ok(leased);
            }
            // What cannot go back now does when the database is there again.
            join_all(leased.items.into_iter().map(|(_, lease)| lease.settle(Outcome::Release)))
                .await;
        }
    }

    /// A trial holds a call up beyond its wait, or the queue would seem empty. But a consumer that has
    /// leases itself, or a server's client, may settle them only once it hears that no more is coming.
    async fn await_permit(&mut self, is_for_reply: bool) -> Result<Option<Permit>> {
        let Selection { member, relay, .. } = self.selection;
        tokio::select! {
            biased;
            permit = member.permit(is_for_reply) => return Ok(Some(permit)),
            () = self.engine.closing.cancelled() => return Err(closed()),
            () = self.hurried.as_mut() => {}
            () = self.deadline.passed(), if relay.is_some() || member.has_leases() => {}
        }
        self.was_kept_out = true;
        Ok(None)
    }

    fn read<T: FromBody>(
        &self,
        seen: Seen,
        transformed: Option<Result<Message>>,
    ) -> Result<Received<T>, Withheld> {
        match seen.turned_down() {
            Ok(Some(turned_down)) => return Err(Withheld::Unwanted(turned_down)),
            // An exception queue is the last stop, so it gives whatever can be read.
            Err(error) if seen.received.dead_letter().is_none() => {
                return Err(Withheld::Unreadable(error));
            }
            _ => {}
        }
        let mut received = seen.received;
        if !self.selection.bodies {
            clear_body(&mut received);
        } else if let Some(transformed) = transformed {
            *message_mut(&mut received) = transformed.map_err(Withheld::Unreadable)?;
        }
        received.decode().map_err(Withheld::Unreadable)
    }

    /// Counts an attempt for a copy that could not be read, and discards one that is not wanted.
    async fn put_aside(
        &mut self,
        queue: &Arc<QueueState>,
        proof: (CopyKey, u32),
        lease: Option<Lease>,
        why: Withheld,
    ) -> Result<()> {
        let locked = |outcome| Settle::new(Proof::Lock(vec![proof]), outcome);
        let settled = match (why, lease) {
            (Withheld::Unwanted(turned_down), Some(lease)) => lease.turn_down(turned_down).await,
            (Withheld::Unwanted(turned_down), None) => {
                let discard = Settle { turned_down: vec![turned_down], ..locked(Outcome::Discard) };
                self.settle_locked(queue, discard).await
            }
            (Withheld::Unreadable(error), lease) => {
                let reason = note_unreadable(queue.name(), &error);
                self.unreadable = (self.caller == Caller::Call).then_some(error);
                match lease {
                    Some(lease) => lease.fail(&reason, None).await,
                    None => self.settle_locked(queue, locked(failure(&reason, None))).await,
                }
            }
        };
        settled
            .or_else(|error| if error.kind() == ErrorKind::LeaseLost { Ok(()) } else { Err(error) })
    }

    async fn settle_locked(&mut self, queue: &Arc<QueueState>, settle: Settle) -> Result<()> {
        let Some(connection) = lend(&mut self.tx) else { return Ok(()) };
        self.engine.store.messages().settle(Some(&mut *connection), &queue.record, &settle).await?;
        if let Proof::Lock(copies) = &settle.proof
            && settle.outcome != Outcome::Discard
        {
            self.engine.leases.note_removed(connection, queue, copies);
        }
        Ok(())
    }
}

/// Transforms a claim as one batch. A copy that will not be handed over gets `None`, and with no
/// transformation the list is empty.
async fn transform_held(
    transform: Option<&Arc<dyn Transform>>,
    held: &[(Seen, Option<Lease>)],
) -> Result<Vec<Option<Result<Message>>>> {
    let Some(transform) = transform else { return Ok(Vec::new()) };
    let is_due = |seen: &Seen| match seen.damage.clone().map_or_else(|| seen.is_wanted(), Err) {
        Ok(is_wanted) => is_wanted,
        Err(_) => seen.received.dead_letter().is_some(),
    };
    let due: Vec<bool> = held.iter().map(|(seen, _)| is_due(seen)).collect();
    let chosen = held.iter().zip(&due).filter(|(_, is_due)| **is_due);
    let messages = chosen.map(|((seen, _), _)| Message::clone(&seen.received)).collect();
    let mut results = transform.apply_all(messages).await?.into_iter();
    Ok(due.into_iter().map(|is_due| is_due.then(|| results.next()).flatten()).collect())
}
