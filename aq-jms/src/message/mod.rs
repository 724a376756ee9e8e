//! Messages as an application builds and reads them.

mod any;
mod bytes;
mod convert;
mod entries;
mod native;
mod object;
mod properties;

use std::collections::BTreeMap;

use aq_core::Value;
use aq_core::ext::{binary_correlation, correlation_bytes};

pub use any::{AnyBody, FromMessage, IntoBody, IntoMessage, MessageKind};
pub use bytes::{BytesMessage, BytesReader, Primitive};
pub(crate) use convert::read_value;
pub use convert::{FromValue, IntoProperty};
pub use entries::{MapMessage, StreamMessage, StreamReader};
pub use object::{Adt, AdtMessage, JavaObject, JavaObjectMessage, Object, ObjectMessage};
pub(crate) use properties::{ORIGINAL_ID, RECEIVED_AT, STATE, SUPPORTED_JMSX};

use crate::destination::Destination;
use crate::error::{Error, ErrorKind, Result};

/// A body with the headers and properties that an application sets.
///
/// Build one as a [`TextMessage`], [`BytesMessage`], [`MapMessage`], [`StreamMessage`],
/// [`ObjectMessage`] or [`AdtMessage`], or with [`Message::empty`]. With the default `B` it holds a
/// body of any kind, and [`to`](Message::to) does what a cast does in Java.
///
/// ```
/// # use aq_jms::TextMessage;
/// let message = TextMessage::new("gate 12").with_correlation_id("NM150").with_property("gate", 12);
/// assert_eq!(message.property::<i64>("gate")?, Some(12));
/// # Ok::<(), aq_jms::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message<B = AnyBody> {
    body: B,
    headers: Headers,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Headers {
    correlation_id: Option<String>,
    message_type: Option<String>,
    reply_to: Option<Destination>,
    properties: BTreeMap<String, Value>,
    /// Why the first property that `with_property` could not set was refused.
    refusal: Option<(ErrorKind, String)>,
    recipients: Vec<String>,
    dedup_key: Option<String>,
    /// JMS shows neither the sender nor the annotations. They are kept so that they survive forwarding.
    sender: Option<String>,
    annotations: BTreeMap<String, Value>,
}

/// A message whose body is text.
pub type TextMessage = Message<String>;

impl TextMessage {
    /// A message with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self::of(text.into())
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.body
    }
}

impl<B> Message<B> {
    fn of(body: B) -> Self {
        Self { body, headers: Headers::default() }
    }

    /// The body.
    pub fn body(&self) -> &B {
        &self.body
    }

    /// The body, to change it.
    pub fn body_mut(&mut self) -> &mut B {
        &mut self.body
    }

    /// The body alone.
    pub fn into_body(self) -> B {
        self.body
    }

    /// The same headers and properties around another body; `()` is none.
    pub fn with_body<U: IntoBody>(self, body: U) -> Message<U> {
        Message { body, headers: self.headers }
    }

    /// Sets `JMSCorrelationID`, which is AQ's correlation: up to 1,024 characters.
    #[must_use]
    pub fn with_correlation_id(mut self, id: impl Into<String>) -> Self {
        // A requestor compares it with a reply's, so it is spelled as it will be stored.
        let stored = aq_core::Message::empty().with_correlation(id);
        self.headers.correlation_id = stored.correlation().map(str::to_owned);
        self
    }

    /// Sets a binary `JMSCorrelationID` of up to 1,024 bytes. As text it is `ID:AMQP_BINARY:` and
    /// the bytes in upper-case hexadecimal.
    #[must_use]
    pub fn with_correlation_id_bytes(self, id: impl AsRef<[u8]>) -> Self {
        self.with_correlation_id(binary_correlation(id.as_ref()))
    }

    /// Sets `JMSType`.
    #[must_use]
    pub fn with_message_type(mut self, message_type: impl Into<String>) -> Self {
        self.headers.message_type = Some(message_type.into());
        self
    }

