//! How a message is shown.

use std::collections::BTreeMap;

use aq_core::{Body, BodyKind, Message, Received, Value};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::http::values::{Id, Kind, Reason, Seconds, State, Time};

/// What the sender gave.
#[derive(Serialize, JsonSchema)]
pub(super) struct Content {
    /// A JSON body as JSON, with its numbers exactly as stored; text and XML as a string.
    body: Box<RawValue>,
    /// `base64`, for a body of bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_encoding: Option<&'static str>,
    body_type: Kind,
    type_name: Option<String>,
    priority: i32,
    correlation: Option<String>,
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    properties: BTreeMap<String, Value>,
    /// The type of each property for which JSON has none, such as `int` or `bytes`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    property_types: BTreeMap<String, &'static str>,
    message_type: Option<String>,
    reply_to: Option<String>,
    group_key: Option<String>,
    sender: Option<String>,
    buffered: bool,
    delay: Seconds,
    expiration: Option<Seconds>,
}

/// A message, with what its queue knows about it.
#[derive(Serialize, JsonSchema)]
pub(super) struct StoredMessage {
    id: Id,
    #[serde(flatten)]
    content: Content,
    /// How many earlier deliveries failed.
    attempts: u32,
    queue: String,
    consumer: Option<String>,
    state: State,
    enqueued_at: Time,
    enqueued_by: Option<String>,
    dequeued_at: Option<Time>,
    dequeued_by: Option<String>,
    last_error: Option<String>,
    dead_reason: Option<Reason>,
    original_queue: Option<String>,
}

impl Content {
    pub(super) fn of(message: &Message) -> Self {
        let (body, owned) = (message.body(), |text: Option<&str>| text.map(str::to_owned));
        let json = as_json(body);
        let encoded = || to_raw_value(&BASE64.encode(body.as_bytes())).unwrap_or_default();
        let tagged = |(name, value): (&String, &Value)| Some((name.clone(), value.json_tag()?));
        Self {
            body_encoding: json.is_none().then_some("base64"),
            body: json.unwrap_or_else(encoded),
            body_type: Kind(body.kind()),
            type_name: owned(body.type_name()),
            priority: message.priority(),
            correlation: owned(message.correlation()),
            properties: message.properties().clone(),
            property_types: message.properties().iter().filter_map(tagged).collect(),
            message_type: owned(message.message_type()),
            reply_to: owned(message.reply_to()),
            group_key: owned(message.group_key()),
            sender: owned(message.sender()),
            buffered: message.is_buffered(),
            delay: Seconds(message.delay()),
            expiration: message.expiration().map(Seconds),
        }
    }
}

impl StoredMessage {
    pub(super) fn of(received: &Received) -> Self {
        let (dead, owned) = (received.dead_letter(), |text: Option<&str>| text.map(str::to_owned));
        Self {
            id: Id(received.id()),
            content: Content::of(received),
            attempts: received.attempts(),
            queue: received.queue().to_owned(),
            consumer: owned(received.consumer()),
            state: State(received.state()),
            enqueued_at: Time(received.enqueued_at()),
            enqueued_by: owned(received.enqueued_by()),
            dequeued_at: received.dequeued_at().map(Time),
            dequeued_by: owned(received.dequeued_by()),
            last_error: owned(received.last_error()),
            dead_reason: dead.map(|dead| Reason(dead.reason)),
            original_queue: dead.map(|dead| dead.original_queue.clone()),
        }
    }

    pub(super) fn without_last_error(self) -> Self {
        Self { last_error: None, ..self }
    }
}

/// `None` for bytes, and for a body that is not what its kind says.
fn as_json(body: &Body) -> Option<Box<RawValue>> {
    match body.kind() {
        BodyKind::Empty => Some(Box::default()),
        BodyKind::Json | BodyKind::Object => serde_json::from_slice(body.as_bytes()).ok(),
        BodyKind::Map => to_raw_value(&body.to_map().ok()?).ok(),
        BodyKind::Stream => to_raw_value(&body.to_stream().ok()?).ok(),
        _ => to_raw_value(body.as_text().ok()?).ok(),
    }
}

/// About how many bytes a message's body and properties hold.
pub(super) fn weight(message: &Message) -> usize {
    let of_property = |(name, value): (&String, &Value)| match value {
        Value::String(text) => name.len() + text.len(),
        Value::Bytes(bytes) => name.len() + bytes.len(),
        _ => name.len() + size_of::<Value>(),
    };
    message.body().as_bytes().len() + message.properties().iter().map(of_property).sum::<usize>()
}
