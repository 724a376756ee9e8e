//! AMQP 1.0 as state machines that know no sockets, clocks or queues. The public modules are the same
//! on both sides of a connection, and the client builds on them too. The rest is the server's side.
//!
//! Bytes and the time go into a [`Connection`]; bytes and [`Event`]s come out. Each message that is
//! sent carries a token, which comes back exactly once, in a [`Verdict`].

pub(crate) mod assembly;
mod connection;
mod control;
pub(crate) mod credit;
pub(crate) mod frame;
mod handshake;
mod incoming;
mod links;
mod outgoing;
pub(crate) mod output;
pub(crate) mod performatives;
mod session;
#[cfg(any(test, fuzzing))]
pub(crate) mod simulation;
mod transport;
pub(crate) mod window;

use std::time::Duration;

use bytes::Bytes;
use fe2o3_amqp_types::definitions::{Error, ErrorCondition};
use fe2o3_amqp_types::messaging::{Outcome, Source, TargetArchetype};
use fe2o3_amqp_types::performatives::{Attach, Open};
use fe2o3_amqp_types::primitives::{Array, Symbol};
use fe2o3_amqp_types::transaction::TransactionId;

pub(crate) use connection::Connection;
pub(crate) use control::{Control, describe, described};

/// The descriptors, as a code and as a name, of the filters that JMS clients put in a source.
pub(crate) const SELECTOR_FILTER: (u64, &str) =
    (0x0000_468C_0000_0004, "apache.org:selector-filter:string");
pub(crate) const NO_LOCAL_FILTER: (u64, &str) =
    (0x0000_468C_0000_0003, "apache.org:no-local-filter:list");
/// The descriptor of a filter in AQ's own language. It has no code.
pub(crate) const CONDITION_FILTER: &str = "aq:condition-filter:string";

/// The capabilities of a connection that JMS clients ask for or look for.
pub(crate) const SOLE_CONNECTION: &str = "sole-connection-for-container";
pub(crate) const DELAYED_DELIVERY: &str = "DELAYED_DELIVERY";
pub(crate) const SHARED_SUBS: &str = "SHARED-SUBS";
/// The property of an `open` that is sent only so that a `close` can give the reason.
pub(crate) const OPEN_FAILED: &str = "amqp:connection-establishment-failed";

/// What one peer may use.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub(crate) message_bytes: usize,
    pub(crate) sessions: u16,
    pub(crate) links: usize,
    /// From the first byte to the peer's `open`.
    pub(crate) handshake: Duration,
    pub(crate) idle: Duration,
}

/// A link, by the peer's numbers. This side uses the same ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LinkId {
    pub(crate) channel: u16,
    pub(crate) handle: u32,
}

/// Where an event names its answer, no frame is read until that is given.
pub(crate) enum Event<T> {
    /// With no credentials it is anonymous. Answer with [`Connection::logged_in`].
    LogIn(Option<Credentials>),
    /// Answer with [`Connection::opened`].
    Open(Box<Open>),
    /// Answer with [`Connection::attached`].
    Attach(LinkId, Box<Attach>),
    /// A whole message, which is to be [settled](Connection::settle).
    Message(Arrival),
    /// The link's [demand](Connection::demand) has changed.
    Demand(LinkId),
    Verdict(Verdict<T>),
    /// A send or an outcome that named this transaction was dropped, so it must not commit.
    RollbackOnly(TransactionId, Error),
    /// An attached link has gone, whichever side ended it. Answer with [`Connection::detached`].
    Detach {
        link: LinkId,
        /// Whether the peer closed it for good, rather than suspended it.
        is_closing: bool,
    },
    /// A session has gone with its links. Answer with [`Connection::ended`].
    End(u16),
    /// The last event. Answer with [`Connection::closed`].
    Close,
}

pub(crate) struct Credentials {
    pub(crate) user: String,
    pub(crate) password: String,
}

/// The two ends of a link that is accepted.
pub(crate) struct Termini {
    pub(crate) source: Option<Box<Source>>,
    pub(crate) target: Option<Box<TargetArchetype>>,
}

pub(crate) struct Arrival {
    pub(crate) ticket: Ticket,
    pub(crate) transaction: Option<TransactionId>,
    pub(crate) payload: Bytes,
}

/// Names a delivery in either direction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) link: LinkId,
    pub(crate) id: u32,
    /// Whether the peer has settled it, and so wants no answer.
    pub(crate) is_settled: bool,
}

/// What is to become of a message that was sent.
pub(crate) struct Verdict<T> {
    pub(crate) ticket: Ticket,
    pub(crate) token: T,
    pub(crate) outcome: Outcome,
    /// Whether the peer was lost while it had the message, and so gave no outcome.
    pub(crate) is_lost: bool,
    /// If there is one, the outcome waits for its commit.
    pub(crate) transaction: Option<TransactionId>,
}

/// What a link can take now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) count: usize,
    /// If the peer will not wait for more, what to give to [`Connection::drained`].
    pub(crate) drain: Option<Drain>,
}

/// Tells one request to drain from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Drain(u64);

/// An error that fits in the smallest frame that a peer may ask for.
pub(crate) fn error(condition: impl Into<ErrorCondition>, text: impl ToString) -> Error {
    let mut text = text.to_string();
    text.truncate(text.floor_char_boundary(380));
    Error::new(condition, text, None)
}

/// The outcome of a delivery that counts as a failed attempt.
pub(crate) fn failed() -> Outcome {
    performatives::failed(None).into()
}

pub(crate) fn symbols<'a>(names: impl IntoIterator<Item = &'a str>) -> Array<Symbol> {
    names.into_iter().map(Symbol::from).collect()
}

pub(crate) type Capabilities = Option<Array<Symbol>>;

pub(crate) fn has(capabilities: &Capabilities, name: &str) -> bool {
    capabilities.iter().flatten().any(|capability| capability.as_str() == name)
}

/// The capabilities of a source or a target: the kind of its node, and that of its subscription.
pub(crate) fn node_capabilities(kind: &str, is_shared: bool, is_global: bool) -> Capabilities {
    let flags = [(true, kind), (is_shared, "shared"), (is_global, "global")];
    Some(symbols(flags.into_iter().filter_map(|(is_set, name)| is_set.then_some(name))))
}
