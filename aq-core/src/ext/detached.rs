//! Leases for consumers in other programs, as a gateway needs them.

use std::time::Duration;

use aq_model::{Body, Received, Result, opaque_debug};

use crate::api::delivery::{Batch, Delivery};
use crate::api::queue::Queue;
use crate::engine::lease::Lease;
use crate::engine::lease::detached::{Receipt, Unannounced, Verdict};

/// Messages under a detached lease. Dropping this hands them back uncounted.
#[must_use = "the messages go back unless their receipts are taken"]
pub struct Detached<T = Body> {
    messages: Vec<Received<T>>,
    lease: Option<Unannounced>,
}

opaque_debug!(Detached<T>);

impl<T> Detached<T> {
    /// From here on, only a receipt or the lease's time ends the lease.
    pub fn into_receipts(self) -> Vec<(Received<T>, Receipt)> {
        let receipts = self.lease.map(Unannounced::into_receipts).unwrap_or_default();
        let pairs = self.messages.into_iter().zip(receipts);
        pairs.filter_map(|(message, receipt)| Some((message, receipt?))).collect()
    }
}

/// Moves the messages of one dequeue to a lease that outlives this process and lasts for `time`.
/// After that they return with the attempt counted. One that has expired meanwhile is left out.
/// If this fails or is dropped, they go back uncounted. `secret` must be random.
///
/// ```
/// # use aq_core::{ext::*, *};
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// # let aq = Aq::new(MemoryStore::new()).await?;
/// # aq.admin().create_queue("jobs").await?;
/// # let jobs = aq.queue("jobs");
/// # jobs.enqueue("sweep the yard").await?;
/// let batch = jobs.dequeue().batch(1).await?;
/// # let (minute, secret) = (Duration::from_secs(60), 17);
/// let (_job, receipt) = detach(batch, minute, secret).await?.into_receipts().remove(0);
/// let text = receipt.to_string(); // to the consumer, and back to any process
/// assert_eq!(settle_receipts(&jobs, &[Receipt::parse(&text, secret)?], Verdict::Ack).await?, [true]);
/// # Ok(()) }
/// ```
pub fn detach<T, C: ?Sized>(
    batch: Batch<T, C>,
    time: Duration,
    secret: i64,
) -> impl Future<Output = Result<Detached<T>>> {
    let (messages, leases) = batch.into_iter().map(Delivery::into_parts).unzip();
    let detaching = Lease::detach_all(leases, time, Receipt::token_from(secret));
    async { Ok(Detached { messages, lease: detaching.await? }) }
}

/// Ends [detached](detach) leases. Gives for each receipt whether it still held.
pub async fn settle_receipts<T, C: ?Sized>(
    queue: &Queue<T, C>,
    receipts: &[Receipt],
    verdict: Verdict,
) -> Result<Vec<bool>> {
    queue.engine.leases.settle_receipts(queue.name(), receipts, verdict).await
}

/// Makes [detached](detach) leases last at least `time` from now, each for all the
/// messages that share it. Gives for each receipt whether it still held.
pub async fn extend_receipts<T, C: ?Sized>(
    queue: &Queue<T, C>,
    receipts: &[Receipt],
    time: Duration,
) -> Result<Vec<bool>> {
    queue.engine.leases.extend_receipts(queue.name(), receipts, time).await
}
