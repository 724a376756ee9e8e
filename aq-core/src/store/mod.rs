//! The contract between the engine and a database. Only the author of a store needs this module.
//!
//! The engine decides (routing, validation, order, retry schedules) and hands its decisions over
//! as data; a store applies them atomically and keeps the clock. A message is stored once, with one
//! *copy* for each consumer. The crate `aq-testkit` checks a store against the contract.
//!
//! Records and variants can gain fields, so match them with `..`. Those that a store makes have
//! `Default` or a constructor; requests come only from the engine. A store answers a variant that it
//! does not know with [`unsupported`]. A call that a later release adds to [`Store`] has a default.

mod catalog;
mod checkpoint;
mod json;
mod kept;
mod misses;
mod monitoring;
mod records;
mod requests;
mod signals;

use std::any::Any;
use std::time::Duration;

/// The attribute that an implementation of [`Store`] needs.
pub use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::sync::mpsc::Sender;

pub use catalog::{
    Catalog, Change, DefinitionRecord, ForwardRecord, QueueRecord, QueueSettings, SubscriberRecord,
    SubscriberSettings, TableRecord, TableSettings,
};
pub use checkpoint::{Checkpoint, LASTING_CLIENTS, PutCheckpoint};
pub(crate) use json::{Unknown, to_json};
pub use kept::{Kept, KeptCopy, KeptMessage};
pub use misses::{MAX_CAUSE_CHARS, Miss, MissKind, MissRecord, TurnedDown};
pub use monitoring::{
    ALL_QUEUES, ClientRecord, Counts, DeadGroupRecord, Format, PutSnapshot, Roster, RosterEntry,
    Sample,
};
pub use records::{
    CopyKey, FailureRecord, Failures, Found, Horizon, NewMessage, Position, StoredCopy,
    StoredMessage,
};
pub use requests::{
    Claim, Hold, Loss, Maintain, Outcome, Proof, Scan, Settle, Take, View, fitting,
};
pub(crate) use signals::Alarm;
pub use signals::Signals;

use crate::monitoring::Finding;
use crate::{AnyConnection, Body, Direction, Error, ErrorKind, MessageId, Result, Stats};

/// A point in time or a span, in microseconds. Points count from 1970 on the database's clock.
pub type Micros = i64;

/// A queue's number, which is never used again after the queue is dropped.
pub type QueueId = i64;

/// The caller's open transaction, or `None` for an operation that commits by itself.
pub type Tx<'a> = Option<&'a mut AnyConnection>;

/// How long a failed attempt stays available to [`Store::failures`]. It stays longer while one of
/// its queue's [`Checkpoint::failure_cursor`]s has yet to pass it.
pub const FAILURE_LOG_TIME: Micros = 3_600_000_000;

/// The error that a store records for a lease whose holder died.
pub const LAPSED: &str = "the consumer died or stopped answering";

/// The error that is recorded when a removal is rolled back.
pub const ROLLED_BACK: &str = "the consumer's transaction was rolled back";

