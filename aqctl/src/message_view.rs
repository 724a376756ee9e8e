//! How a message is printed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use aq::{Body, BodyKind, Message, Received, Value};
use base64::Engine;
use serde_json::value::{RawValue, to_raw_value};

use crate::record::Record;

/// Everything about a message that a queue gave.
pub(crate) fn record(received: &Received) -> Record {
    let dead = received.dead_letter();
    with_content(Record::default().field("id", received.id().to_string()), received)
        .field("attempts", received.attempts())
        .field("queue", received.queue())
        .field("consumer", received.consumer())
        .field("state", received.state())
        .time("enqueued_at", received.enqueued_at())
        .field("enqueued_by", received.enqueued_by())
        .time("dequeued_at", received.dequeued_at())
        .field("dequeued_by", received.dequeued_by())
        .field("last_error", received.last_error())
        .field("dead_reason", dead.map(|dead| dead.reason))
        .field("original_queue", dead.map(|dead| &dead.original_queue))
}

/// Adds what the sender gave.
pub(crate) fn with_content(record: Record, message: &Message) -> Record {
    let record = match as_json(message.body()) {
        Some(json) => record.field("body", json),
        None => record.field("body", base64(message.body())).field("body_encoding", "base64"),
    };
    let mut record = record.field("body_type", message.body().kind());
    let sent = match message.body().kind() {
        BodyKind::Json | BodyKind::Xml => message.body().as_sent(),
        _ => message.body(),
    };
    if sent.kind() != message.body().kind() {
        record = record.field("sent_as", sent.kind());
    }
    let record = with_types(record, "value_types", value_types(sent))
        .field("type_name", sent.type_name())
        .field("priority", message.priority())
        .field("correlation", message.correlation())
        .field("properties", message.properties());
    let mut record = with_types(record, "property_types", types_of(message.properties()));
    if !message.annotations().is_empty() {
        record = record.field("annotations", message.annotations());
    }
    with_types(record, "annotation_types", types_of(message.annotations()))
        .field("message_type", message.message_type())
        .field("reply_to", message.reply_to())
        .field("group_key", message.group_key())
        .field("sender", message.sender())
        .field("exception_queue", message.exception_queue())
        .field("buffered", message.is_buffered())
        .duration("delay", message.delay())
        .duration("expiration", message.expiration())
}

type Types = BTreeMap<String, &'static str>;

/// The type of each value for which JSON has none, such as `int` or `bytes`.
pub(crate) fn types_of<'a>(values: impl IntoIterator<Item = (impl ToString, &'a Value)>) -> Types {
    values
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_string(), value.json_tag()?)))
        .collect()
}

/// Those of a map's entries, or of a stream's items by their places.
fn value_types(body: &Body) -> Types {
    match body.kind() {
        BodyKind::Map => types_of(&body.to_map().unwrap_or_default()),
        BodyKind::Stream => types_of(body.to_stream().unwrap_or_default().iter().enumerate()),
        _ => Types::new(),
    }
}

fn with_types(record: Record, name: &'static str, types: Types) -> Record {
    if types.is_empty() { record } else { record.field(name, types) }
}

/// The little that fits on a line for people.
pub(crate) fn summary(received: &Received) -> Record {
    let body = received.body();
    let text = match (body.kind(), as_json(body)) {
        (BodyKind::Text | BodyKind::Xml, Some(_)) => body.as_text().ok().map(str::to_owned),
        (BodyKind::Empty, _) => None,
        (_, Some(json)) => Some(json.get().to_owned()),
        (_, None) => Some(base64(body)),
    };
    let reason = received.dead_reason().map(aq::DeadReason::as_str);
    let trouble: Vec<&str> = reason.into_iter().chain(received.last_error()).collect();
    Record::default()
        .field("id", received.id().to_string())
        .field("state", received.state())
        .field("consumer", received.consumer())
        .field("attempts", received.attempts())
        .field("body", text)
        .field("trouble", (!trouble.is_empty()).then(|| trouble.join(": ")))
}

/// The body for another program: as stored, except that a map or stream is plain JSON.
pub(crate) fn body_bytes(body: &Body) -> Cow<'_, [u8]> {
    let is_typed = matches!(body.kind(), BodyKind::Map | BodyKind::Stream);
    match is_typed.then(|| as_json(body)).flatten() {
        Some(json) => json.get().as_bytes().to_vec().into(),
        None => Cow::Borrowed(body.as_bytes()),
    }
}

/// The body with a line break at its end, if it has none.
pub(crate) fn body_line(body: &Body) -> Vec<u8> {
    let mut line = body_bytes(body).into_owned();
    if !line.ends_with(b"\n") {
        line.push(b'\n');
    }
    line
}

/// `None` for bytes, and for a body that is not what its kind says.
fn as_json(body: &Body) -> Option<Box<RawValue>> {
    match body.kind() {
        BodyKind::Empty => Some(Box::default()),
        BodyKind::Json | BodyKind::Object => {
            let checked: &RawValue = serde_json::from_slice(body.as_bytes()).ok()?;
            RawValue::from_string(on_one_line(checked.get())).ok()
        }
        BodyKind::Map => to_raw_value(&body.to_map().ok()?).ok(),
        BodyKind::Stream => to_raw_value(&body.to_stream().ok()?).ok(),
        _ => to_raw_value(body.as_text().ok()?).ok(),
    }
}

/// Valid JSON has line breaks only between its tokens, so this changes no string and no number.
fn on_one_line(json: &str) -> String {
    json.split(['\n', '\r']).map(|line| line.trim_matches([' ', '\t'])).collect()
}

fn base64(body: &Body) -> String {
    base64::engine::general_purpose::STANDARD.encode(body.as_bytes())
}
