use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, IgnoredAny};
use strum::{IntoStaticStr, VariantArray};

use super::content::{declared_as_utf8, embedded_json, from_its_start, without_mark};
use super::original::Original;
use super::value::{Typed, Value};
use crate::{Error, Limits, Result, named_enum};

/// The kind of a message body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum BodyKind {
    /// No body.
    #[default]
    Empty,
    /// Binary data.
    Bytes,
    /// UTF-8 text.
    Text,
    /// A JSON document.
    Json,
    /// An XML document.
    Xml,
    /// Typed values by name.
    Map,
    /// A sequence of typed values.
    Stream,
    /// A serialised object: JSON with the name of its type.
    Object,
}

named_enum!(BodyKind, "body kind");

/// The payload of a message. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct Body {
    kind: BodyKind,
    data: Bytes,
    type_name: Option<String>,
    pub(super) original: Option<Arc<Original>>,
}

/// Bodies are equal by their content, however they were sent.
impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.data, &self.type_name) == (other.kind, &other.data, &other.type_name)
    }
}

impl Eq for Body {}

impl Body {
    /// No body.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Binary data.
    pub fn bytes(data: impl Into<Bytes>) -> Self {
        Self::from_parts(BodyKind::Bytes, data.into(), None)
    }

    /// Text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::from_parts(BodyKind::Text, text.into().into(), None)
    }

    /// A value, serialised as JSON.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(Self::from_parts(BodyKind::Json, to_json(value)?, None))
    }

    /// JSON that is already text. It is checked, and kept as written but for a byte order mark.
    pub fn json_text(text: impl Into<String>) -> Result<Self> {
        let mut text = text.into();
        text.drain(..text.len() - without_mark(&text).len());
        serde_json::from_str::<IgnoredAny>(&text)
            .map_err(|error| Error::payload(format!("the body is not valid JSON: {error}")))?;
        Ok(Self::from_parts(BodyKind::Json, text.into(), None))
    }

    /// An XML document. With the feature `xml`, which is on by default, it must be well-formed and
    /// within the default [`Limits`].
    ///
    /// It is kept as written, except that its declaration comes first and names no encoding but UTF-8.
    pub fn xml(text: impl Into<String>) -> Result<Self> {
        Self::xml_within(text, &Limits::default())
    }

    /// As [`xml`](Self::xml), with other limits on nesting and entities.
    #[cfg_attr(not(feature = "xml"), allow(unused_variables, reason = "nothing is parsed"))]
    pub fn xml_within(text: impl Into<String>, limits: &Limits) -> Result<Self> {
        let text = text.into();
        #[cfg(feature = "xml")]
        if let Err(error) = aq_xml::Parser::new().limits(limits.for_xml()).parse_str(&text) {
            return Err(match error.kind() {
                aq_xml::ErrorKind::Limit => {
                    Error::new(crate::ErrorKind::LimitExceeded, format!("in the body, {error}"))
                }
                _ => Error::payload(format!("the body is not well-formed XML: {error}")),
            });
        }
        Ok(Self::from_parts(BodyKind::Xml, declared_as_utf8(from_its_start(text)).into(), None))
    }

    /// Typed values by name.
    pub fn map<K: Into<String>, V: Into<Value>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        let entries: BTreeMap<String, Value> =
            entries.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let typed: BTreeMap<_, _> =
            entries.iter().map(|(name, value)| (name, Typed(value))).collect();
        Self::from_parts(BodyKind::Map, to_json(&typed).unwrap_or_default(), None)
    }

    /// A sequence of typed values.
    pub fn stream<V: Into<Value>>(items: impl IntoIterator<Item = V>) -> Self {
        let items: Vec<Value> = items.into_iter().map(Into::into).collect();
        let typed: Vec<_> = items.iter().map(Typed).collect();
        Self::from_parts(BodyKind::Stream, to_json(&typed).unwrap_or_default(), None)
    }

    /// A value, serialised as JSON, with a name by which a receiver can tell its type.
    pub fn object<T: Serialize + ?Sized>(type_name: impl Into<String>, value: &T) -> Result<Self> {
        Ok(Self::from_parts(BodyKind::Object, to_json(value)?, Some(type_name.into())))
    }

    pub(crate) fn from_parts(kind: BodyKind, data: Bytes, type_name: Option<String>) -> Self {
        Self { kind, data, type_name, original: None }
    }

    /// The kind of this body.
    pub fn kind(&self) -> BodyKind {
        self.kind
    }

    /// The name of the type in an object body.
    pub fn type_name(&self) -> Option<&str> {
        self.type_name.as_deref()
    }

    /// The body as it is stored.
    pub fn as_bytes(&self) -> &Bytes {
        &self.data
    }

    /// The text of a text, JSON, XML or object body.
    pub fn as_text(&self) -> Result<&str> {
        use BodyKind::{Json, Object, Text, Xml};
        self.expect_kind(&[Text, Json, Xml, Object], "text")?;
        std::str::from_utf8(&self.data)
            .map_err(|error| Error::payload(format!("the body is not UTF-8: {error}")))
    }

    /// The entries of a map body.
    pub fn to_map(&self) -> Result<BTreeMap<String, Value>> {
        self.expect_kind(&[BodyKind::Map], "a map")?;
        let entries: BTreeMap<String, Typed> = from_json(&self.data, "a map")?;
        Ok(entries.into_iter().map(|(name, Typed(value))| (name, value)).collect())
    }

    /// The items of a stream body.
    pub fn to_stream(&self) -> Result<Vec<Value>> {
        self.expect_kind(&[BodyKind::Stream], "a stream")?;
        let items: Vec<Typed> = from_json(&self.data, "a stream")?;
        Ok(items.into_iter().map(|Typed(value)| value).collect())
    }

    /// Reads the body as a serde type.
    ///
    /// JSON, object, map and stream bodies are read as JSON, and an empty one as `null`. So are
    /// text and bytes that hold a JSON object or array, unless `T` is a string or bytes. Other text
    /// is read as a string if `T` takes one, and otherwise as JSON.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let target = std::any::type_name::<T>();
        match self.kind {
            BodyKind::Empty => from_json(b"null", target),
            BodyKind::Json | BodyKind::Object => from_json(&self.data, target),
            BodyKind::Map => from_json(&to_json(&self.to_map()?)?, target),
            BodyKind::Stream => from_json(&to_json(&self.to_stream()?)?, target),
            BodyKind::Text | BodyKind::Xml => {
                let text = self.as_text()?;
                let as_string = || T::deserialize(StrDeserializer::<serde_json::Error>::new(text));
                let as_json = || from_json(without_mark(text).as_bytes(), target);
                match embedded_json(self) {
                    Some(_) => as_json().or_else(|error| as_string().map_err(|_| error)),
                    None => as_string().or_else(|_| as_json()),
                }
            }
            BodyKind::Bytes => self.decode_bytes(target),
        }
    }

    fn decode_bytes<T: DeserializeOwned>(&self, target: &str) -> Result<T> {
        let as_bytes = || {
            let bytes = serde::de::value::SeqDeserializer::new(self.data.iter().copied());
            T::deserialize(bytes).map_err(|_: serde_json::Error| {
                Error::payload(format!("a bytes body cannot be read as {target}"))
            })
        };
        let Some(json) = embedded_json(self) else { return as_bytes() };
        let as_json = || from_json(json.as_bytes(), target);
        // A `Vec<u8>` must get the three bytes of `[1]`. A type that takes 256 is not one for bytes.
        match serde_json::from_str::<T>("[256]") {
            Ok(_) => as_json().or_else(|error| as_bytes().map_err(|_| error)),
            Err(_) => as_bytes().or_else(|_| as_json()),
        }
    }

    fn expect_kind(&self, kinds: &[BodyKind], target: &str) -> Result<()> {
        if kinds.contains(&self.kind) {
            return Ok(());
        }
        Err(Error::payload(format!("a body of kind {} cannot be read as {target}", self.kind)))
    }
}

