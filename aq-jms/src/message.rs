//! Messages as an application builds them, and how their parts map to a native message.

use std::collections::BTreeMap;

use aq_core::{Body, BodyKind, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Destination, Error, ErrorKind, FromProperty, IntoProperty, Result};

/// The annotations that carry what a native message has no header for. Selectors read them too.
pub(crate) mod annotation {
    pub(crate) const PREFIX: &str = "jms.";
    pub(crate) const MESSAGE_ID: &str = "jms.message_id";
    pub(crate) const TIMESTAMP: &str = "jms.timestamp";
    pub(crate) const DELIVERY_MODE: &str = "jms.delivery_mode";
    pub(crate) const NON_PERSISTENT: &str = "NON_PERSISTENT";
    pub(crate) const REPLY_TO_TOPIC: &str = "jms.reply_to_topic";
}

const GROUP_ID: &str = "JMSXGroupID";
const DELIVERY_COUNT: &str = "JMSXDeliveryCount";

/// Whether a message must survive a crash. AQ stores both kinds persistently, and keeps the label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryMode {
    /// It must.
    #[default]
    Persistent,
    /// It need not.
    NonPersistent,
}

/// A body with the headers and properties that an application sets.
///
/// Build one as a [`TextMessage`] or an [`ObjectMessage`]. With the default `B` it holds a body of
/// any kind, exactly as it is stored.
///
/// ```
/// # use aq_jms::TextMessage;
/// let message = TextMessage::new("gate 12").with_correlation_id("NM150").with_property("gate", 12);
/// assert_eq!(message.property::<i64>("gate")?, Some(12));
/// # Ok::<(), aq_jms::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Message<B = Body> {
    body: B,
    headers: Headers,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Headers {
    correlation_id: Option<String>,
    message_type: Option<String>,
    reply_to: Option<Destination>,
    properties: BTreeMap<String, Value>,
    /// Those of other layers, kept so that they survive forwarding.
    annotations: BTreeMap<String, Value>,
}

/// A message whose body is text.
pub type TextMessage = Message<String>;

/// A message whose body is any serde type. It travels as JSON with the name of its type.
pub type ObjectMessage<T> = Message<Object<T>>;

/// The body of an [`ObjectMessage`].
#[derive(Clone, Debug, PartialEq)]
pub struct Object<T> {
    value: T,
    /// A native JSON message has none.
    type_name: Option<String>,
}

impl TextMessage {
    /// A message with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { body: text.into(), headers: Headers::default() }
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.body
    }
}

impl<T> ObjectMessage<T> {
    /// A message with this value, under the name that the compiler gives its type.
    pub fn new(value: T) -> Self {
        let type_name = Some(std::any::type_name::<T>().trim_start_matches('&').to_owned());
        Self { body: Object { value, type_name }, headers: Headers::default() }
    }

    /// Names the type. Do so if receivers go by the name: the compiler's may change.
    #[must_use]
    pub fn with_type_name(mut self, name: impl Into<String>) -> Self {
        self.body.type_name = Some(name.into());
        self
    }

    /// The name of the type; `None` if this was a native JSON message.
    pub fn type_name(&self) -> Option<&str> {
        self.body.type_name.as_deref()
    }

    /// The value.
    pub fn object(&self) -> &T {
        &self.body.value
    }

    /// The value alone.
    pub fn into_object(self) -> T {
        self.body.value
    }
}

impl<B> Message<B> {
    /// Sets `JMSCorrelationID`, which is AQ's correlation.
    #[must_use]
    pub fn with_correlation_id(mut self, id: impl Into<String>) -> Self {
        self.headers.correlation_id = Some(id.into());
        self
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

    /// Sets a property. The string `JMSXGroupID` is AQ's group key.
    #[must_use]
    pub fn with_property(mut self, name: impl Into<String>, value: impl IntoProperty) -> Self {
        self.headers.properties.insert(name.into(), value.into());
        self
    }

    /// `JMSCorrelationID`.
    pub fn correlation_id(&self) -> Option<&str> {
        self.headers.correlation_id.as_deref()
    }

    /// `JMSType`.
    pub fn message_type(&self) -> Option<&str> {
        self.headers.message_type.as_deref()
    }

    /// `JMSReplyTo`.
    pub fn reply_to(&self) -> Option<&Destination> {
        self.headers.reply_to.as_ref()
    }

    /// A property, converted as [`FromProperty`] describes; `None` if it is unset or null.
    pub fn property<T: FromProperty>(&self, name: &str) -> Result<Option<T>> {
        let value = self.headers.properties.get(name).filter(|value| **value != Value::Null);
        value.map(T::from_property).transpose()
    }

    /// All the properties, with the types they were given.
    pub fn properties(&self) -> &BTreeMap<String, Value> {
        &self.headers.properties
    }
}

impl Message {
    /// The body as it is stored, whatever its kind.
    pub fn body(&self) -> &Body {
        &self.body
    }