/// A database that holds queues.
///
/// [`enqueue`](Store::enqueue), [`claim`](Store::claim) and [`scan`](Store::scan) fail with
/// [`ErrorKind::Stale`] if the queue is gone or its version is not that of the record passed.
/// Such a refusal leaves the caller's transaction usable. If the future of any call is dropped,
/// the call has happened wholly or not at all.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// What an application passes to take part in its transaction.
    type Connection: Any + Send
    where
        Self: Sized;

    /// The store that this one wraps. Every call that has a default then passes to it, as will those
    /// that later releases add, so a wrapper writes only the required ones and those that it changes.
    ///
    /// To change `catalog`, `stats` or `heartbeat` for all callers, also write
    /// `catalog_in_background`, `stats_of_all` or `heartbeat_with`.
    fn wrapped(&self) -> Option<&dyn Store> {
        None
    }

    /// Creates or migrates the schema. Any number of processes may do so at once.
    async fn install(&self) -> Result<()>;

    /// The schema's version, if it has versions. It works before [`install`](Store::install), and
    /// creates nothing.
    async fn format(&self) -> Result<Option<Format>> {
        match self.wrapped() {
            Some(inner) => inner.format().await,
            None => Ok(None),
        }
    }

    /// Whether one open write transaction keeps all other writers out.
    fn has_single_writer(&self) -> bool {
        self.wrapped().is_some_and(Store::has_single_writer)
    }

    /// Opens a transaction on a connection of the type [`Store::Connection`].
    async fn begin(&self) -> Result<Box<dyn StoreTransaction>>;

    /// Reads, as of one moment, the entries whose folded name is among `names`, or all entries.
    async fn catalog(&self, tx: Tx<'_>, names: Option<&[String]>) -> Result<Catalog>;

    /// As [`catalog`](Store::catalog), for a routine look that should need no pooled connection.
    async fn catalog_in_background(&self, names: &[String]) -> Result<Catalog> {
        match self.wrapped() {
            Some(inner) => inner.catalog_in_background(names).await,
            None => self.catalog(None, Some(names)).await,
        }
    }

    /// Applies all the changes, or none. Fails with [`ErrorKind::Stale`] unless the catalog is
    /// still at `revision`. Each queue that is touched gets a new version and its waiters are woken.
    async fn change(&self, revision: i64, changes: &[Change]) -> Result<()>;

    /// Stores all the messages in order, or none. Gives each one's id or, for a repeated
    /// deduplication key, the id of the first.
    async fn enqueue(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>>;

    /// Takes hold of the first due, unexpired, unheld copies, in order of [`Position`].
    async fn claim(&self, tx: Tx<'_>, queue: &QueueRecord, claim: &Claim) -> Result<Found>;

    /// Moves copies on, and gives the keys of those whose proof held.
    ///
    /// In a caller's transaction, a lease that no longer holds fails the call with
    /// [`ErrorKind::LeaseLost`] and keeps that transaction from committing. When
    /// consuming by [`Proof::Lock`], a future that is dropped must leave the copies in place even
    /// if the transaction then commits, because the application has not seen them.
    async fn settle(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        settle: &Settle,
    ) -> Result<Vec<CopyKey>>;

    /// Reads a page of copies without holding them.
    async fn scan(&self, tx: Tx<'_>, queue: &QueueRecord, scan: &Scan) -> Result<Found>;

    /// The counts for the whole queue (under `None`) and for each consumer that has any.
    async fn stats(&self, queue: &QueueRecord) -> Result<Vec<(Option<String>, Stats)>>;

    /// As [`stats`](Store::stats) for each queue. One that is gone may be left out.
    async fn stats_of_all(&self, queues: &[QueueRecord]) -> Result<Vec<Counts>> {
        if let Some(inner) = self.wrapped() {
            return inner.stats_of_all(queues).await;
        }
        let mut all = Vec::new();
        for queue in queues {
            let counts = self.stats(queue).await?.into_iter();
            all.extend(counts.map(|(consumer, stats)| (queue.id, consumer, stats)));
        }
        Ok(all)
    }

    /// Counts misses that go with no message and no copy, such as those of a refused send. It fails
    /// rather than wait long for a lock, and leaves `tx` usable.
    async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, misses: &[Miss]) -> Result<()> {
        match self.wrapped() {
            Some(inner) => inner.count_misses(tx, queue, misses).await,
            None => Ok(()),
        }
    }

    /// The misses that have been counted for these queues and their present subscribers.
    async fn misses(&self, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
        match self.wrapped() {
            Some(inner) => inner.misses(queues).await,
            None => Ok(Vec::new()),
        }
    }

    /// The copies of [`View::Dead`] in groups: the largest first, and then the latest.
    async fn dead_groups(&self, queue: &QueueRecord, most: u32) -> Result<Vec<DeadGroupRecord>> {
        match self.wrapped() {
            Some(inner) => inner.dead_groups(queue, most).await,
            None => Err(unsupported(&"groups of dead letters")),
        }
    }

    /// How many buffered messages from this sender are unread.
    async fn buffered_backlog(&self, queue: &QueueRecord, sender: Option<&str>) -> Result<u64>;

    /// The failed attempts and dead letters since `cursor`; without one, only a cursor for now.
    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures>;

    /// Whether no open transaction has used the queue in this direction.
    async fn is_idle(&self, queue: &QueueRecord, direction: Direction) -> Result<bool>;

    /// Declares the client alive for `ttl` from now, or with `None` gone. No lock that an
    /// application can hold may delay it.
    async fn heartbeat(&self, client: i64, ttl: Option<Duration>) -> Result<()>;

    /// A [`heartbeat`](Store::heartbeat) that also replaces the client's roster, in the same row.
    async fn heartbeat_with(&self, client: i64, ttl: Duration, roster: &Roster) -> Result<()> {
        match self.wrapped() {
            Some(inner) => inner.heartbeat_with(client, ttl, roster).await,
            None => self.heartbeat(client, Some(ttl)).await,
        }
    }

    /// Keeps a live client alive for at least `ttl` from now. Gives false, and changes nothing, if
    /// its heartbeat has lapsed. Detached leases need it.
    async fn prolong(&self, client: i64, ttl: Duration) -> Result<bool> {
        match self.wrapped() {
            Some(inner) => inner.prolong(client, ttl).await,
            None => Err(unsupported(&"detached leases")),
        }
    }

    /// The live clients. With a queue, it tells what each holds there, and may leave out the rest.
    async fn clients(&self, queue: Option<&QueueRecord>) -> Result<Vec<ClientRecord>> {
        match self.wrapped() {
            Some(inner) => inner.clients(queue).await,
            None => Ok(Vec::new()),
        }
    }

    /// Those of the clients whose heartbeat has lapsed, or that are gone. Reservations need it.
    async fn dead_clients(&self, clients: &[i64]) -> Result<Vec<i64>> {
        match self.wrapped() {
            Some(inner) => inner.dead_clients(clients).await,
            None => Err(unsupported(&"reservations")),
        }
    }

    /// Gives the clients back the time of an outage that has just ended, in which they could send
    /// no heartbeat. Nobody gets more than a heartbeat at this moment would give.
    async fn excuse_clients(&self, outage: Duration) -> Result<()> {
        match self.wrapped() {
            Some(inner) => inner.excuse_clients(outage).await,
            None => Ok(()),
        }
    }

    /// The copies in the queue that the client has leased, with their tokens.
    async fn leases(&self, queue: &QueueRecord, client: i64) -> Result<Vec<(CopyKey, i64)>>;

    /// Does a bounded share of the timed work: ends delays, expires copies, fails the leases of
    /// dead clients (never of the [`LASTING_CLIENTS`]) by [`Outcome::lapse`], and deletes what is no
    /// longer kept. Gives the share to do next, if any is left.
    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>>;

    /// Sends all that is kept with the queue as of one moment, its messages in the order of arrival.
    async fn dump(&self, queue: &QueueRecord, to: Sender<Kept>) -> Result<()> {
        match self.wrapped() {
            Some(inner) => inner.dump(queue, to).await,
            None => Err(unsupported(&"exports")),
        }
    }

    /// Stores what some store has dumped, as it is and in order, even if the queue is stopped.
    async fn restore(
        &self,
        tx: &mut AnyConnection,
        queue: &QueueRecord,
        contents: &[Kept],
    ) -> Result<()> {
        match self.wrapped() {
            Some(inner) => inner.restore(tx, queue, contents).await,
            None => Err(unsupported(&"imports")),
        }
    }

    /// Reports changes, by any process, that may give a waiting consumer something to take. It
    /// wakes all waiters once it is listening, and returns only on failure, to be called again.
    async fn watch(&self, signals: &Signals) -> Result<()>;

    /// Passes each body through a function that is stored in the database, read-only, outside any
    /// transaction of the caller's and for at most `time` each. An inner error is that body's
    /// fault. With no bodies, it only checks that the function can be called.
    async fn call_function(
        &self,
        name: &str,
        bodies: Vec<Body>,
        time: Duration,
    ) -> Result<Vec<Result<Body>>> {
        match self.wrapped() {
            Some(inner) => inner.call_function(name, bodies, time).await,
            None => Err(no_functions(name)),
        }
    }

    /// Checks that the current role may register a stored function for notifications, and gives its
    /// full name.
    async fn check_procedure(&self, name: &str) -> Result<String> {
        match self.wrapped() {
            Some(inner) => inner.check_procedure(name).await,
            None => Err(no_functions(name)),
        }
    }

    /// Calls such a function with a JSON argument, for at most `time` and only with the rights of its
    /// registrant, and gives the transaction uncommitted. The registrant is the `kind` that the store
    /// gave the registration's definition. The function's own failure is [`ErrorKind::HandlerFailed`].
    async fn call_procedure(
        &self,
        name: &str,
        registrant: &str,
        argument: &str,
        time: Duration,
    ) -> Result<Box<dyn StoreTransaction>> {
        match self.wrapped() {
            Some(inner) => inner.call_procedure(name, registrant, argument, time).await,
            None => Err(unsupported(&"stored functions")),
        }
    }

    /// Whether this database is a copy of the one that stored its contents, such as a restored
    /// backup, and has not been [adopted](Store::adopt) since. A restart or a failover makes no copy.
    async fn is_copy(&self) -> Result<bool> {
        match self.wrapped() {
            Some(inner) => inner.is_copy().await,
            None => Ok(false),
        }
    }

    /// Makes this database the original.
    async fn adopt(&self) -> Result<()> {
        match self.wrapped() {
            Some(inner) => inner.adopt().await,
            None => Ok(()),
        }
    }

    /// The database's time. Only runners and monitoring need this and what follows.
    async fn now(&self) -> Result<Micros> {
        match self.wrapped() {
            Some(inner) => inner.now().await,
            None => Err(unsupported(&"schedules")),
        }
    }

    /// Reads a checkpoint of the queue as it is committed.
    async fn checkpoint(&self, queue: &QueueRecord, name: &str) -> Result<Checkpoint> {
        match self.wrapped() {
            Some(inner) => inner.checkpoint(queue, name).await,
            None => Err(unsupported(&"checkpoints")),
        }
    }

    /// Writes a checkpoint and gives the time, or `None` if it is not at the version expected. It
    /// waits for an open transaction that has written the same one. Its commit is synced to disk,
    /// together with every earlier commit.
    async fn put_checkpoint(
        &self,
        tx: Tx<'_>,
        queue: &QueueRecord,
        put: &PutCheckpoint,
    ) -> Result<Option<Micros>> {
        match self.wrapped() {
            Some(inner) => inner.put_checkpoint(tx, queue, put).await,
            None => Err(unsupported(&"checkpoints")),
        }
    }

    /// The times of the snapshots, oldest first.
    async fn snapshots(&self) -> Result<Vec<Micros>> {
        match self.wrapped() {
            Some(inner) => inner.snapshots().await,
            None => Ok(Vec::new()),
        }
    }

    /// The lines of the snapshots with these times, for one queue or for all.
    async fn samples(&self, times: &[Micros], queue: Option<QueueId>) -> Result<Vec<Sample>> {
        match self.wrapped() {
            Some(inner) => inner.samples(times, queue).await,
            None => Ok(Vec::new()),
        }
    }

    /// Stores a snapshot and deletes the outdated ones, or gives false if the latest is no longer
    /// the one that it names as previous.
    async fn put_snapshot(&self, put: &PutSnapshot) -> Result<bool> {
        match self.wrapped() {
            Some(inner) => inner.put_snapshot(put).await,
            None => Err(unsupported(&"snapshots")),
        }
    }

    /// What is wrong with the database itself. `patience` is how old a transaction may be.
    async fn diagnose(&self, patience: Duration) -> Result<Vec<Finding>> {
        match self.wrapped() {
            Some(inner) => inner.diagnose(patience).await,
            None => Ok(Vec::new()),
        }
    }

    /// Closes the connections that the store opened itself.
    async fn close(&self);
}

/// A transaction that [`Store::begin`] opened. Dropping it rolls it back.
#[async_trait]
pub trait StoreTransaction: Send + 'static {
    /// The connection, which stays at one address.
    fn connection(&self) -> &AnyConnection;

    /// The connection, to run statements on.
    fn connection_mut(&mut self) -> &mut AnyConnection;

    /// Completes if the store learns that the transaction can never commit, as after a failover.
    /// A worker then cancels its handler, which may be waiting for a server that is gone.
    fn lost(&self) -> BoxFuture<'static, Error> {
        Box::pin(std::future::pending())
    }

    /// Gives a statement whose future was dropped a moment to finish. If it does not, this fails
    /// with [`still_running`], and the transaction must be rolled back.
    async fn await_idle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Commits, or fails if the transaction can only be rolled back.
    async fn commit(self: Box<Self>) -> Result<()>;

    /// Undoes all the work so far but keeps others out, and gives whether it could. A store with
    /// one writer should, so that a rollback is counted before anyone takes its messages again.
    async fn restart(&mut self) -> bool {
        false
    }

    /// Rolls back. A statement whose future was dropped is ended, within a second or two.
    async fn rollback(self: Box<Self>) -> Result<()>;
}

