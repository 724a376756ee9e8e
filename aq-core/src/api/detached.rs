//! Leases for consumers in other programs, as a gateway needs them.

use std::fmt;
use std::time::Duration;

use aq_model::{Body, Error, Received, Result, name};
use aq_store::CopyKey;

use super::delivery::Batch;
use super::queue::Queue;
use crate::engine::lease::Lease;
use crate::engine::lease::detached::Untold;

/// The proof of a [detached](Batch::detach) lease on one message, which any client of the database
/// takes. Its text names only the copy, and is read back together with the lease's secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) token: i64,
    pub(crate) key: CopyKey,
}

impl Receipt {
    /// Keeps these tokens apart from the small numbers of the lasting clients.
    pub(crate) fn token_from(secret: i64) -> i64 {
        (secret & i64::MAX) | (1 << 62)
    }

    /// With another secret than its lease's, the receipt holds nothing.
    pub fn parse(text: &str, secret: i64) -> Result<Self> {
        let parse = || {
            let mut parts = text.splitn(3, '.');
            let (queue, seq) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            let consumer = parts.next().filter(|it| name::check_text("receipt", it).is_ok())?;
            let key = CopyKey { seq, consumer: consumer.to_owned(), queue };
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

/// How a detached lease ends. Each is as the method of that name on [`Delivery`](super::Delivery).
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
}

/// Messages under a detached lease. Dropping this hands them back uncounted.
#[must_use = "the messages go back unless their receipts are taken"]
pub struct Detached<T = Body> {
    messages: Vec<Received<T>>,
    lease: Option<Untold>,
}

opaque_debug!(Detached<T>);

impl<T> Detached<T> {
    /// From here on, only a receipt or the lease's time ends the lease.
    pub fn into_receipts(self) -> Vec<(Received<T>, Receipt)> {
        let receipts = self.lease.map(Untold::into_receipts).unwrap_or_default();
        let pairs = self.messages.into_iter().zip(receipts);
        pairs.filter_map(|(message, receipt)| Some((message, receipt?))).collect()
    }
}

impl<T, C: ?Sized> Batch<T, C> {
    /// Moves the messages of one dequeue to a lease that outlives this process and lasts for `time`.
    /// After that they return with the attempt counted. One that has expired meanwhile is left out.
    /// If this fails or is dropped, they go back uncounted. `secret` must be random.
    ///
    /// ```
    /// # use aq_core::{internal::{Receipt, Verdict}, *};
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().create_queue("jobs").await?;
    /// # let jobs = aq.queue("jobs");
    /// # jobs.enqueue("sweep the yard").await?;
    /// let batch = jobs.dequeue().batch(1).await?;
    /// # let (minute, secret) = (Duration::from_secs(60), 17);
    /// let (_job, receipt) = batch.detach(minute, secret).await?.into_receipts().remove(0);
    /// let text = receipt.to_string(); // to the consumer, and back to any process
    /// assert_eq!(jobs.settle(&[Receipt::parse(&text, secret)?], Verdict::Ack).await?, [true]);
    /// # Ok(()) }
    /// ```
    #[doc(hidden)]
    pub fn detach(self, time: Duration, secret: i64) -> impl Future<Output = Result<Detached<T>>> {
        let (messages, leases) =
            self.into_iter().map(super::delivery::Delivery::into_parts).unzip();
        let detaching = Lease::detach_all(leases, time, Receipt::token_from(secret));
        async { Ok(Detached { messages, lease: detaching.await? }) }
    }
}

impl<T, C: ?Sized> Queue<T, C> {
    /// Ends [detached](Batch::detach) leases. Gives for each receipt whether it still held.
    #[doc(hidden)]
    pub async fn settle(&self, receipts: &[Receipt], verdict: Verdict) -> Result<Vec<bool>> {
        self.engine.settle_receipts(self.name(), receipts, verdict).await
    }

    /// Makes [detached](Batch::detach) leases last at least `time` from now, each for all the
    /// messages that share it. Gives for each receipt whether it still held.
    #[doc(hidden)]
    pub async fn extend(&self, receipts: &[Receipt], time: Duration) -> Result<Vec<bool>> {
        self.engine.extend_receipts(self.name(), receipts, time).await
    }
}
