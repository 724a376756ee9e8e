//! Bodies that hold one structured value.

use aq_core::{Body, BodyKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{AnyBody, FromMessage, IntoBody, Message, MessageKind};
use crate::error::Result;

/// A message whose body is any serde type. It travels as JSON with the name of its type.
pub type ObjectMessage<T> = Message<Object<T>>;

/// The body of an [`ObjectMessage`].
#[derive(Clone, Debug, PartialEq)]
pub struct Object<T> {
    value: T,
    /// A native JSON message has none.
    type_name: Option<String>,
}

impl<T> ObjectMessage<T> {
    /// A message with this value, under the name that the compiler gives its type.
    pub fn new(value: T) -> Self {
        let type_name = Some(std::any::type_name::<T>().trim_start_matches('&').to_owned());
        Self::of(Object { value, type_name })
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

    /// The value, to change it.
    pub fn object_mut(&mut self) -> &mut T {
        &mut self.body.value
    }

    /// The value alone.
    pub fn into_object(self) -> T {
        self.body.value
    }
}

impl Message {
    /// The name of the type in an object message, by which to choose how to read it.
    pub fn type_name(&self) -> Option<&str> {
        self.body.native.as_sent().type_name()
    }
}

impl<T: Serialize> IntoBody for Object<T> {
    fn into_any_body(self) -> Result<AnyBody> {
        let body = match self.type_name {
            Some(name) => Body::object(name, &self.value)?,
            None => Body::json(&self.value)?,
        };
        Ok(body.into())
    }
}

impl<T: DeserializeOwned> FromMessage for ObjectMessage<T> {
    fn from_message(message: &Message) -> Result<Self> {
        let type_name = message.type_name().map(str::to_owned);
        Ok(message.around(Object { value: message.object()?, type_name }))
    }
}

/// An object message from Java, whose serialised body is carried as it is and never deserialised.
pub type JavaObjectMessage = Message<JavaObject>;

/// The body of a [`JavaObjectMessage`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JavaObject(Body);

impl JavaObjectMessage {
    /// A message with the output of Java's `ObjectOutputStream`.
    pub fn new(serialized: impl Into<Vec<u8>>) -> Self {
        Self::of(JavaObject(Body::bytes(serialized.into())))
    }

    /// The bytes.
    pub fn serialized(&self) -> &[u8] {
        self.body.0.as_bytes()
    }
}

impl IntoBody for JavaObject {
    fn into_any_body(self) -> Result<AnyBody> {
        Ok(AnyBody { native: self.0, is_java_object: true })
    }
}

impl FromMessage for JavaObjectMessage {
    fn from_message(message: &Message) -> Result<Self> {
        match message.kind() {
            MessageKind::JavaObject => Ok(message.around(JavaObject(message.body.native.clone()))),
            _ => Err(message.is_not("a JavaObjectMessage")),
        }
    }
}

/// Oracle's message for typed queues: the body is the queue's own JSON or XML payload.
pub type AdtMessage = Message<Adt>;

/// The body of an [`AdtMessage`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adt(Body);

impl AdtMessage {
    /// A message that holds `value` as JSON.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(Self::of(Adt(Body::json(value)?)))
    }

    /// A message that holds an XML document.
    pub fn xml(document: impl Into<String>) -> Result<Self> {
        Ok(Self::of(Adt(Body::xml(document)?)))
    }

    /// A JSON payload as a serde type.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(self.body.0.decode()?)
    }

    /// The JSON or XML as it was written.
    pub fn text(&self) -> Result<&str> {
        Ok(self.body.0.as_text()?)
    }
}

impl IntoBody for Adt {
    fn into_any_body(self) -> Result<AnyBody> {
        Ok(self.0.into())
    }
}

impl FromMessage for AdtMessage {
    fn from_message(message: &Message) -> Result<Self> {
        let body = message.stored_as(&[BodyKind::Json, BodyKind::Xml], "an AdtMessage")?;
        Ok(message.around(Adt(body.clone())))
    }
}