    /// Sets `JMSReplyTo`.
    #[must_use]
    pub fn with_reply_to(mut self, destination: impl Into<Destination>) -> Self {
        self.headers.reply_to = Some(destination.into());
        self
    }

    /// As [`set_property`](Self::set_property), but it is the send that reports an error.
    #[must_use]
    pub fn with_property(mut self, name: impl Into<String>, value: impl IntoProperty) -> Self {
        if let Err(error) = self.set_property(name, value) {
            self.headers.refusal.get_or_insert((error.kind(), error.to_string()));
        }
        self
    }

    /// Adds a recipient. On a topic, a message with recipients goes to them instead of the
    /// subscriptions. A recipient is an AQ subscriber or a
    /// [topic receiver](crate::Session::create_topic_receiver).
    #[must_use]
    pub fn with_recipient(mut self, name: impl Into<String>) -> Self {
        self.headers.recipients.push(name.into());
        self
    }

    /// Makes it safe to send again when the outcome of a send is unknown: within the queue's
    /// deduplication window, a repeat of the key stores nothing.
    #[must_use]
    pub fn with_dedup_key(mut self, key: impl Into<String>) -> Self {
        self.headers.dedup_key = Some(key.into());
        self
    }

    /// Sets a property. A selector needs double quotes around a name that is no Java identifier.
    ///
    /// The string `JMSXGroupID` is AQ's group key. `JMS_OracleDelay` is a delivery delay in
    /// seconds, and `JMS_OracleExcpQ` names the exception queue. Other brokers' names for a delay,
    /// such as `AMQ_SCHEDULED_DELAY`, are honoured too, and a schedule that repeats is refused.
    pub fn set_property(
        &mut self,
        name: impl Into<String>,
        value: impl IntoProperty,
    ) -> Result<()> {
        let (name, value) = (name.into(), value.into_value());
        properties::check(&name, &value)?;
        self.headers.properties.insert(name, value);
        Ok(())
    }

    /// Removes all the properties.
    pub fn clear_properties(&mut self) {
        self.headers.properties.clear();
        self.headers.refusal = None;
    }

    /// `JMSCorrelationID`.
    pub fn correlation_id(&self) -> Option<&str> {
        self.headers.correlation_id.as_deref()
    }

    /// `JMSCorrelationID`, if it is binary.
    pub fn correlation_id_bytes(&self) -> Option<Vec<u8>> {
        correlation_bytes(self.correlation_id()?)
    }

    /// `JMSType`.
    pub fn message_type(&self) -> Option<&str> {
        self.headers.message_type.as_deref()
    }

    /// `JMSReplyTo`.
    pub fn reply_to(&self) -> Option<&Destination> {
        self.headers.reply_to.as_ref()
    }

    /// A property, converted as [`FromValue`] describes; `None` if it is unset or null.
    pub fn property<T: FromValue>(&self, name: &str) -> Result<Option<T>> {
        read_value(self.headers.properties.get(name))
    }

    /// All the properties, with the types they were given.
    pub fn properties(&self) -> &BTreeMap<String, Value> {
        &self.headers.properties
    }

    /// Sets a property that the provider gives, and that so needs no check.
    pub(crate) fn provide_property(&mut self, name: &str, value: Value) {
        self.headers.properties.insert(name.to_owned(), value);
    }

    /// Takes on the headers and properties that a context's producer sets.
    pub(crate) fn overlay(&mut self, other: &Message<()>) {
        let (own, other) = (&mut self.headers, other.headers.clone());
        own.correlation_id = other.correlation_id.or(own.correlation_id.take());
        own.message_type = other.message_type.or(own.message_type.take());
        own.reply_to = other.reply_to.or(own.reply_to.take());
        own.refusal = other.refusal.or(own.refusal.take());
        own.properties.extend(other.properties);
    }
}

fn wrong_format(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::MessageFormat, text)
}

fn past_the_end() -> Error {
    Error::new(ErrorKind::MessageEof, "the read goes past the end of the body")
}
