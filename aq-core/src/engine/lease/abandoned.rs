//! Whatever the store has leased to this client beyond its ledger is abandoned, and goes back. This
//! puts right a rolled-back acknowledgement, a failed write and a claim whose answer was lost.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aq_model::{ErrorKind, Result};
use aq_store::{CopyKey, Loss, Outcome, Proof, QueueId, Settle};
use tokio::time::Instant;

use super::{DROPPED, failure, lost};
use crate::engine::queues::QueueState;
use crate::engine::{Engine, is_transient};

const UNCONFIRMED: &str = "the acknowledgement was rolled back or never arrived";

pub(super) struct Doubt {
    queue: Arc<QueueState>,
    until: Instant,
    /// Tokens whose copies the application never saw, so that they go back uncounted.
    unseen: HashSet<i64>,
    /// Such a doubt only ever rests.
    is_lasting: bool,
    rests_until: Instant,
}

impl Engine {
    /// For a lease that can show at any later time: an unanswered claim commits, or a privilege
    /// is granted again.
    pub(super) fn doubt_for_good(&self, queue: &Arc<QueueState>, unseen_token: Option<i64>) {
        self.doubt(queue, unseen_token);
        if let Some(doubt) = self.leases.ledger.lock().doubts.get_mut(&queue.record.id) {
            doubt.is_lasting = true;
        }
    }

    pub(super) fn doubt(&self, queue: &Arc<QueueState>, unseen_token: Option<i64>) {
        let now = Instant::now();
        let mut ledger = self.leases.ledger.lock();
        let doubt = ledger.doubts.entry(queue.record.id).or_insert_with(|| Doubt {
            queue: queue.clone(),
            until: now,
            unseen: HashSet::new(),
            is_lasting: false,
            rests_until: now,
        });
        (doubt.until, doubt.rests_until) = (now + self.config.lease_time, now);
        doubt.unseen.extend(unseen_token);
    }

    /// Returns the leases that the store has but the ledger does not.
    pub(in crate::engine) async fn return_abandoned_leases(&self) -> Result<()> {
        let started = Instant::now();
        let doubted: Vec<_> = (self.leases.ledger.lock().doubts.values())
            .filter(|doubt| doubt.rests_until <= started)
            .map(|doubt| doubt.queue.clone())
            .collect();
        let mut result = Ok(());
        for queue in doubted {
            match self.return_abandoned_in(&queue).await {
                Ok(0) => self.calm_doubt(queue.record.id, started),
                // Some may be in a transaction that is still open.
                Ok(_) => self.doubt(&queue, None),
                Err(error) if is_transient(&error) => result = Err(error),
                Err(error) => match self.load_queue(None, queue.name()).await {
                    Ok(now) if now.record.id == queue.record.id => result = Err(error),
                    Err(other) if other.kind() != ErrorKind::NotFound => result = Err(error),
                    // The queue has been dropped.
                    _ => drop(self.leases.ledger.lock().doubts.remove(&queue.record.id)),
                },
            }
        }
        result
    }

    fn calm_doubt(&self, queue: QueueId, looked_at: Instant) {
        let doubts = &mut self.leases.ledger.lock().doubts;
        match doubts.get_mut(&queue).filter(|doubt| doubt.until <= looked_at) {
            Some(old) if old.is_lasting => {
                old.rests_until = looked_at + self.config.lease_time;
            }
            Some(_) => drop(doubts.remove(&queue)),
            None => {}
        }
    }

    async fn return_abandoned_in(&self, queue: &QueueState) -> Result<usize> {
        // Read first: a lease that this shows is in the ledger by now, unless it is abandoned.
        let mut leased = self.store.clients().leases(&queue.record, self.leases.client).await?;
        let (unseen, seen): (Vec<_>, Vec<_>) = {
            let ledger = self.leases.ledger.lock();
            leased.retain(|(key, token)| match ledger.claims.get(token) {
                Some(claim) => claim.held.as_ref().is_some_and(|held| !held.contains_key(key)),
                None => true,
            });
            let doubt = ledger.doubts.get(&queue.record.id);
            leased
                .into_iter()
                .partition(|(_, token)| doubt.is_some_and(|d| d.unseen.contains(token)))
        };
        let count = unseen.len() + seen.len();
        self.hand_back(queue, unseen, Outcome::Release).await?;
        self.hand_back(queue, seen, failure(UNCONFIRMED, None)).await?;
        Ok(count)
    }

    async fn hand_back(
        &self,
        queue: &QueueState,
        copies: Vec<(CopyKey, i64)>,
        outcome: Outcome,
    ) -> Result<()> {
        if !copies.is_empty() {
            let settle = Settle::new(copies, Proof::AbandonedLease, outcome);
            self.store.messages().settle(None, &queue.record, &settle).await?;
            self.signals.wake(queue.record.id);
        }
        Ok(())
    }

    /// For closing. What fails here returns when the client's heartbeat has lapsed.
    pub(in crate::engine) async fn return_all_leases(&self) {
        let claims = std::mem::take(&mut self.leases.ledger.lock().claims);
        let loss = Loss::of(claims.values().flat_map(|claim| &claim.held).map(HashMap::len).sum());
        let returning = async {
            for (token, claim) in claims {
                let (mut seen, mut unseen) = (Vec::new(), Vec::new());
                for (key, was_seen) in claim.held.into_iter().flatten() {
                    if was_seen { &mut seen } else { &mut unseen }.push((key, token));
                }
                self.hand_back(&claim.queue, unseen, Outcome::Release).await?;
                self.hand_back(&claim.queue, seen, lost(failure(DROPPED, None), loss)).await?;
            }
            for doubt in self.leases.ledger.lock().doubts.values_mut() {
                doubt.rests_until = Instant::now();
            }
            self.return_abandoned_leases().await
        };
        if let Err(error) = returning.await {
            tracing::warn!(%error, "could not hand back all messages while closing");
        }
    }
}
