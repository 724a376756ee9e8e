//! Conversions between the kinds of body.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Instant;

use aq_core::ext::{declared_as_utf8, without_mark};
use aq_core::{Body, BodyKind, ContentType, Error, Limits, Message, Result, Value};
use base64::Engine as _;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::failure;
use crate::json::Json;
use crate::stage::Local;

/// A step that changes the kind of the body, as between JSON and the JMS map, stream, object, text
/// and bytes messages.
///
/// ```
/// use aq_core::BodyKind;
/// use aq_transform::{Convert, ValueType};
///
/// let for_jms = Convert::to(BodyKind::Map).entry("quantity", ValueType::Int);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Convert(pub(crate) Spec);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    to: BodyKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    type_name: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    entries: BTreeMap<String, ValueType>,
    /// Those of the client that has compiled it.
    #[serde(skip)]
    limits: Limits,
}

/// The type of an entry of a map or stream body. The variants are those of [`Value`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub enum ValueType {
    Bool,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    Char,
    String,
    /// From Base64.
    Bytes,
}

impl Convert {
    /// To any kind but an object, for which there is [`to_object`](Self::to_object).
    pub fn to(kind: BodyKind) -> Self {
        Self(Spec {
            to: kind,
            type_name: None,
            entries: BTreeMap::new(),
            limits: Limits::default(),
        })
    }

    /// To an object body with this name for its type.
    pub fn to_object(type_name: impl Into<String>) -> Self {
        Self(Spec { type_name: Some(type_name.into()), ..Self::to(BodyKind::Object).0 })
    }

    /// Gives the entry of a map with this name, or the item of a stream with this index, a type.
    /// Without one a number is a long or a double, or text if neither holds it exactly.
    pub fn entry(mut self, name: impl ToString, value_type: ValueType) -> Self {
        self.0.entries.insert(name.to_string(), value_type);
        self
    }
}

impl ValueType {
    fn read(self, text: &str) -> Option<Value> {
        // A whole number may be written with a fraction of zeros.
        let whole = text.split_once('.').filter(|(_, rest)| rest.bytes().all(|byte| byte == b'0'));
        let whole = whole.map_or(text, |(whole, _)| whole);
        let value = match self {
            Self::Bool => Value::Bool(text.parse().ok()?),
            Self::Byte => Value::Byte(whole.parse().ok()?),
            Self::Short => Value::Short(whole.parse().ok()?),
            Self::Int => Value::Int(whole.parse().ok()?),
            Self::Long => Value::Long(whole.parse().ok()?),
            Self::Float => Value::Float(text.parse().ok()?),
            Self::Double => Value::Double(text.parse().ok()?),
            Self::Char => Value::Char(text.parse().ok()?),
            Self::String => text.into(),
            Self::Bytes => base64::engine::general_purpose::STANDARD.decode(text).ok()?.into(),
        };
        let overflows = value.as_f64().is_some_and(f64::is_infinite) && !text.ends_with("inf");
        (!overflows).then_some(value)
    }
}

impl Spec {
    pub(crate) fn compile(mut self, limits: &Limits) -> Result<Self> {
        self.limits = limits.clone();
        let is_index = |name: &String| name.parse::<usize>().is_ok_and(|n| n.to_string() == *name);
        Err(Error::invalid(match self.to {
            BodyKind::Object if self.type_name.is_none() => "an object needs the name of its type",
            kind if kind != BodyKind::Object && self.type_name.is_some() => {
                "only an object has a name for its type"
            }
            BodyKind::Stream if !self.entries.keys().all(is_index) => {
                "the entries of a stream are named by their index, from 0"
            }
            BodyKind::Map | BodyKind::Stream => return Ok(self),
            _ if !self.entries.is_empty() => "only a map or a stream has entries with types",
            _ => return Ok(self),
        }))
    }