/// The error for a request that a store does not know.
pub fn unsupported(request: &dyn std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this store does not support {request:?}"))
}

pub(crate) fn no_functions(name: &str) -> Error {
    let text = format!("this database has no stored functions, so it cannot call {name:?}");
    Error::new(ErrorKind::Unsupported, text)
}

/// The error for a queue record or a catalog revision that is out of date.
pub fn stale() -> Error {
    Error::new(ErrorKind::Stale, "the queue's definition keeps changing; try again")
}

/// The error for an acknowledgement that comes too late.
pub fn lease_lost() -> Error {
    let message = "the lease is lost: the message was reclaimed or withdrawn, \
                   so any work in the same transaction must be rolled back";
    Error::new(ErrorKind::LeaseLost, message)
}

/// The error for a transaction whose last statement was abandoned, and is still running.
pub fn still_running() -> Error {
    Error::new(ErrorKind::Busy, "the handler returned while one of its statements was running")
}

/// The error for an `in_tx` argument that is not an open transaction of type `C`.
pub fn not_a_transaction<C>() -> Error {
    let expected = std::any::type_name::<C>();
    Error::invalid(format!("in_tx needs an open transaction on a {expected}; begin one first"))
}

/// The error for a database whose format is newer than the store knows.
pub fn newer_format(found: i64, known: i64) -> Error {
    let message = format!(
        "the database has AQ format {found}, but this program knows only up to {known}; upgrade it"
    );
    Error::new(ErrorKind::IncompatibleFormat, message)
}
