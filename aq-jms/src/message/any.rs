//! A body of any kind, and the ways into and out of it.

use aq_core::ext::embedded_json;
use aq_core::{Body, BodyKind};
use serde::de::DeserializeOwned;
use serde::de::value::{Error as TextError, StrDeserializer};

use super::{Message, TextMessage, wrong_format};
use crate::error::{Error, Result};

/// Which of the JMS message types a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageKind {
    /// It has no body.
    Empty,
    /// A [`TextMessage`].
    Text,
    /// A [`BytesMessage`](crate::BytesMessage).
    Bytes,
    /// A [`MapMessage`](crate::MapMessage).
    Map,
    /// A [`StreamMessage`](crate::StreamMessage).
    Stream,
    /// An [`ObjectMessage`](crate::ObjectMessage).
    Object,
    /// A [`JavaObjectMessage`](crate::JavaObjectMessage).
    JavaObject,
    /// An [`AdtMessage`](crate::AdtMessage): native JSON or XML. Both read as text too, and
    /// JSON as an object.
    Adt,
}

/// A body of any kind, as it is stored. It is decoded only when it is read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AnyBody {
    pub(super) native: Body,
    pub(super) is_java_object: bool,
}

impl AnyBody {
    /// The body as the native API shows it.
    pub fn native(&self) -> &Body {
        &self.native
    }
}

impl From<Body> for AnyBody {
    fn from(native: Body) -> Self {
        Self { native, is_java_object: false }
    }
}

impl Message {
    /// A message with no body.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Its type, which is the one that it was sent as even on a JSON or XML queue.
    pub fn kind(&self) -> MessageKind {
        match self.body.native.as_sent().kind() {
            BodyKind::Empty => MessageKind::Empty,
            BodyKind::Text => MessageKind::Text,
            BodyKind::Map => MessageKind::Map,
            BodyKind::Stream => MessageKind::Stream,
            BodyKind::Object => MessageKind::Object,
            BodyKind::Json | BodyKind::Xml => MessageKind::Adt,
            _ if self.body.is_java_object => MessageKind::JavaObject,
            _ => MessageKind::Bytes,
        }
    }

    /// The body of a text message. Native JSON and XML read as text too.
    pub fn text(&self) -> Result<&str> {
        let kinds = [BodyKind::Text, BodyKind::Json, BodyKind::Xml];
        Ok(self.stored_as(&kinds, "a TextMessage")?.as_text()?)
    }

    /// The body of a bytes message.
    pub fn bytes(&self) -> Result<&[u8]> {
        Ok(self.stored_as(&[BodyKind::Bytes], "a BytesMessage")?.as_bytes())
    }

    /// The body of an object message. Native JSON reads as an object too.
    pub fn object<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(self.stored_as(&[BodyKind::Object, BodyKind::Json], "an ObjectMessage")?.decode()?)
    }

    /// A copy as one of the message types, or just the body, as [`FromMessage`] describes.
    ///
    /// ```
    /// # use aq_jms::*;
    /// let message = MapMessage::new().with("gate", 12).into_message()?;
    /// assert_eq!(message.to::<MapMessage>()?.get("gate")?, Some(12));
    /// assert!(message.to::<String>().is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn to<T: FromMessage>(&self) -> Result<T> {
        T::from_message(self)
    }

    /// Java's `getBody`: as [`to`](Self::to), but `None` if there is no body.
    pub fn body_as<T: FromMessage>(&self) -> Result<Option<T>> {
        (self.kind() != MessageKind::Empty).then(|| self.to()).transpose()
    }

    /// Whether [`body_as`](Self::body_as) would succeed.
    pub fn is_body_assignable_to<T: FromMessage>(&self) -> bool {
        self.body_as::<T>().is_ok()
    }

    /// The body as it was sent or else as it is stored, whichever is of one of these kinds.
    pub(super) fn stored_as(&self, kinds: &[BodyKind], target: &str) -> Result<&Body> {
        let forms = [self.body.native.as_sent(), &self.body.native].into_iter();
        let mut fitting = forms.filter(|body| kinds.contains(&body.kind()));
        fitting.next().filter(|_| !self.body.is_java_object).ok_or_else(|| self.is_not(target))
    }

    pub(super) fn is_not(&self, target: &str) -> Error {
        wrong_format(format!("a message of kind {:?} cannot be read as {target}", self.kind()))
    }

    pub(super) fn around<B>(&self, body: B) -> Message<B> {
        Message { body, headers: self.headers.clone() }
    }
}

/// What can be the body of a message.
pub trait IntoBody {
    /// Encodes it.
    fn into_any_body(self) -> Result<AnyBody>;
}

macro_rules! into_body {
    ($($type:ty => |$value:pat_param| $body:expr;)*) => {$(
        impl IntoBody for $type {
            fn into_any_body(self) -> Result<AnyBody> {
                let $value = self;
                Ok($body.into())
            }
        }
    )*};
}

into_body! {
    () => |()| Body::empty();
    String => |text| Body::text(text);
    &str => |text| Body::text(text);
    Vec<u8> => |bytes| Body::bytes(bytes);
    &[u8] => |bytes| Body::bytes(bytes.to_vec());
    Body => |native| native;
}

impl IntoBody for AnyBody {
    fn into_any_body(self) -> Result<AnyBody> {
        Ok(self)
    }
}

/// What a producer can send: a message of any type, a received one, or a bare [body](IntoBody).
pub trait IntoMessage {
    /// Encodes the body.
    fn into_message(self) -> Result<Message>;
}

impl<B: IntoBody> IntoMessage for B {
    fn into_message(self) -> Result<Message> {
        self.into_any_body().map(Message::of)
    }
}

impl<B: IntoBody> IntoMessage for Message<B> {
    fn into_message(self) -> Result<Message> {
        Ok(Message { body: self.body.into_any_body()?, headers: self.headers })
    }
}

impl<B: IntoBody + Clone> IntoMessage for &Message<B> {
    fn into_message(self) -> Result<Message> {
        self.clone().into_message()
    }
}

/// What a message can be read as: one of the message types, or a serde type for its body.
///
/// Text reads as a `String`, bytes as a `Vec<u8>`, a map as a struct or a map, and an object as its
/// type. Text and bytes that hold a JSON object or array read as a serde type too. Anything else is a [`MessageFormat`](crate::ErrorKind::MessageFormat) error.
pub trait FromMessage: Sized {
    /// Decodes the body.
    fn from_message(message: &Message) -> Result<Self>;
}

impl FromMessage for TextMessage {
    fn from_message(message: &Message) -> Result<Self> {
        Ok(message.around(message.text()?.to_owned()))
    }
}

impl<T: DeserializeOwned> FromMessage for T {
    fn from_message(message: &Message) -> Result<Self> {
        use BodyKind::{Bytes, Json, Map, Object, Text, Xml};
        let target = std::any::type_name::<T>();
        let body = message.stored_as(&[Text, Xml, Bytes, Map, Object, Json], target)?;
        if matches!(body.kind(), Text | Xml) && embedded_json(body).is_none() {
            // The native API would also read the text `12` as a number, which JMS forbids.
            let text = StrDeserializer::<TextError>::new(body.as_text()?);
            return T::deserialize(text).map_err(|_| message.is_not(target));
        }
        Ok(body.decode()?)
    }
}
