//! The contract by which a [`Runner`](crate::Runner) exchanges messages with an outside broker.
//!
//! A [`Connector`] names its URL schemes, reads its broker's addresses, and opens connections: an
//! [`Outlet`] for each remote subscriber and an [`Inlet`] for each [`Source`](crate::Source). The
//! runner does the rest: rules, transformations, rejects, retries, take-overs and the status.
//! `docs/connectors.md` has an example, and `aq-testkit` has the tests that a connector must pass.

pub(crate) mod broker_url;
mod inlet;
pub(crate) mod outlet;
pub(crate) mod registry;

use std::time::Duration;

use aq_model::{Error, ErrorKind, Result, opaque_debug};
use async_trait::async_trait;

pub use self::inlet::{Arrival, Fetched, Inlet, Subscription};
pub use self::outlet::Outlet;

/// Opens the links to one kind of broker. Register it with
/// [`Config::connector`](crate::Config::connector).
///
/// What it opens need not reconnect: after any error the runner drops that, shows the error in the
/// status, and opens another. An error's text must therefore name the cause, and no password.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    /// The schemes of its links' URLs, without the colon.
    fn schemes(&self) -> &[&str];

    /// Refuses a URL that could never work, when a link is defined. It must not connect or read a
    /// file, since the runner may be on another machine. The password may be given later.
    fn check_url(&self, _url: &str) -> Result<()> {
        Ok(())
    }

    /// Says what an address names, or refuses one that is malformed. An address is all that stands
    /// before the `@` in `ADDRESS@LINK`, and is not empty.
    fn address(&self, address: &str) -> Result<AddressKind>;

    /// Connects in order to send.
    async fn outlet(&self, to: &Remote) -> Result<Box<dyn Outlet>>;

    /// Connects in order to receive.
    async fn inlet(&self, from: &Remote, subscription: &Subscription) -> Result<Box<dyn Inlet>>;
}

/// What a source must know of an address at a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct AddressKind {
    pub(crate) is_topic: bool,
    pub(crate) has_selectors: bool,
}

impl AddressKind {
    /// A source takes the broker's only copy of a message. One that fails the source's rule
    /// therefore goes to the rejects.
    pub const QUEUE: Self = Self { is_topic: false, has_selectors: false };

    /// A source reads a copy of its own. One that fails the source's rule is skipped.
    pub const TOPIC: Self = Self { is_topic: true, has_selectors: false };

    /// The broker applies a [JMS selector](Subscription::selector) there. Otherwise a source that
    /// has one is refused.
    pub const fn with_selectors(self) -> Self {
        Self { has_selectors: true, ..self }
    }
}

/// An address at a broker, and the way to it.
#[non_exhaustive]
pub struct Remote {
    /// The link's URL. A password that the link keeps apart is added as the parameter `password`.
    pub url: String,
    /// The URL's user, decoded.
    pub user: Option<String>,
    /// The link's password, decoded, wherever it was given.
    pub password: Option<String>,
    /// The address, as it was written.
    pub address: String,
    /// How long the broker may be silent before a call must fail.
    pub time_limit: Duration,
}

opaque_debug!(Remote { address });

/// Whether a failed send is the fault of its message, so that another try would fail too.
pub(crate) fn is_refusal(error: &Error) -> bool {
    use ErrorKind::{InvalidInput, InvalidPayload, LimitExceeded, NoRecipients};
    matches!(error.kind(), InvalidInput | InvalidPayload | LimitExceeded | NoRecipients)
}