fn to_json<T: Serialize + ?Sized>(value: &T) -> Result<Bytes> {
    serde_json::to_vec(value)
        .map(Bytes::from)
        .map_err(|error| Error::payload(format!("the value cannot be written as JSON: {error}")))
}

fn from_json<T: DeserializeOwned>(json: &[u8], target: &str) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| Error::payload(format!("the body cannot be read as {target}: {error}")))
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 200;
        let head = self.data.slice(..self.data.len().min(SHOWN));
        let rest = if self.data.len() > SHOWN { "…" } else { "" };
        write!(f, "{:?}({head:?}{rest})", self.kind)
    }
}

/// What a queue can send as a body: a [`Body`], or any serde type, as JSON.
pub trait IntoBody {
    /// Encodes the value.
    fn into_body(self) -> Result<Body>;
}

impl IntoBody for Body {
    fn into_body(self) -> Result<Body> {
        Ok(self)
    }
}

impl<T: Serialize> IntoBody for T {
    fn into_body(self) -> Result<Body> {
        Body::json(&self)
    }
}

/// What a body can be received as: a [`Body`], or any serde type, by [`Body::decode`].
pub trait FromBody: Sized + Send + 'static {
    /// Decodes the value.
    fn from_body(body: Body) -> Result<Self>;
}

impl FromBody for Body {
    fn from_body(body: Body) -> Result<Self> {
        Ok(body)
    }
}

impl<T: DeserializeOwned + Send + 'static> FromBody for T {
    fn from_body(body: Body) -> Result<Self> {
        body.decode()
    }
}
