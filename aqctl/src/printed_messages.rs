//! Messages in the form that `--json` prints, read back so that they can be sent again.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use aq::{Body, BodyKind, Limits, Message, Value};
use base64::Engine;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::commands::{with_flags, with_options};
use crate::exit::{Exit, Outcome};
use crate::values;

/// The types that JSON lacks, by a value's name or, in a stream, its place.
type Types = BTreeMap<String, String>;

/// The annotations that hold the id, the address and the times of a message's first send.
const OF_THE_FIRST_SEND: [&str; 5] =
    ["jms.message_id", "jms.plain_to", "jms.timestamp", "jms.delivery_time", "jms.expiration"];
/// The property that names the JMS connection which published a message.
const PUBLISHER: &str = "JMS_AQOrigin";

/// A field that is not known is refused: the line is then more likely a body than a message.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Printed<'a> {
    #[serde(borrow, deserialize_with = "even_null")]
    body: Option<&'a RawValue>,
    body_encoding: Option<String>,
    body_type: Option<String>,
    sent_as: Option<String>,
    value_types: Types,
    type_name: Option<String>,
    priority: Option<i32>,
    correlation: Option<String>,
    properties: BTreeMap<String, &'a RawValue>,
    property_types: Types,
    annotations: BTreeMap<String, &'a RawValue>,
    annotation_types: Types,
    message_type: Option<String>,
    reply_to: Option<String>,
    group_key: Option<String>,
    sender: Option<String>,
    exception_queue: Option<String>,
    buffered: bool,
    delay: Option<f64>,
    expiration: Option<f64>,
    enqueued_at: Option<String>,
    // The rest is what the queue knew of the message, which a new one does not inherit.
    #[serde(rename = "id")]
    _id: IgnoredAny,
    #[serde(rename = "attempts")]
    _attempts: IgnoredAny,
    #[serde(rename = "queue")]
    _queue: IgnoredAny,
    #[serde(rename = "consumer")]
    _consumer: IgnoredAny,
    #[serde(rename = "state")]
    _state: IgnoredAny,
    #[serde(rename = "enqueued_by")]
    _enqueued_by: IgnoredAny,
    #[serde(rename = "dequeued_at")]
    _dequeued_at: IgnoredAny,
    #[serde(rename = "dequeued_by")]
    _dequeued_by: IgnoredAny,
    #[serde(rename = "last_error")]
    _last_error: IgnoredAny,
    #[serde(rename = "dead_reason")]
    _dead_reason: IgnoredAny,
    #[serde(rename = "original_queue")]
    _original_queue: IgnoredAny,
}

fn even_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

/// Reads one line.
pub(crate) fn read(line: &[u8], limits: &Limits) -> Outcome<Message> {
    let not_one = |cause: &dyn std::fmt::Display| {
        Exit::failed(format!("it is not a message as --json prints it: {cause}"))
    };
    // serde would take an array for the fields in their order.
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(not_one(&"it is no JSON object"));
    }
    let printed: Printed<'_> = serde_json::from_slice(line).map_err(|error| not_one(&error))?;
    let Some(body) = printed.body else { return Err(not_one(&"it has no field `body`")) };
    let mut message = Message::new(printed.to_body(body, limits)?);
    *message.properties_mut() = typed(&printed.properties, &printed.property_types)?;
    message.properties_mut().remove(PUBLISHER);
    for (name, value) in typed(&printed.annotations, &printed.annotation_types)? {
        if !OF_THE_FIRST_SEND.contains(&name.as_str()) {
            message = message.with_annotation(name, value);
        }
    }
    Ok(with_options!(with_flags!(message, { buffered: printed.buffered }), {
        with_delay: printed.delay_left()?,
        with_expiration: span("expiration", printed.expiration)?,
        with_priority: printed.priority,
        with_correlation: printed.correlation,
        with_message_type: printed.message_type,
        with_reply_to: printed.reply_to,
        with_group_key: printed.group_key,
        with_sender: printed.sender,
        with_exception_queue: printed.exception_queue,
    }))
}

