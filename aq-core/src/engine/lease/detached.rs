//! Leases that belong to no process. Each has a client of its own, named by its token, whose one
//! heartbeat is the lease's time; so every time manager ends it, and any client can settle it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aq_model::time::to_micros;
use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{
    Claim, ClientId, CopyKey, Hold, Outcome, Proof, QueueId, Settle, Take, Token, closed,
};

use super::{Lease, Leases, OnDrop, failure_in};
use crate::engine::base::storable;
use crate::engine::queues::QueueState;
use crate::engine::spans;

/// How long a transfer may wait for the database before the lease's own time begins.
const TRANSFER_TIME: Duration = Duration::from_secs(60);

/// Copies under a detached lease that nobody has been told of. Dropping it hands them back uncounted.
pub(crate) struct Unannounced {
    leases: Arc<Leases>,
    queue: Arc<QueueState>,
    /// One for each lease that was given, or `None` where the copy had expired or gone.
    receipts: Vec<Option<Receipt>>,
}

impl Unannounced {
    pub(crate) fn into_receipts(mut self) -> Vec<Option<Receipt>> {
        std::mem::take(&mut self.receipts)
    }
}

impl Drop for Unannounced {
    fn drop(&mut self) {
        let receipts: Vec<_> = self.receipts.drain(..).flatten().collect();
        if !receipts.is_empty() {
            let (owner, queue) = (self.leases.clone(), self.queue.clone());
            self.leases.base.spawn_write(async move {
                owner.settle_detached(&queue, &receipts, Outcome::Release).await
            });
        }
    }
}

fn client_of(token: Token) -> ClientId {
    ClientId(token.0)
}

fn check_time(time: Duration) -> Result<()> {
    match to_micros("lease time", time)? {
        0 => Err(Error::invalid("a lease time must be above zero")),
        _ => Ok(()),
    }
}

impl Lease {
    /// Starts at once. The leases are of one dequeue, and go back uncounted if this fails.
    pub(crate) fn detach_all(
        mut leases: Vec<Self>,
        time: Duration,
        token: Token,
    ) -> impl Future<Output = Result<Option<Unannounced>>> {
        leases.iter_mut().for_each(|lease| lease.on_drop = OnDrop::Release);
        let owner = leases.first().map(|lease| lease.leases.clone());
        let task =
            owner.map(|owner| owner.base.spawn_write(owner.clone().detach(leases, time, token)));
        async move {
            let Some(task) = task else { return Ok(None) };
            task.await.map_err(|_| closed())?.map(Some)
        }
    }
}

impl Leases {
    async fn detach(
        self: Arc<Self>,
        leases: Vec<Lease>,
        time: Duration,
        token: Token,
    ) -> Result<Unannounced> {
        check_time(time)?;
        let mut queue = leases.first().map(|lease| lease.queue.clone()).ok_or_else(closed)?;
        if leases.iter().any(|lease| !Arc::ptr_eq(&lease.queue, &queue)) {
            return Err(Error::invalid("only the deliveries of one dequeue can share a lease"));
        }
        let (started, taken) = loop {
            let started = Instant::now();
            let store = self.base.store_of(&queue.record).await?;
            store.clients().heartbeat(client_of(token), time.max(TRANSFER_TIME), None).await?;
            match self.transfer(&queue, &leases, token).await {
                Err(error) if error.kind() == ErrorKind::Stale => {
                    queue = self.queues.load(None, queue.name()).await?;
                    queue.check_dequeue_enabled()?;
                }
                taken => break (started, taken?),
            }
        };
        let receipt_for = |mut lease: Lease| {
            // A crash of the database can undo the transfer and keep the first lease.
            lease.on_drop = OnDrop::Nothing;
            self.schedule_audit(&lease.queue, Some(lease.token));
            self.strike(lease.token, &lease.key);
            let receipt = Receipt { token, key: lease.key.clone() };
            taken.contains(&lease.key).then_some(receipt)
        };
        let receipts = leases.into_iter().map(receipt_for).collect();
        let unannounced = Unannounced { leases: self.clone(), queue, receipts };
        let store = self.base.store_of(&unannounced.queue.record).await?;
        store.clients().heartbeat(client_of(token), time, None).await?;
        if started.elapsed() >= time.max(TRANSFER_TIME) {
            return Err(Error::new(
                ErrorKind::Busy,
                "the lease lapsed while the database was busy",
            ));
        }
        Ok(unannounced)
    }

    /// One transaction, so that no other consumer sees the copies free.
    async fn transfer(
        &self,
        queue: &QueueState,
        leases: &[Lease],
        token: Token,
    ) -> Result<HashSet<CopyKey>> {
        let release = Settle::new(Proof::Lease(Lease::proofs(leases)), Outcome::Release);
        let mut tx = self.base.store_of(&queue.record).await?.begin().await?;
        let keys = self
            .base
            .store
            .messages()
            .settle(Some(tx.connection_mut()), &queue.record, &release)
            .await?;
        let reader = keys.first().filter(|_| queue.has_named_consumers());
        let consumer = reader.map(|key| key.consumer.clone()).unwrap_or_default();
        let limit = keys.len().try_into().unwrap_or(u32::MAX);
        let claim = Claim {
            take: Take::Among { keys, early: true, out_of_turn: true },
            ..Claim::first(consumer, limit, Hold::Lease { client: client_of(token), token })
        };
        let mut found = self
            .base
            .store
            .messages()
            .claim(Some(tx.connection_mut()), &queue.record, &claim)
            .await?;
        tx.commit().await?;
        if found.copies.is_empty() {
            // A store may put a release off until the commit, as the one in memory does.
            found = self.base.store.messages().claim(None, &queue.record, &claim).await?;
        }
        Ok(found.copies.into_iter().map(|copy| copy.position.key).collect())
    }

