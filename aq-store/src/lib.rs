//! The contract between AQ's engine and a database. Only the author of a store needs it, and it is
//! outside semantic versioning: it changes with the engine.
//!
//! The engine decides (routing, validation, order, retry schedules) and hands its decisions over
//! as data. A [`Store`] applies them atomically and keeps the clock. It has one small trait for each
//! concern, each behind an accessor, so a store that wraps another writes only the part that it
//! changes. The crate `aq-testkit` checks a store against the contract.
//!
//! # The life of a copy
//!
//! A message is stored once. Each of its consumers has a *copy*: a state, a count
//! of attempts and a place in the order. The message goes with its last copy.
//!
//! | From | By | To |
//! | --- | --- | --- |
//! | | [`MessageStore::enqueue`] | ready, or waiting if it has a delay |
//! | waiting | its time coming | ready |
//! | ready | a claim with [`Hold::Lease`] | in flight |
//! | ready | a claim in a transaction | still ready, but locked until that ends |
//! | in flight or locked | [`Outcome::Consumed`] | processed, or gone if the queue retains nothing |
//! | in flight or locked | [`Outcome::Release`] | as before the claim |
//! | in flight or locked | [`Outcome::Snooze`] | waiting, with no attempt counted |
//! | in flight or locked | [`Outcome::Fail`] | waiting or ready with an attempt counted; dead once none is left |
//! | in flight | its client's heartbeat lapsing | as after [`Outcome::lapse`] |
//! | locked by [`Hold::Remove`] | a rollback | as after a failure, if the store can tell |
//! | in flight or locked | [`Outcome::Reject`] | dead |
//! | ready or waiting | [`Amendment::Reschedule`] | ready or waiting, for its new time |
//! | ready or waiting | [`Amendment::Cancel`] | gone |
//! | ready or waiting | its expiration passing | dead |
//! | dead | [`Outcome::Redrive`] | ready in its own queue, with no attempts |
//! | processed | [`Outcome::Replay`] | ready |
//! | processed | its retention ending | gone |
//! | any | [`Outcome::Discard`] | gone |
//!
//! A dead copy lies in an exception queue, where it can be claimed and consumed like any other.
//! What goes by time is the work of [`MessageStore::maintain`]. Every other settlement needs a
//! [`Proof`] that the copy is still as the caller saw it, so a late or repeated call changes nothing.

mod amendment;
mod catalog;
mod causes;
mod checkpoint;
mod cluster;
mod delivery_limits;
mod errors;
mod export;
mod finding;
mod grants;
mod hosts;
mod ids;
mod json;
mod lookup;
mod misses;
mod monitoring;
mod optional;
mod options;
mod outage;
mod proxy;
mod records;
mod recurring;
mod requests;
mod required;
mod retries;
mod signals;
mod store;
mod unchecked;

use std::any::Any;

/// The attribute that an implementation of [`Store`] needs.
pub use async_trait::async_trait;

pub use amendment::{Amend, Amendment, Which};
pub use aq_model::ext::StoredMessage;
pub use aq_model::time::Micros;
pub use catalog::{
    Catalog, Change, DefinitionRecord, ForwardRecord, QueueRecord, QueueSettings, SubscriberRecord,
    SubscriberSettings, TableRecord, TableSettings,
};
pub use causes::{CauseRecord, CauseTally, Failed, error_pattern, scrambled};
pub use checkpoint::{Checkpoint, PutCheckpoint};
pub use delivery_limits::{Allowance, ClaimLimits, DeliveryLimits, Rate};
pub use errors::{closed, lease_lost, not_a_transaction, stale, still_running, upgraded};
pub use export::{ExportRecord, ExportedCopy, ExportedMessage};
pub use finding::{Finding, FindingKind, Severity, counted, roughly};
pub use grants::{Grant, Privilege};
pub use hosts::{host_name, one_url_per_host};
pub use ids::{ClientId, QueueId, Token, random_id};
pub use json::{Unknown, to_json};
pub use misses::{CAUSE_TIME, MAX_CAUSE_CHARS, Miss, MissKind, MissRecord, TurnedDown};
pub use monitoring::{
    ALL_QUEUES, ClientRecord, Counts, DeadGroupRecord, Format, HeldBy, HoldRecord, PutSnapshot,
    RetryCount, Roster, RosterEntry, Sample, Stats,
};
pub use optional::{
    CheckpointStore, ClockStore, HistoryStore, HomeStore, RoutineStore, TransferStore,
};
pub use options::{DeliveryModes, Direction, SortOrder};
pub use proxy::{DriverError, Proxy, Statement};
pub use records::{
    CopyKey, FailureRecord, Failures, Found, Horizon, NewMessage, Position, StoredCopy,
};
pub use recurring::{RECURRING, RecurringStore, Tick};
pub use requests::{
    Claim, Hold, Loss, Maintain, Outcome, Proof, Scan, Settle, Take, View, fitting,
};
pub use required::{CatalogStore, ClientStore, MessageStore, Statistics, Via};
pub use retries::{ErrorRecord, KEPT_ERRORS, MAX_ERROR_CHARS, jitter};
pub use signals::Alarm;
pub use signals::Signals;
pub use store::{Capabilities, Store, StoreTransaction};
pub use unchecked::UncheckedStore;

/// The connection type of a handle that does not know its store, such as one opened by URL.
///
/// Any connection converts to it, and the store checks the type when it is used. To run statements
/// on one, use its `downcast_mut`.
pub type AnyConnection = dyn Any + Send;

/// The caller's open transaction, or `None` for an operation that commits by itself.
pub type Tx<'a> = Option<&'a mut AnyConnection>;

/// How long a failed attempt stays available to [`Statistics::failures`]. It stays longer while one of
/// its queue's [`Checkpoint::failure_cursor`]s has yet to pass it.
pub const FAILURE_LOG_TIME: Micros = 3_600_000_000;

/// The error that a store records for a lease whose holder died.
pub const LAPSED: &str = "the consumer died or stopped answering";

/// The error that is recorded when a removal is rolled back.
pub const ROLLED_BACK: &str = "the consumer's transaction was rolled back";
pub use cluster::{ANY_NODE, ClusterStore, NodeRecord};
pub use outage::{Outage, is_transient};