    fn convert(&self, body: &Body) -> Result<Body> {
        let is_changed = self.type_name.is_some() || !self.entries.is_empty();
        Ok(match self.to {
            kind if kind == body.kind() && !is_changed => body.clone(),
            BodyKind::Empty => Body::empty(),
            BodyKind::Bytes if body.kind() == BodyKind::Xml => {
                Body::bytes(declared_as_utf8(text_of(body)?.into_owned()))
            }
            BodyKind::Bytes => Body::bytes(text_of(body)?.into_owned()),
            BodyKind::Text => Body::text(text_of(body)?),
            BodyKind::Xml if body.kind() == BodyKind::Bytes => {
                Body::read(body.as_bytes().clone(), BodyKind::Xml.into(), &self.limits)?
            }
            BodyKind::Xml => Body::xml_within(text_of(body)?, &self.limits)?,
            BodyKind::Json => Body::json_text(json_of(body)?)?,
            BodyKind::Object => {
                let json = RawValue::from_string(json_of(body)?)
                    .map_err(|error| failure(format!("the body is not valid JSON: {error}")))?;
                Body::object(self.type_name.as_deref().unwrap_or_default(), &json)?
            }
            _ => self.to_typed(body)?,
        })
    }

    fn to_typed(&self, body: &Body) -> Result<Body> {
        let retyped = |name: &str, value: Value| match self.entries.contains_key(name) {
            true => self.entry(name, &serde_json::to_string(&value).unwrap_or_default()),
            false => Ok(value),
        };
        match body.kind() {
            BodyKind::Map if self.to == BodyKind::Map => return map_of(body.to_map()?, retyped),
            kind if kind == self.to => return stream_of(body.to_stream()?, retyped),
            _ => {}
        }
        let (json, read) = (json_of(body)?, |name: &str, json: &str| self.entry(name, json));
        match (Json::parse(&json)?, self.to) {
            (Json::Object(fields), BodyKind::Map) => map_of(fields, read),
            (Json::Array(items), BodyKind::Stream) => stream_of(items, read),
            (_, BodyKind::Map) => Err(failure("only a JSON object becomes a map")),
            _ => Err(failure("only a JSON array becomes a stream")),
        }
    }

    fn entry(&self, name: &str, json: &str) -> Result<Value> {
        let read = |json: Json<'_>| {
            let Some(wanted) = self.entries.get(name) else { return json.into_value() };
            let Some(text) = json.into_text()? else { return Ok(Value::Null) };
            let misfit = || failure(format!("{text:.40} does not fit the type {wanted:?}"));
            wanted.read(&text).ok_or_else(misfit)
        };
        let blame = |error: Error| error.context(format_args!("entry `{name:.200}`"));
        Json::parse(json).and_then(read).map_err(blame)
    }
}

fn map_of<T>(
    entries: impl IntoIterator<Item = (String, T)>,
    convert: impl Fn(&str, T) -> Result<Value>,
) -> Result<Body> {
    let entries = entries.into_iter().map(|(name, it)| convert(&name, it).map(|it| (name, it)));
    entries.collect::<Result<Vec<_>>>().map(Body::map)
}

fn stream_of<T>(items: Vec<T>, convert: impl Fn(&str, T) -> Result<Value>) -> Result<Body> {
    let items = items.into_iter().enumerate().map(|(index, it)| convert(&index.to_string(), it));
    items.collect::<Result<Vec<_>>>().map(Body::stream)
}

fn text_of(body: &Body) -> Result<Cow<'_, str>> {
    let written = |error: serde_json::Error| failure(error.to_string());
    Ok(match body.kind() {
        BodyKind::Empty => "".into(),
        BodyKind::Bytes => ContentType::default().decode(body.as_bytes())?,
        BodyKind::Map => serde_json::to_string(&body.to_map()?).map_err(written)?.into(),
        BodyKind::Stream => serde_json::to_string(&body.to_stream()?).map_err(written)?.into(),
        _ => body.as_text()?.into(),
    })
}

fn json_of(body: &Body) -> Result<String> {
    match body.kind() {
        BodyKind::Empty => Ok("null".to_owned()),
        _ => Ok(without_mark(&text_of(body)?).to_owned()),
    }
}

impl Local for Spec {
    fn run(&self, message: Message, _: Instant) -> Result<Message> {
        message.try_map(|body| self.convert(&body))
    }

    fn takes(&self, kind: BodyKind) -> bool {
        use BodyKind::{Bytes, Empty, Json, Map, Object, Stream, Text, Xml};
        match self.to {
            Xml => matches!(kind, Xml | Text | Bytes),
            Json | Object => kind != Xml,
            Map => !matches!(kind, Xml | Stream | Empty),
            Stream => !matches!(kind, Xml | Map | Empty),
            _ => true,
        }
    }

    fn gives(&self, _: Option<BodyKind>) -> Option<BodyKind> {
        Some(self.to)
    }
}
