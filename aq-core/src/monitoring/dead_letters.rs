use std::time::SystemTime;

use aq_model::time::to_system_time;
use aq_model::{DeadReason, Result};

use crate::admin::Admin;

/// Dead letters with one cause, from [`Admin::dead_letter_groups`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetterGroup {
    /// The queue that they were sent to.
    pub original_queue: String,
    /// The consumer that missed them; `None` on a single-consumer queue.
    pub consumer: Option<String>,
    /// Why they died.
    pub dead_reason: DeadReason,
    /// Their last error; `None` if they expired untried.
    pub last_error: Option<String>,
    /// How many they are.
    pub count: u64,
    /// When the first of them was enqueued.
    pub first_enqueued_at: SystemTime,
    /// When the last of them was enqueued.
    pub last_enqueued_at: SystemTime,
}

impl Admin {
    /// The dead letters that came from a queue, or are in an exception queue, in groups: the
    /// largest first, and at most `most`. A group's first four fields choose just its messages in a
    /// browse, a redrive or a purge.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let admin = aq.admin();
    /// # admin.ensure_queue("orders").await?;
    /// # aq.queue("orders").enqueue("one teapot").await?;
    /// # aq.queue("orders").dequeue().await?.expect("sent").reject("out of stock").await?;
    /// let largest = admin.dead_letter_groups("orders", 10).await?.remove(0);
    /// let redriven = admin
    ///     .redrive("orders")
    ///     .original_queue(&largest.original_queue)
    ///     .consumer(largest.consumer.as_deref())
    ///     .dead_reason(largest.dead_reason)
    ///     .last_error(largest.last_error.as_deref())
    ///     .await?;
    /// assert_eq!(redriven, largest.count);
    /// # Ok(()) }
    /// ```
    pub async fn dead_letter_groups(&self, queue: &str, most: u32) -> Result<Vec<DeadLetterGroup>> {
        let queue = self.tidied_queue(queue).await?;
        let groups = self.engine.store.statistics().dead_groups(&queue.record, most).await?;
        let groups = groups.into_iter().map(|group| DeadLetterGroup {
            consumer: queue.consumer_name(&group.consumer),
            original_queue: group.original_queue,
            dead_reason: group.reason,
            last_error: group.last_error,
            count: group.count,
            first_enqueued_at: to_system_time(group.enqueued.0),
            last_enqueued_at: to_system_time(group.enqueued.1),
        });
        Ok(groups.collect())
    }
}
