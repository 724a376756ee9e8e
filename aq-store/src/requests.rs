use aq_model::{MessageId, named_enum};
use strum::{IntoStaticStr, VariantArray};

use crate::{ClaimLimits, ClientId, CopyKey, DeliveryModes, Micros, Position, Token, TurnedDown};

/// Which copies to take hold of, and how.
///
/// A copy with a group key can be taken only while no earlier copy of its group is pending for the
/// same consumer, and no copy of the group is held by anyone else.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The folded consumer name; empty on a single-consumer queue or an exception queue.
    pub consumer: String,
    /// The most copies to take. With 0, the claim only asks whether its `limits` hold any back.
    pub limit: u32,
    /// The claim ends with the copy that brings its size to this many bytes. See [`fitting`].
    pub max_bytes: u64,
    /// Whether a [suspect](super::StoredCopy::is_suspect) is claimed only by itself: the claim ends
    /// before it or, if it comes first, with it.
    pub isolates_suspects: bool,
    /// How they are held.
    pub hold: Hold,
    /// Which to take.
    pub take: Take,
    /// Persistent copies, buffered ones or both.
    pub modes: DeliveryModes,
    /// Whether to read the bodies.
    pub bodies: bool,
    /// The `seq` of grouped copies that the asker itself has leased. While they are leased to its
    /// client, they keep no later member of their groups from it.
    pub holding: Vec<i64>,
    /// A hint that this is a routine look by a consumer that nothing has woken.
    pub expects_nothing: bool,
    /// The limits in the record that is passed with it, or none for copies that are only handed on.
    pub limits: ClaimLimits,
}

impl Claim {
    /// Takes the first `limit` copies, without their bodies and with no other bound.
    pub fn first(consumer: String, limit: u32, hold: Hold) -> Self {
        Self {
            consumer,
            limit,
            max_bytes: u64::MAX,
            isolates_suspects: false,
            hold,
            take: Take::First,
            modes: DeliveryModes::Both,
            bodies: false,
            holding: Vec::new(),
            expects_nothing: false,
            limits: ClaimLimits::default(),
        }
    }
}

/// How many copies of a claim or a scan go into its answer. Each is given in order, as its size and
/// whether it is a [suspect to isolate](Claim::isolates_suspects). The first always fits.
///
/// A copy's size is that of its message's attributes, and of the body if that is read. A store must
/// neither hold nor load the copies that do not fit.
pub fn fitting(max_bytes: u64, copies: impl IntoIterator<Item = (u64, bool)>) -> usize {
    let (mut count, mut bytes) = (0, 0_u64);
    for (size, is_suspect) in copies {
        if count > 0 && (is_suspect || bytes >= max_bytes) {
            break;
        }
        count += 1;
        bytes = if is_suspect { u64::MAX } else { bytes.saturating_add(size) };
    }
    count
}

/// How claimed copies are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Outside any transaction, until they are settled or the client dies.
    Lease {
        /// The client whose heartbeat keeps the lease.
        client: ClientId,
        /// The proof that settling needs.
        token: Token,
    },
    /// Until the caller's transaction ends, with a removal to follow. A store may count a rollback.
    Remove,
    /// Until the caller's transaction ends. A rollback is not a failure.
    Lock,
}

/// Which copies a claim takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Take {
    /// The first ones.
    First,
    /// The first one, and those that follow it in its group.
    FirstGroup,
    /// The first ones among `keys`.
    Among {
        /// The candidates.
        keys: Vec<CopyKey>,
        /// Whether one that is not yet due may be taken.
        early: bool,
        /// Whether one may overtake earlier members of its group.
        out_of_turn: bool,
    },
}

/// What to do with some copies.
#[derive(Clone, Debug)]
pub struct Settle {
    /// The copies, with the right to settle them.
    pub proof: Proof,
    /// What becomes of them.
    pub outcome: Outcome,
    /// Those of them that are discarded because their rule does not want them.
    pub turned_down: Vec<TurnedDown>,
}

impl Settle {
    /// With no copy turned down by a rule.
    pub fn new(proof: Proof, outcome: Outcome) -> Self {
        Self { proof, outcome, turned_down: Vec::new() }
    }
}

/// Copies, each with what shows that it is still as the caller saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    /// Each is leased under its token.
    Lease(Vec<(CopyKey, Token)>),
    /// As `Lease`, but one is passed over while an open transaction is acknowledging it.
    AbandonedLease(Vec<(CopyKey, Token)>),
    /// The caller's transaction has claimed each, after so many attempts.
    Lock(Vec<(CopyKey, u32)>),
    /// Nobody holds them, and each has still had so many attempts. They are in the queue passed,
    /// or were sent to it.
    Unheld(Vec<(CopyKey, u32)>),
}

