//! What a store keeps and tells for operators.

use std::time::Duration;

use aq_model::time::saturating_micros;
use aq_model::{DeadReason, Error, ErrorKind, MessageId, Result};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Micros, QueueId};

/// In a [`Sample`], all queues together.
pub const ALL_QUEUES: QueueId = QueueId(0);

/// The counts of a queue, or under a folded name those of one of its consumers.
pub type Counts = (QueueId, Option<String>, Stats);

/// How many copies are [being retried](crate::Failed::Retrying), for a queue and a folded consumer name.
pub type RetryCount = (QueueId, String, u64);

/// Who a client is and what it consumes. The serde form is the stored one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Roster {
    /// The name of its machine.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// The name of its program.
    pub program: String,
    /// One entry for each queue and consumer name.
    pub consumers: Vec<RosterEntry>,
}

/// A client's consumers of one name on one queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RosterEntry {
    /// The folded name of the queue, which need not exist.
    pub queue: String,
    /// The folded name of the consumer; empty for none.
    pub consumer: String,
    /// How many there are.
    pub instances: u32,
    /// How long before the heartbeat the first one began.
    pub age: Micros,
    /// What they call themselves.
    pub labels: Vec<String>,
}

/// A live client's last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct ClientRecord {
    /// What it sent, less the entries that the caller may not see.
    pub roster: Roster,
    /// When.
    pub renewed_at: Micros,
    /// Its database role.
    pub role: Option<String>,
    /// How many copies it has leased in the queue that was asked about, by folded consumer name.
    pub held: Vec<(String, u64)>,
}

/// The copy that has been held longest in a queue.
#[derive(Clone, Debug)]
pub struct HoldRecord {
    /// Its message.
    pub id: MessageId,
    /// The folded name under which it is read.
    pub consumer: String,
    /// How long it has been leased, or how long the transaction that holds it has been open.
    pub held_for: Micros,
    /// Who has it.
    pub by: HeldBy,
    /// How many more copies have been held for the time that was asked about.
    pub others: u64,
}

/// Who holds a copy.
#[derive(Clone, Debug)]
pub enum HeldBy {
    /// A client, by a lease; without a roster if it has sent none or is dead.
    Client(Option<Roster>),
    /// Whoever has the receipt of a lease whose token is its client's id.
    Receipt,
    /// An open transaction, with the database's number for its session if there is one.
    Transaction(Option<i64>),
}

/// Dead letters that have all this in common.
#[derive(Clone, Debug)]
pub struct DeadGroupRecord {
    /// The name of the queue that they were sent to.
    pub original_queue: String,
    /// The folded name of the consumer that missed them.
    pub consumer: String,
    /// Why they died.
    pub reason: DeadReason,
    /// Their last error.
    pub last_error: Option<String>,
    /// How many they are.
    pub count: u64,
    /// When the first and the last of them were enqueued.
    pub enqueued: (Micros, Micros),
}

impl DeadGroupRecord {
    /// A group to fill in.
    pub fn new(reason: DeadReason, original_queue: String) -> Self {
        let consumer = String::new();
        Self { original_queue, consumer, reason, last_error: None, count: 0, enqueued: (0, 0) }
    }
}

/// One line of a snapshot. A snapshot leaves out the lines that would be all zeros.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// The time of its snapshot.
    pub at: Micros,
    /// The queue, or [`ALL_QUEUES`].
    pub queue: QueueId,
    /// The folded name of the consumer; empty for the whole queue.
    pub consumer: String,
    /// The counts.
    pub stats: Stats,
}

/// As a row, for a store to bind: the queue, the consumer, and the fields of [`Stats`] in order,
/// with spans in microseconds.
impl Serialize for Sample {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Stats { ready, waiting, in_flight, processed, dead, enqueued, dequeued, .. } =
            self.stats;
        let (oldest, wait) = (
            self.stats.oldest_ready_age.map(saturating_micros),
            saturating_micros(self.stats.total_wait),
        );
        let (queue, consumer) = (self.queue, &self.consumer);
        (
            queue, consumer, ready, waiting, in_flight, processed, dead, oldest, wait, enqueued,
            dequeued,
        )
            .serialize(serializer)
    }
}

/// A snapshot to store, and the old ones that go with that.
#[derive(Clone, Debug)]
pub struct PutSnapshot {
    /// Its time.
    pub at: Micros,
    /// The time of the latest snapshot so far, or 0 if there is none.
    pub previous: Micros,
    /// Its lines.
    pub samples: Vec<Sample>,
    /// The times of the snapshots to delete.
    pub outdated: Vec<Micros>,
}

/// Which version of AQ's schema a database has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// The database's; 0 if AQ is not installed.
    pub found: i64,
    /// The one that the store installs.
    pub known: i64,
}

impl Format {
    /// The database's version, and the store's.
    pub fn new(found: i64, known: i64) -> Self {
        Self { found, known }
    }

    /// The number of migrations that have run, or an error if the store does not know them all.
    pub fn check(self) -> Result<usize> {
        let Self { found, known } = self;
        usize::try_from(found).ok().filter(|_| found <= known).ok_or_else(|| {
            let text = format!(
                "the database has AQ format {found}, but this program knows only up to {known}; upgrade it"
            );
            Error::new(ErrorKind::IncompatibleFormat, text)
        })
    }
}

/// Counts for a queue or for one of its consumers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that are due and not leased.
    pub ready: u64,
    /// Messages whose delay or retry delay has not ended.
    pub waiting: u64,
    /// Messages that are leased.
    pub in_flight: u64,
    /// Consumed messages that are retained.
    pub processed: u64,
    /// Dead letters that came from here, one for each consumer that missed a message.
    pub dead: u64,
    /// How long the oldest ready message has been [due](aq_model::Received::due_at).
    pub oldest_ready_age: Option<Duration>,
    /// The ages of all the ready messages, added up.
    pub total_wait: Duration,
    /// Messages stored since the queue was created.
    pub enqueued: u64,
    /// Copies consumed since the queue was created.
    pub dequeued: u64,
}

impl Stats {
    /// The messages that are yet to be consumed: ready, waiting or in flight.
    pub fn pending(&self) -> u64 {
        self.ready + self.waiting + self.in_flight
    }

    /// The mean age of the ready messages.
    pub fn average_wait(&self) -> Option<Duration> {
        let micros = self.total_wait.as_micros().checked_div(self.ready.into())?;
        Some(Duration::from_micros(micros.try_into().unwrap_or(u64::MAX)))
    }
}