    pub(crate) async fn settle_receipts(
        &self,
        queue: &str,
        receipts: &[Receipt],
        verdict: Verdict,
    ) -> Result<Vec<bool>> {
        self.base.check_can_write()?;
        let queue = self.queues.load(None, queue).await?;
        let outcome = match verdict {
            Verdict::Ack => Outcome::Consumed,
            Verdict::Release => Outcome::Release,
            Verdict::Snooze { delay } => Outcome::Snooze { delay: to_micros("snooze", delay)? },
            Verdict::Reject { reason } => Outcome::Reject { error: storable(reason) },
            Verdict::Nack { reason, retry_after } => {
                let delay = retry_after.map(|delay| to_micros("retry delay", delay)).transpose()?;
                failure_in(&queue, &reason, delay)
            }
        };
        // A receipt does not hold its message's id.
        let span = spans::settle_span(&outcome, queue.name(), "", std::iter::empty());
        span.record("messaging.batch.message_count", i64::try_from(receipts.len()).ok());
        spans::traced(&span, self.settle_detached(&queue, receipts, outcome)).await
    }

    async fn settle_detached(
        &self,
        queue: &QueueState,
        receipts: &[Receipt],
        outcome: Outcome,
    ) -> Result<Vec<bool>> {
        if receipts.iter().map(|r| &r.key).collect::<HashSet<_>>().len() < receipts.len() {
            return Err(Error::invalid("two of the receipts are for the same message"));
        }
        let copies = receipts.iter().map(|r| (r.key.clone(), r.token)).collect();
        let settle = Settle::new(Proof::Lease(copies), outcome);
        let settled = HashSet::<_>::from_iter(
            self.base.store.messages().settle(None, &queue.record, &settle).await?,
        );
        self.base.signals.wake(queue.record.id);
        let ended = receipts.iter().filter(|receipt| settled.contains(&receipt.key));
        for token in ended.map(|receipt| receipt.token).collect::<HashSet<_>>() {
            // Failing here does no harm: the heartbeat lapses anyway.
            if self
                .base
                .store
                .clients()
                .leases(&queue.record, client_of(token))
                .await
                .is_ok_and(|left| left.is_empty())
                && let Ok(store) = self.base.store_of(&queue.record).await
            {
                store.clients().leave(client_of(token)).await.ok();
            }
        }
        Ok(receipts.iter().map(|receipt| settled.contains(&receipt.key)).collect())
    }

    pub(crate) async fn extend_receipts(
        &self,
        queue: &str,
        receipts: &[Receipt],
        time: Duration,
    ) -> Result<Vec<bool>> {
        self.base.check_open()?;
        check_time(time)?;
        let (queue, mut held) = (self.queues.load(None, queue).await?, HashSet::new());
        for token in receipts.iter().map(|receipt| receipt.token).collect::<HashSet<_>>() {
            // Before, so that a made-up receipt moves no client's heartbeat; and after, since the
            // lease may just have lapsed.
            let leases = self.base.store.clients().leases(&queue.record, client_of(token)).await?;
            if leases.iter().any(|(_, known)| *known == token)
                && self
                    .base
                    .store_of(&queue.record)
                    .await?
                    .clients()
                    .prolong(client_of(token), time)
                    .await?
            {
                held.extend(
                    self.base.store.clients().leases(&queue.record, client_of(token)).await?,
                );
            }
        }
        Ok(receipts.iter().map(|r| held.contains(&(r.key.clone(), r.token))).collect())
    }
}

/// The proof of a detached lease on one message, which any client of the database
/// takes. Its text names only the copy, and is read back together with the lease's secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) token: Token,
    pub(crate) key: CopyKey,
}

impl Receipt {
    /// Keeps these tokens apart from the small numbers of the lasting clients.
    pub(crate) fn token_from(secret: i64) -> Token {
        Token((secret & i64::MAX) | (1 << 62))
    }

    /// With another secret than its lease's, the receipt holds nothing.
    pub fn parse(text: &str, secret: i64) -> Result<Self> {
        let parse = || {
            let mut parts = text.splitn(3, '.');
            let (queue, seq) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            let consumer = parts.next().filter(|it| name::check_text("receipt", it).is_ok())?;
            let key = CopyKey { seq, consumer: consumer.to_owned(), queue: QueueId(queue) };
            Some(Self { token: Self::token_from(secret), key })
        };
        parse().ok_or_else(|| Error::invalid("this is not a receipt that a dequeue gave"))
    }

    /// The folded name of the consumer whose copy it is for, which is empty if that has none.
    pub fn consumer(&self) -> &str {
        &self.key.consumer
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CopyKey { seq, consumer, queue } = &self.key;
        write!(f, "{queue}.{seq}.{consumer}")
    }
}

/// How a detached lease ends. Each is as the method of that name on [`Delivery`](crate::Delivery).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The message is consumed.
    Ack,
    /// The attempt failed.
    Nack {
        /// Why.
        reason: String,
        /// A wait to use instead of the queue's retry delay.
        retry_after: Option<Duration>,
    },
    /// The message is dead at once.
    Reject {
        /// Why.
        reason: String,
    },
    /// The message goes back uncounted.
    Release,
    /// The message goes back uncounted, and waits.
    Snooze {
        /// How long.
        delay: Duration,
    },
}
