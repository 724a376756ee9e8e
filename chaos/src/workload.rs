//! The queues and their messages. A message follows from its number, so anyone can verify it.

use std::time::Duration;

use aq::{Aq, Message};
use serde::{Deserialize, Serialize};

/// Short, so that a freeze or a stall soon outlasts it.
pub(crate) const LEASE_TIME: Duration = Duration::from_secs(2);
/// Longer than any wait that AQ's time limits and the faults can add up to.
pub(crate) const HUNG_AFTER: Duration = Duration::from_secs(180);

const GROUPS: u64 = 200;
/// The places of the poison in a batch that has any. Two are neighbours.
const POISON_PLACES: [i64; 3] = [10, 11, 40];

/// The queues that producers send to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub(crate) enum Queue {
    Orders,
    /// Its messages have group keys, which all producers share.
    Accounts,
    /// It has two subscribers.
    Events,
    /// It is read over AMQP, with a prefetch.
    Jobs,
    /// It is propagated to another database.
    Exports,
    /// It is bridged to a broker and back. Its messages have group keys.
    Outbox,
}

impl Queue {
    /// Consumers take from these through the Rust API.
    pub(crate) const DIRECT: [Self; 3] = [Self::Orders, Self::Accounts, Self::Events];
    /// Each of these starts a [path](crate::topology) through other processes.
    pub(crate) const PATHS: [Self; 3] = [Self::Jobs, Self::Exports, Self::Outbox];
    pub(crate) const ALL: [Self; 6] =
        [Self::Orders, Self::Accounts, Self::Events, Self::Jobs, Self::Exports, Self::Outbox];

    pub(crate) fn is_path(self) -> bool {
        Self::PATHS.contains(&self)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Orders => "orders",
            Self::Accounts => "accounts",
            Self::Events => "events",
            Self::Jobs => "jobs",
            Self::Exports => "exports",
            Self::Outbox => "outbox",
        }
    }

    pub(crate) fn on(self, aq: &Aq) -> aq::Queue<Item> {
        aq.typed_queue(self.name())
    }

    pub(crate) fn share_of(self, backlog: i64) -> i64 {
        match self {
            Self::Orders | Self::Events => backlog,
            Self::Jobs | Self::Exports => backlog / 4,
            // A deep backlog of blocked group members would slow every claim on SQLite.
            Self::Accounts | Self::Outbox => backlog / 10,
        }
    }

    /// The consumer name whose effects are rows in the database.
    pub(crate) fn bookkeeper(self) -> Option<&'static str> {
        (self == Self::Events).then_some("billing")
    }
}

/// The subscriber of [`Queue::Events`] that works outside any transaction.
pub(crate) const MAILER: &str = "mail";

/// A message's number: its send, and its place in that. One sender's numbers rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Number {
    pub(crate) send: i64,
    pub(crate) place: i64,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) number: Number,
    pub(crate) filler: String,
}

/// Every body holds this, so the proxy knows a send when it sees one.
pub(crate) const BODY_MARK: &[u8] = b"\"filler\"";

impl Number {
    fn rng(self) -> fastrand::Rng {
        fastrand::Rng::with_seed(
            self.send.wrapping_mul(1009).wrapping_add(self.place).cast_unsigned(),
        )
    }

    pub(crate) fn group(self, queue: Queue) -> Option<u64> {
        matches!(queue, Queue::Accounts | Queue::Outbox).then(|| self.rng().u64(..GROUPS))
    }

    /// Whether it kills the AMQP consumer that comes to it. Only a send with a negative id has any.
    pub(crate) fn is_poison(self) -> bool {
        self.send < 0 && POISON_PLACES.contains(&self.place)
    }

    pub(crate) fn item(self) -> Item {
        let mut rng = self.rng();
        // A few are larger than a page of either database.
        let length = if rng.u32(..1000) == 0 { 20_000 } else { rng.usize(..100) };
        Item { number: self, filler: (0..length).map(|_| rng.alphanumeric()).collect() }
    }

    pub(crate) fn message(self, queue: Queue) -> Message<Item> {
        let message = Message::new(self.item());
        match self.group(queue) {
            Some(group) => message.with_group_key(group.to_string()),
            None => message,
        }
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "message {} of send {}", self.place, self.send)
    }
}

pub(crate) fn is_intact(message: &Message<Item>, queue: Queue) -> bool {
    let made = message.body().number.message(queue);
    made.body() == message.body() && made.group_key() == message.group_key()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Sending {
    /// One message outside a transaction, which AQ merges with others.
    Single,
    Batch,
    /// A batch with deduplication keys, sent again until it is confirmed.
    Deduplicated,
    /// A batch and a row of the ledger, in one transaction.
    InTransaction,
}

impl Sending {
    pub(crate) const ALL: [Self; 4] =
        [Self::Single, Self::Batch, Self::Deduplicated, Self::InTransaction];
}

/// The ways to take a message so that its effect happens exactly once.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Taking {
    Worker,
    Lease,
    InTransaction,
}

impl Taking {
    pub(crate) const ALL: [Self; 3] = [Self::Worker, Self::Lease, Self::InTransaction];
}