impl Printed<'_> {
    /// The form in which a document was sent is made from the line's body, so it follows an edit.
    fn to_body(&self, json: &RawValue, limits: &Limits) -> Outcome<Body> {
        let kind = self.body_type.as_deref().map_or(Ok(BodyKind::Json), str::parse)?;
        let Some(sent_as) = &self.sent_as else { return self.body_of(kind, json, limits) };
        let content = || self.body_of(kind, json, limits);
        let sent = match sent_as.parse()? {
            BodyKind::Text => Body::text(content()?.as_text()?),
            BodyKind::Bytes => Body::bytes(content()?.as_bytes().clone()),
            other => self.body_of(other, json, limits)?,
        };
        let misfit = || Exit::failed(format!("a body of type {kind} cannot be sent as {sent_as}"));
        Ok(sent.to_document(kind, limits).ok_or_else(misfit)??)
    }

    fn body_of(&self, kind: BodyKind, json: &RawValue, limits: &Limits) -> Outcome<Body> {
        let needs = |form: &str| Exit::failed(format!("a body of type {kind} must be {form}"));
        let text = || serde_json::from_str::<String>(json.get()).map_err(|_| needs("a string"));
        Ok(match (kind, self.body_encoding.as_deref()) {
            // A body that is not what its type says is printed so too, and goes back as bytes.
            (BodyKind::Bytes, None) | (_, Some("base64")) => {
                let bytes = base64::engine::general_purpose::STANDARD.decode(text()?);
                Body::bytes(bytes.map_err(|_| needs("Base64"))?)
            }
            (_, Some(_)) => return Err(Exit::failed("the only body_encoding is base64")),
            (BodyKind::Json, _) => Body::json_text(json.get())?,
            (BodyKind::Text, _) => Body::text(text()?),
            (BodyKind::Xml, _) => Body::xml_within(text()?, limits)?,
            (BodyKind::Object, _) => Body::object(
                self.type_name.as_ref().ok_or_else(|| needs("given a type_name"))?,
                json,
            )?,
            (BodyKind::Map, _) => {
                let entries = serde_json::from_str(json.get()).map_err(|_| needs("an object"))?;
                Body::map(typed(&entries, &self.value_types)?)
            }
            (BodyKind::Stream, _) => {
                let items: Vec<&RawValue> =
                    serde_json::from_str(json.get()).map_err(|_| needs("an array"))?;
                let read =
                    |(place, item): (usize, _)| value(&place.to_string(), item, &self.value_types);
                Body::stream(items.into_iter().enumerate().map(read).collect::<Outcome<Vec<_>>>()?)
            }
            _ if json.get() == "null" => Body::empty(),
            _ => return Err(needs("null")),
        })
    }

    /// What the message has already waited in its first queue is not served again.
    fn delay_left(&self) -> Outcome<Option<Duration>> {
        let sent_at = self.enqueued_at.as_deref().map(values::time).transpose();
        let sent_at = sent_at.map_err(|cause| Exit::failed(format!("enqueued_at is {cause}")))?;
        let waited = sent_at.and_then(|time| SystemTime::now().duration_since(time).ok());
        Ok(span("delay", self.delay)?.map(|delay| delay.saturating_sub(waited.unwrap_or_default())))
    }
}

fn span(name: &str, seconds: Option<f64>) -> Outcome<Option<Duration>> {
    let span = seconds.map(Duration::try_from_secs_f64).transpose();
    span.map_err(|_| Exit::failed(format!("the {name} must be a number of seconds, 0 or more")))
}

fn typed(entries: &BTreeMap<String, &RawValue>, types: &Types) -> Outcome<BTreeMap<String, Value>> {
    entries.iter().map(|(name, json)| Ok((name.clone(), value(name, json, types)?))).collect()
}

fn value(name: &str, json: &RawValue, types: &Types) -> Outcome<Value> {
    let read = match types.get(name) {
        Some(tag) => Value::from_json(&format!("{{{}:{json}}}", serde_json::Value::from(&**tag))),
        None => Value::from_json(json.get()),
    };
    read.map_err(|error| Exit::failed(error).context(format!("the value of {name:?}")))
}
