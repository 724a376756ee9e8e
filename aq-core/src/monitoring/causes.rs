//! Dead letters, and copies that are being retried, by cause.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use aq_model::time::to_system_time;
use aq_model::{DeadReason, Error, Result};
use aq_store::{CauseRecord, Failed, Micros, QueueRecord, error_pattern};

use crate::admin::Admin;

/// Messages that have died within this time may have company that is not committed yet.
const STILL_DYING: Micros = 1_000_000;
/// How long such company is given to commit.
const COMMIT_TIME: Duration = Duration::from_millis(100);

/// Failed copies in groups, from [`Admin::dead_letter_causes`] or [`Admin::retry_causes`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Causes {
    /// How many copies there are in all.
    pub count: u64,
    /// For dealing with all of them, if they are dead.
    pub shown: Option<Shown>,
    /// The queues that they were sent to, by name. Only an exception queue has several.
    pub origins: Vec<Origin>,
    /// The largest first.
    pub groups: Vec<CauseGroup>,
}

/// Those of some [`Causes`] that were sent to one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The queue.
    pub original_queue: String,
    /// How many they are.
    pub count: u64,
    /// For dealing with them, if they are dead.
    pub shown: Option<Shown>,
}

/// Copies with one cause. Its first four fields choose them in a browse, a redrive or a purge.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CauseGroup {
    /// The queue that they were sent to.
    pub original_queue: String,
    /// Their consumer; `None` on a single-consumer queue.
    pub consumer: Option<String>,
    /// Why they died, if they have.
    pub dead_reason: Option<DeadReason>,
    /// Their last error with `*` for each number and id; `None` if they have none.
    pub error_pattern: Option<String>,
    /// The last error of one of them.
    pub example: Option<String>,
    /// Whether any has another last error than the example.
    pub varies: bool,
    /// How many they are.
    pub count: u64,
    /// The most attempts that one has had.
    pub most_attempts: u32,
    /// When the first of them was enqueued.
    pub first_enqueued_at: SystemTime,
    /// When the last of them was enqueued.
    pub last_enqueued_at: SystemTime,
    /// When the first of them is due again, unless they are dead.
    pub next_due_at: Option<SystemTime>,
    /// For dealing with them, if they are dead.
    pub shown: Option<Shown>,
}

/// Stands for dead letters that a listing has counted, so that a [purge](crate::calls::Purge::shown) or a
/// [redrive](crate::calls::Redrive::shown) takes no others. Its text parses back, in any client of the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shown {
    pub(crate) dead_by: Micros,
    pub(crate) count: u64,
    pub(crate) digest: u64,
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{:x}", self.dead_by, self.count, self.digest)
    }
}

impl FromStr for Shown {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = |(time, rest): (&str, &str)| {
            let (count, digest) = rest.split_once('-')?;
            let dead_by = time.parse().ok().filter(|time| *time < 1 << 62)?;
            Some(Self {
                dead_by,
                count: count.parse().ok()?,
                digest: u64::from_str_radix(digest, 16).ok()?,
            })
        };
        let bad = || Error::invalid("this is not what a listing of dead letters gives as `shown`");
        text.split_once('-').and_then(read).ok_or_else(bad)
    }
}

impl Causes {
    fn of(queue: &QueueRecord, records: Vec<CauseRecord>, dead_by: Option<Micros>) -> Self {
        let shown = |(count, digest)| dead_by.map(|dead_by| Shown { dead_by, count, digest });
        let (mut all, mut origins) = ((0, 0), BTreeMap::<String, (u64, u64)>::new());
        for record in &records {
            for (count, digest) in
                [&mut all, origins.entry(record.original_queue.clone()).or_default()]
            {
                (*count, *digest) = (*count + record.count, digest.wrapping_add(record.digest()));
            }
        }
        let origin = |(original_queue, sums): (_, (u64, u64))| Origin {
            original_queue,
            count: sums.0,
            shown: shown(sums),
        };
        let group = |record: CauseRecord| CauseGroup {
            shown: shown((record.count, record.digest())),
            original_queue: record.original_queue,
            consumer: queue.consumer_name(&record.consumer),
            dead_reason: record.reason,
            error_pattern: record.example.as_deref().map(error_pattern),
            example: record.example,
            varies: record.varies,
            count: record.count,
            most_attempts: record.most_attempts,
            first_enqueued_at: to_system_time(record.enqueued.0),
            last_enqueued_at: to_system_time(record.enqueued.1),
            next_due_at: dead_by.is_none().then(|| to_system_time(record.due.0)),
        };
        Self {
            count: all.0,
            shown: shown(all),
            origins: origins.into_iter().map(origin).collect(),
            groups: records.into_iter().map(group).collect(),
        }
    }
}

impl Admin {
    /// The dead letters that came from a queue, or are in an exception queue, by cause. Errors that
    /// differ only by a number or an id are one cause.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let admin = aq.admin();
    /// # admin.ensure_queue("orders").await?;
    /// # aq.queue("orders").enqueue("one teapot").await?;
    /// # aq.queue("orders").dequeue().await?.expect("sent").reject("item 7 is sold out").await?;
    /// let largest = admin.dead_letter_causes("orders").await?.groups.remove(0);
    /// assert_eq!(largest.error_pattern.as_deref(), Some("item * is sold out"));
    /// assert_eq!(admin.redrive("orders").group(&largest).await?, largest.count);
    /// # Ok(()) }
    /// ```
    pub async fn dead_letter_causes(&self, queue: &str) -> Result<Causes> {
        let (queue, store) = (self.tidied_queue(queue).await?, &self.engine.store);
        let now = store.now().await?;
        let read = || store.statistics().causes(&queue.record, Failed::DeadBy(now));
        let mut records = read().await?;
        // A death that is dated before `now` and commits after the reading makes a purge refuse.
        if records.iter().any(|record| now - record.due.1 < STILL_DYING) {
            tokio::time::sleep(COMMIT_TIME).await;
            records = read().await?;
        }
        Ok(Causes::of(&queue.record, records, Some(now)))
    }

    /// A queue's copies that have failed and will be tried again, grouped as
    /// [`dead_letter_causes`](Self::dead_letter_causes) does.
    pub async fn retry_causes(&self, queue: &str) -> Result<Causes> {
        let queue = self.tidied_queue(queue).await?;
        let records =
            self.engine.store.statistics().causes(&queue.record, Failed::Retrying).await?;
        Ok(Causes::of(&queue.record, records, None))
    }
}
