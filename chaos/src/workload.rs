//! The queues and their messages. A message follows from its number, so anyone can verify it.

use std::time::Duration;

use aq::{Aq, Message, QueueSpec};
use serde::{Deserialize, Serialize};

use crate::Result;

/// Short, so that a freeze or a stall soon outlasts it.
pub(crate) const LEASE_TIME: Duration = Duration::from_secs(2);
/// Longer than any wait that AQ's time limits and the faults can add up to.
pub(crate) const HUNG_AFTER: Duration = Duration::from_secs(180);

const GROUPS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Queue {
    Orders,
    /// Its messages have group keys, which all producers share.
    Accounts,
    /// It has two subscribers.
    Events,
}

impl Queue {
    pub(crate) const ALL: [Self; 3] = [Self::Orders, Self::Accounts, Self::Events];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Orders => "orders",
            Self::Accounts => "accounts",
            Self::Events => "events",
        }
    }

    pub(crate) fn on(self, aq: &Aq) -> aq::Queue<Item> {
        aq.typed_queue(self.name())
    }

    /// A deep backlog of blocked group members would slow every claim on SQLite.
    pub(crate) fn share_of(self, backlog: i64) -> i64 {
        if self == Self::Accounts { backlog / 10 } else { backlog }
    }

    /// The consumer name whose effects are rows in the database.
    pub(crate) fn bookkeeper(self) -> Option<&'static str> {
        (self == Self::Events).then_some("billing")
    }
}

/// The subscriber of [`Queue::Events`] that works outside any transaction.
pub(crate) const MAILER: &str = "mail";

pub(crate) async fn define_queues(aq: &Aq) -> Result {
    let admin = aq.admin();
    for queue in Queue::ALL {
        // No run of bad luck may make a dead letter.
        let spec = QueueSpec::new(queue.name()).max_retries(1_000_000);
        let spec = spec.retry_delay(Duration::from_millis(20));
        match queue.bookkeeper() {
            None => admin.create_queue(spec).await.map(drop)?,
            Some(bookkeeper) => {
                admin.create_queue(spec.multi_consumer()).await?;
                admin.ensure_subscriber(queue.name(), bookkeeper).await?;
                admin.ensure_subscriber(queue.name(), MAILER).await?;
            }
        }
    }
    Ok(())
}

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
        (queue == Queue::Accounts).then(|| self.rng().u64(..GROUPS))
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