impl Proof {
    /// Each copy, with the token or else the count of attempts that it must have.
    pub fn copies(&self) -> Vec<(&CopyKey, Option<Token>, Option<u32>)> {
        match self {
            Self::Lease(all) | Self::AbandonedLease(all) => {
                all.iter().map(|(key, token)| (key, Some(*token), None)).collect()
            }
            Self::Lock(all) | Self::Unheld(all) => {
                all.iter().map(|(key, attempts)| (key, None, Some(*attempts))).collect()
            }
        }
    }
}

/// What becomes of a copy. Only `Discard` and `Replay` apply to one that is already consumed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It is consumed, and kept for the queue's retention time.
    Consumed,
    /// It goes without a trace. If it was never consumed, that counts toward
    /// [freeing its key](super::NewMessage::copies_to_free_key).
    Discard,
    /// It is as it was before the claim, with no attempt counted.
    Release,
    /// As `Release`, but it waits first. It does not become due earlier than it was, and it holds
    /// back the rest of its group meanwhile.
    Snooze {
        /// How long.
        delay: Micros,
    },
    /// An attempt is counted and logged; the copy then waits or is dead, as the queue's settings
    /// say, with [jitter](crate::jitter). The error is [kept](crate::StoredCopy::errors). One that is
    /// dead already only waits for `delay`. None becomes due earlier than it was.
    Fail {
        /// Why.
        error: String,
        /// A wait to use instead of the queue's. It gets no jitter.
        delay: Option<Micros>,
        /// Set if the holder gave no verdict, because it died, was cut off or was cancelled.
        loss: Option<Loss>,
    },
    /// As `Fail`, but it is dead at once.
    Reject {
        /// Why.
        error: String,
    },
    /// A dead copy goes back to its queue and consumer, with no attempts and no expiry.
    Redrive,
    /// The message of a retained copy becomes ready for `consumer`, unless it is pending for that
    /// consumer already or dead. The copy's `dequeued_at` becomes the present time.
    Replay {
        /// The folded name.
        consumer: String,
    },
}

impl Outcome {
    /// An [`Outcome::Fail`] that waits as the queue's settings say.
    pub fn fail(error: impl Into<String>) -> Self {
        Self::Fail { error: error.into(), delay: None, loss: None }
    }

    /// The [`Outcome::Fail`] for a lease whose client has died.
    pub fn lapse(loss: Loss) -> Self {
        Self::Fail { error: super::LAPSED.to_owned(), delay: None, loss: Some(loss) }
    }
}

/// Whether a copy can be blamed for the loss of its holder. The members of one transaction group
/// count as one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Loss {
    /// The holder had no other copy, in any queue.
    Alone,
    /// The holder had others too, and any of them may be the cause. This is never the fatal attempt.
    Shared,
}

named_enum!(Loss, "kind of loss");

impl Loss {
    /// For a holder that had this many copies.
    pub fn of(held: usize) -> Self {
        if held > 1 { Self::Shared } else { Self::Alone }
    }
}

/// Which copies to read.
#[derive(Clone, Debug)]
pub struct Scan {
    /// Which states, and in what order.
    pub view: View,
    /// The folded consumer name. The views that go by [`Position`] always have one, which is empty
    /// on a single-consumer queue or an exception queue.
    pub consumer: Option<String>,
    /// Only the message with this id.
    pub id: Option<MessageId>,
    /// Only messages with exactly this correlation.
    pub correlation: Option<String>,
    /// Only copies after this one, in the view's order.
    pub after: Option<Position>,
    /// A store that gives a [`Horizon`](super::Horizon) may leave out the fresh copies that have
    /// the rank of `after` and arrived before this.
    pub fresh_from: i64,
    /// The most copies to read.
    pub limit: u32,
    /// The page ends with the copy that brings its size to this many bytes. See [`fitting`].
    pub max_bytes: u64,
    /// Whether to read the bodies.
    pub bodies: bool,
}

impl Scan {
    /// Reads the first `limit` copies of a view, without their bodies and with no other bound.
    pub fn first(view: View, consumer: Option<String>, limit: u32) -> Self {
        Self {
            view,
            consumer,
            id: None,
            correlation: None,
            after: None,
            fresh_from: 0,
            limit,
            max_bytes: u64::MAX,
            bodies: false,
        }
    }
}

/// A set of copies with an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// Due, unexpired, not leased and first in their groups; by [`Position`].
    Takeable,
    /// As `Takeable`, but also those that a group or a transaction blocks, marked as such.
    Due,
    /// Due and unexpired, or leased; by [`Position`].
    Queued,
    /// All that are in the queue, retained ones included; by [`CopyKey`].
    Stored,
    /// The dead and unconsumed that were sent to the queue or are in it; by [`CopyKey`].
    Dead,
}

/// A share of the timed work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintain {
    /// At least this queue table, for a caller that is waiting: locks are not waited for long.
    Table(i64),
    /// All queues: from the start with 0, or else from where the store said to go on.
    From(i64),
}
