//! What a [`Runner`](crate::Runner) needs in order to exchange messages with outside brokers.

use std::time::Duration;

use aq_model::{Error, Message, MessageId, Received, Result, name, opaque_debug};
use async_trait::async_trait;
use bytes::Bytes;

/// Opens the links whose URLs are `amqp://` or `amqps://`.
///
/// What it opens need not reconnect: after any error the runner drops that, and opens another.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    /// Connects in order to send.
    async fn outlet(&self, to: &Remote) -> Result<Box<dyn Outlet>>;

    /// Connects in order to receive.
    async fn inlet(&self, from: &Remote, subscription: &Subscription) -> Result<Box<dyn Inlet>>;
}

/// A queue or a topic at a broker.
#[non_exhaustive]
pub struct Remote {
    /// The link's URL, with its password.
    pub url: String,
    /// The broker's name for it.
    pub address: String,
    /// Whether it is a topic.
    pub is_topic: bool,
    /// How long the broker may be silent before a call fails.
    pub time_limit: Duration,
}

opaque_debug!(Remote { address });

/// What a [`Source`](crate::Source) asks its broker for.
#[derive(Debug)]
#[non_exhaustive]
pub struct Subscription {
    /// Unique among all databases. With the name, it identifies a durable subscription to a topic.
    pub client_id: String,
    /// The name of the source.
    pub name: String,
    /// A JMS selector for the broker to apply.
    pub selector: Option<String>,
}

/// A connection that sends.
#[async_trait]
pub trait Outlet: Send + Sync {
    /// Sends the messages in order, and gives the broker's verdict on each. The broker should drop
    /// a repeat of a deduplication key.
    ///
    /// An error of the kind `InvalidInput`, `InvalidPayload` or `LimitExceeded` blames its message,
    /// which goes to the exception queue. After any other the message waits, and is sent again. It
    /// then has the same key, except after `Storage`: a rejection whose cause is not known.
    async fn send(&mut self, messages: Vec<(MessageId, Message)>) -> Vec<Result<()>>;
}

/// A connection that receives.
#[async_trait]
pub trait Inlet: Send {
    /// Waits for a message, and gives it with those that have come behind it.
    async fn receive(&mut self) -> Result<Vec<Arrival>>;

    /// Tells the broker which messages are stored. `stored` has an entry for each that `receive`
    /// gave and that is not yet accepted. The others stay held.
    async fn accept(&mut self, stored: &[bool]) -> Result<()>;

    /// Fails if the broker has taken back the held messages, as when the connection has ended.
    fn check_held(&self) -> Result<()>;

    /// Hands back what was not accepted, without a failed attempt.
    async fn close(self: Box<Self>) -> Result<()>;
}

/// A message from a broker.
#[derive(Debug)]
pub struct Arrival {
    pub(crate) encoded: Bytes,
    pub(crate) read: Result<Received>,
    pub(crate) key: String,
}

impl Arrival {
    /// `encoded` is the message as it came, which is what is kept if it could not be `read`.
    /// Messages with the same `fingerprint` are repeats, so an id alone does not make one.
    pub fn new(encoded: Bytes, read: Result<Received>, fingerprint: Option<String>) -> Self {
        // A key of its own still makes it safe to store this delivery again after an unknown outcome.
        let key = fingerprint.unwrap_or_else(|| MessageId::generate().to_string());
        Self { encoded, read, key }
    }
}

/// Whether a deduplication key has the form of those that routes make: `ROUTE:ID`, perhaps with a
/// suffix `:NUMBER` or `@TIME`.
pub fn is_route_key(key: &str) -> bool {
    let mut parts = key.split([':', '@']);
    parts.next().is_some_and(|route| route.len() == 32 && u128::from_str_radix(route, 16).is_ok())
        && parts.next().is_some_and(|id| id.parse::<MessageId>().is_ok())
}

pub(crate) fn is_broker_url(url: &str) -> bool {
    let scheme = url.split_once(':').map(|(scheme, _)| name::fold(scheme));
    matches!(scheme.as_deref(), Some("amqp" | "amqps"))
}

/// Reads `[queue://|topic://]NAME`, and gives the name and whether it is a topic's.
pub(crate) fn parse_address(address: &str) -> Result<(&str, bool)> {
    name::check_text("address", address)?;
    let topic = address.strip_prefix("topic://");
    match topic.or_else(|| address.strip_prefix("queue://")).unwrap_or(address) {
        "" => Err(Error::invalid("the address at the broker is empty")),
        name => Ok((name, topic.is_some())),
    }
}

/// Whether a failed send is the fault of its message, so that another try would fail too.
pub(crate) fn is_refusal(error: &Error) -> bool {
    use aq_model::ErrorKind::{InvalidInput, InvalidPayload, LimitExceeded, NoRecipients};
    matches!(error.kind(), InvalidInput | InvalidPayload | LimitExceeded | NoRecipients)
}
