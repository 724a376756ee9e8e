//! The choices in a definition or a request that a store acts on.

use aq_model::named_enum;
use strum::{IntoStaticStr, VariantArray};

/// The order in which a queue gives its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum SortOrder {
    /// The smallest priority first, then by arrival.
    #[default]
    Priority,
    /// By arrival, whatever the priority.
    Arrival,
    /// By the commit of the enqueuing transaction, so that no message ever appears ahead of one
    /// already seen. On PostgreSQL such commits take turns.
    CommitTime,
    /// The smallest priority first, then by commit.
    PriorityCommitTime,
}

named_enum!(SortOrder, "sort order");

impl SortOrder {
    /// Whether a smaller priority goes first.
    pub fn heeds_priority(self) -> bool {
        matches!(self, Self::Priority | Self::PriorityCommitTime)
    }

    /// Whether messages get their place when they are committed.
    pub fn is_by_commit(self) -> bool {
        matches!(self, Self::CommitTime | Self::PriorityCommitTime)
    }
}

/// Persistent messages, buffered ones, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryModes {
    /// Both kinds.
    #[default]
    Both,
    /// Only persistent messages.
    Persistent,
    /// Only buffered messages.
    Buffered,
}

named_enum!(DeliveryModes, "delivery mode");

impl DeliveryModes {
    /// Whether the one kind that is included is the buffered one; `None` if both are.
    pub fn only_buffered(self) -> Option<bool> {
        (self != Self::Both).then_some(self == Self::Buffered)
    }

    /// Whether a message of this kind is included.
    pub fn admits(self, is_buffered: bool) -> bool {
        self != if is_buffered { Self::Persistent } else { Self::Buffered }
    }
}

/// What to start or stop. The other direction stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    /// Sending to the queue.
    Enqueue,
    /// Taking from the queue.
    Dequeue,
    /// Both; on an exception queue, which takes no enqueue, only dequeue.
    Both,
}

named_enum!(Direction, "direction");