    /// The body of a text message. Native XML reads as text too.
    pub fn text(&self) -> Result<&str> {
        self.expect_kind([BodyKind::Text, BodyKind::Xml], "a TextMessage")?;
        Ok(self.body.as_text()?)
    }

    /// The body of an object message. Native JSON reads as an object too.
    pub fn object<T: DeserializeOwned>(&self) -> Result<T> {
        self.expect_kind([BodyKind::Object, BodyKind::Json], "an ObjectMessage")?;
        Ok(self.body.decode()?)
    }

    /// A copy as a [`TextMessage`], if [`text`](Self::text) can read it.
    pub fn to_text_message(&self) -> Result<TextMessage> {
        Ok(Message { body: self.text()?.to_owned(), headers: self.headers.clone() })
    }

    /// A copy as an [`ObjectMessage`], if [`object`](Self::object) can read it.
    pub fn to_object_message<T: DeserializeOwned>(&self) -> Result<ObjectMessage<T>> {
        let type_name = self.body.type_name().map(str::to_owned);
        let body = Object { value: self.object()?, type_name };
        Ok(Message { body, headers: self.headers.clone() })
    }

    fn expect_kind(&self, kinds: [BodyKind; 2], target: &str) -> Result<()> {
        let kind = self.body.kind();
        if kinds.contains(&kind) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::MessageFormat, format!("a body of kind {kind} is not {target}")))
    }

    pub(crate) fn from_native(native: &aq_core::Message, delivery_count: u32) -> Self {
        let mut properties = native.properties().clone();
        properties.extend(native.group_key().map(|key| (GROUP_ID.to_owned(), key.into())));
        let count = i32::try_from(delivery_count).unwrap_or(i32::MAX);
        properties.insert(DELIVERY_COUNT.to_owned(), count.into());

        let mut annotations = native.annotations().clone();
        let replies_to_topic = annotations.contains_key(annotation::REPLY_TO_TOPIC);
        annotations.retain(|name, _| !name.starts_with(annotation::PREFIX));
        let headers = Headers {
            correlation_id: native.correlation().map(str::to_owned),
            message_type: native.message_type().map(str::to_owned),
            reply_to: native.reply_to().map(|name| Destination::named(name, replies_to_topic)),
            properties,
            annotations,
        };
        Self { body: native.body().clone(), headers }
    }

    pub(crate) fn into_native(self) -> aq_core::Message {
        let Headers { correlation_id, message_type, reply_to, mut properties, annotations } =
            self.headers;
        let mut native = aq_core::Message::new(self.body);
        if let Some(id) = correlation_id {
            native = native.with_correlation(id);
        }
        if let Some(message_type) = message_type {
            native = native.with_message_type(message_type);
        }
        if let Some(destination) = reply_to {
            native = native.with_reply_to(destination.name());
            if destination.is_topic() {
                native = native.with_annotation(annotation::REPLY_TO_TOPIC, true);
            }
        }
        if let Some(Value::String(key)) = properties.get(GROUP_ID) {
            native = native.with_group_key(key);
            properties.remove(GROUP_ID);
        }
        properties.remove(DELIVERY_COUNT);
        *native.properties_mut() = properties;
        annotations.into_iter().fold(native, |native, (k, v)| native.with_annotation(k, v))
    }
}

/// A message with a body of any kind.
impl From<Body> for Message {
    fn from(body: Body) -> Self {
        Self { body, headers: Headers::default() }
    }
}

/// What a producer can send: a message of any kind, a received one, or a bare string.
pub trait IntoMessage {
    /// Encodes the body.
    fn into_message(self) -> Result<Message>;
}

impl IntoMessage for Message {
    fn into_message(self) -> Result<Message> {
        Ok(self)
    }
}

impl IntoMessage for TextMessage {
    fn into_message(self) -> Result<Message> {
        Ok(Message { body: Body::text(self.body), headers: self.headers })
    }
}

impl<T: Serialize> IntoMessage for ObjectMessage<T> {
    fn into_message(self) -> Result<Message> {
        let body = match self.body.type_name {
            Some(name) => Body::object(name, &self.body.value)?,
            None => Body::json(&self.body.value)?,
        };
        Ok(Message { body, headers: self.headers })
    }
}

impl IntoMessage for String {
    fn into_message(self) -> Result<Message> {
        Ok(Body::text(self).into())
    }
}

impl IntoMessage for &str {
    fn into_message(self) -> Result<Message> {
        self.to_owned().into_message()
    }
}
