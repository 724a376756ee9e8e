//! The message that an expression reads.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Instant;

use aq_model::ext::{Facts, embedded_json, facts};
use aq_model::{Body, BodyKind, Error, Message, Received, Value, opaque_debug};

use super::datum::{Datum, Fault, Outcome};
use super::json::{Document, Node, Turn};
use super::path::{FieldName, PathStep};

/// A message as expressions see it. Its body is parsed at most once, however many of them read it.
pub struct Subject<'a> {
    pub(super) message: &'a Message,
    pub(super) facts: Option<&'a Facts>,
    pub(super) deadline: Option<Instant>,
    payload: OnceLock<Outcome<Payload>>,
    #[cfg(feature = "xml")]
    pub(super) xml: OnceLock<Outcome<Box<aq_xml::Document>>>,
}

enum Payload {
    Opaque,
    Json(Document),
    Map(BTreeMap<String, Value>),
    Stream(Vec<Value>),
}

/// A part of the payload, in the form that the body holds it.
pub(super) enum Item<'a> {
    Json(Node<'a>),
    Typed(&'a Value),
    Other(Datum<'a>),
}

impl<'a> Subject<'a> {
    /// A message that is not in a queue yet. What only a queue knows, such as `msgid`, is NULL.
    pub fn new(message: &'a Message) -> Self {
        Self {
            message,
            facts: None,
            deadline: None,
            payload: OnceLock::new(),
            #[cfg(feature = "xml")]
            xml: OnceLock::new(),
        }
    }

    /// A message with what its queue knows about it.
    pub fn received(received: &'a Received) -> Self {
        Self { facts: Some(facts(received)), ..Self::new(received) }
    }

    /// Makes it a run-time error, of the kind [`LimitExceeded`](aq_model::ErrorKind::LimitExceeded),
    /// for an expression to need until after `deadline`.
    #[must_use]
    pub fn with_deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// An XML body, or a text or bytes body that holds XML, as a tree.
    #[cfg(feature = "xml")]
    pub(super) fn xml(&self, limits: aq_xml::Limits) -> Outcome<&aq_xml::Document> {
        let body = self.message.body();
        let text = || match body.kind() {
            BodyKind::Bytes => aq_model::ContentType::default().decode_xml(body.as_bytes()),
            _ => body.as_text().map(Into::into),
        };
        let parse =
            || super::xml::parse(&text().map_err(unreadable)?, limits, self.deadline).map(Box::new);
        self.xml.get_or_init(parse).as_deref().map_err(|fault| {
            let has_tag = body.as_bytes().trim_ascii_start().starts_with(b"<");
            fault.clone().of_other_body(body.kind() != BodyKind::Xml && !has_tag)
        })
    }

    pub(super) fn property(&self, name: &FieldName) -> Option<&'a Value> {
        look_up(self.message.properties(), name)
    }

    pub(super) fn payload<'s>(
        &'s self,
        steps: &[PathStep],
        turns: &[Turn<'s>],
    ) -> Outcome<Item<'s>> {
        let body = self.message.body();
        // As a whole, text is text and bytes are NULL, even if they hold JSON.
        match (body.kind(), steps) {
            (BodyKind::Text, []) => {
                Ok(Item::Other(Datum::text(body.as_text().map_err(unreadable)?)))
            }
            (BodyKind::Bytes, []) => Ok(Item::Other(Datum::Null)),
            _ => self.field(steps, turns),
        }
    }

    /// As [`payload`](Self::payload), but with no steps it gives the JSON that text or bytes hold.
    pub(super) fn field<'s>(&'s self, steps: &[PathStep], turns: &[Turn<'s>]) -> Outcome<Item<'s>> {
        let body = self.message.body();
        let payload = self.payload.get_or_init(|| read(body)).as_ref().map_err(Fault::clone)?;
        let composite = |json: serde_json::Result<String>| {
            json.ok().map(|json| Item::Other(Datum::Composite(json.into())))
        };
        let item = match (payload, steps) {
            (Payload::Opaque, []) => None,
            (Payload::Json(json), _) if steps.is_empty() || json.root().has_fields() => {
                json.root().descend(steps, turns).map(Item::Json)
            }
            (Payload::Map(entries), []) => composite(serde_json::to_string(entries)),
            (Payload::Map(entries), [PathStep::Field(name)]) => {
                look_up(entries, name).map(Item::Typed)
            }
            (Payload::Stream(items), []) => composite(serde_json::to_string(items)),
            (Payload::Stream(items), [PathStep::Index(index)]) => {
                items.get(*index).map(Item::Typed)
            }
            (Payload::Map(_) | Payload::Stream(_), _) => None,
            _ => {
                let fault = Fault::new(format!("this {} body has no fields", body.kind()));
                return Err(fault.of_other_body(true));
            }
        };
        Ok(item.unwrap_or(Item::Other(Datum::Null)))
    }
}

impl<'a> Item<'a> {
    pub(super) fn into_datum(self) -> Outcome<Datum<'a>> {
        match self {
            Self::Json(node) => node.datum(),
            Self::Typed(value) => Ok(Datum::from_value(value)),
            Self::Other(datum) => Ok(datum),
        }
    }
}

fn read(body: &Body) -> Outcome<Payload> {
    Ok(match body.kind() {
        BodyKind::Text | BodyKind::Bytes => match embedded_json(body) {
            Some(Cow::Borrowed(json)) => {
                Payload::Json(Document::parse(body.as_bytes().slice_ref(json.as_bytes()))?)
            }
            Some(Cow::Owned(json)) => Payload::Json(Document::parse(json.into())?),
            None => Payload::Opaque,
        },
        BodyKind::Json | BodyKind::Object => {
            Payload::Json(Document::parse(body.as_bytes().clone())?)
        }
        BodyKind::Map => Payload::Map(body.to_map().map_err(unreadable)?),
        BodyKind::Stream => Payload::Stream(body.to_stream().map_err(unreadable)?),
        _ => Payload::Opaque,
    })
}

fn unreadable(error: Error) -> Fault {
    Fault::new(error.to_string())
}

fn look_up<'a>(values: &'a BTreeMap<String, Value>, name: &FieldName) -> Option<&'a Value> {
    values.get(name.as_str()).or_else(|| if name.exact { None } else { name.select(values) })
}

opaque_debug!(Subject<'a> { message });
