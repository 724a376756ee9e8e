//! How a message is shown.

use std::collections::BTreeMap;

use aq_core::{Body, BodyKind, DeadReason, Message, Received, State, Value};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::forms;
use crate::values::{Id, Named, Seconds, Time};

/// Every reason for which a cancel or a reschedule changes nothing.
pub const WHY_TOO_LATE: &str = "a consumer holds the message or has consumed it, it is dead or was \
                                cancelled, or you have sent no such message";

/// The type of each value for which JSON has none, by its name or, in a stream, its place.
pub type Types = BTreeMap<String, &'static str>;

forms! {
    /// What the sender gave.
    pub Content(message: &Message, json: Option<Box<RawValue>>) {
        /// `base64`, for a body of bytes.
        #[serde(skip_serializing_if = "Option::is_none")]
        body_encoding: Option<&'static str> = json.is_none().then_some("base64"),
        /// A JSON body as JSON, with its numbers exactly as stored; text and XML as a string.
        body: Box<RawValue> = json.unwrap_or_else(|| to_raw_value(&base64(message.body())).unwrap_or_default()),
        body_type: Named<BodyKind> = Named(message.body().kind()),
        type_name: Option<String> = owned(message.body().type_name()),
        priority: i32 = message.priority(),
        correlation: Option<String> = owned(message.correlation()),
        #[schemars(with = "BTreeMap<String, serde_json::Value>")]
        properties: BTreeMap<String, Value> = message.properties().clone(),
        /// The type of each property for which JSON has none, such as `int` or `bytes`.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        property_types: Types = types_of(message.properties()),
        message_type: Option<String> = owned(message.message_type()),
        reply_to: Option<String> = owned(message.reply_to()),
        group_key: Option<String> = owned(message.group_key()),
        sender: Option<String> = owned(message.sender()),
        buffered: bool = message.is_buffered(),
        delay: Seconds = Seconds(message.delay()),
        /// The time of delivery that it was sent for, or last rescheduled to.
        deliver_at: Option<Time> = message.delivery_time().map(Time),
        expiration: Option<Seconds> = message.expiration().map(Seconds),
        #[serde(flatten)]
        #[schemars(skip)]
        for_resending: Option<ForResending> = None,
    }

    pub Enqueued(sent: &aq_core::Enqueued) {
        id: Id = Id(sent.id()),
        /// Whether the key had been seen. Nothing was stored then, and the id is the first message's.
        duplicate: bool = sent.is_duplicate(),
    }

    /// A message, with what its queue knows about it.
    pub StoredMessage(received: &Received, content: Content) {
        id: Id = Id(received.id()),
        #[serde(flatten)]
        content: Content = content,
        /// How many earlier deliveries failed.
        attempts: u32 = received.attempts(),
        queue: String = received.queue().to_owned(),
        consumer: Option<String> = owned(received.consumer()),
        state: Named<State> = Named(received.state()),
        enqueued_at: Time = Time(received.enqueued_at()),
        enqueued_by: Option<String> = owned(received.enqueued_by()),
        /// When it became ready, or will: its enqueue, or the end of its latest delay, retry delay or snooze.
        due_at: Time = Time(received.due_at()),
        dequeued_at: Option<Time> = received.dequeued_at().map(Time),
        dequeued_by: Option<String> = owned(received.dequeued_by()),
        last_error: Option<String> = owned(received.last_error()),
        /// Its latest ten failed attempts, oldest first.
        errors: Vec<AttemptError> = received.errors().iter().map(AttemptError::of).collect(),
        dead_reason: Option<Named<DeadReason>> = received.dead_letter().map(|dead| Named(dead.reason)),
        original_queue: Option<String> = received.dead_letter().map(|dead| dead.original_queue.clone()),
    }

    /// One consumer's copy of a message, without the content.
    pub FoundCopy(copy: aq_core::FoundCopy) {
        id: Id = Id(copy.id),
        queue: String = copy.queue,
        consumer: Option<String> = copy.consumer,
        state: Named<State> = Named(copy.state),
        correlation: Option<String> = copy.correlation,
        /// How many deliveries have failed.
        attempts: u32 = copy.attempts,
        enqueued_at: Time = Time(copy.enqueued_at),
        /// When it became ready or will; null once it is processed or dead.
        due_at: Option<Time> = copy.due_at.map(Time),
        dequeued_at: Option<Time> = copy.dequeued_at.map(Time),
        last_error: Option<String> = copy.last_error,
        /// Its latest ten failed attempts, oldest first.
        errors: Vec<AttemptError> = copy.errors.iter().map(AttemptError::of).collect(),
        dead_reason: Option<Named<DeadReason>> = copy.dead_letter.as_ref().map(|dead| Named(dead.reason)),
        original_queue: Option<String> = copy.dead_letter.map(|dead| dead.original_queue),
        /// Where its subscriber forwards. It has gone there once it is processed.
        forward_to: Option<String> = copy.forward_to.map(|to| to.to_string()),
        /// The id that it had in the queue from which it was forwarded.
        forwarded_from: Option<String> = copy.forwarded_from,
    }

    pub AttemptError(failed: &aq_core::AttemptError) {
        /// Counted from 1.
        attempt: u32 = failed.attempt,
        at: Time = Time(failed.at),
        error: String = failed.error.clone(),
    }
}

/// What aqctl prints beyond what HTTP gives, so that `enqueue --messages` can make the same message.
#[derive(Debug, Serialize)]
pub struct ForResending {
    #[serde(skip_serializing_if = "Option::is_none")]
    sent_as: Option<BodyKind>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    value_types: Types,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotation_types: Types,
    exception_queue: Option<String>,
}

impl Content {
    /// As HTTP gives it.
    pub fn answered(message: &Message) -> Self {
        Self::of(message, as_json(message.body()))
    }

    /// As aqctl prints it: on one line, and with all that it takes to send the message again.
    pub fn printed(message: &Message) -> Self {
        let body = message.body();
        let is_document = matches!(body.kind(), BodyKind::Json | BodyKind::Xml);
        let sent = if is_document { body.as_sent() } else { body };
        let for_resending = Some(ForResending {
            sent_as: Some(sent.kind()).filter(|kind| *kind != body.kind()),
            value_types: match sent.kind() {
                BodyKind::Map => types_of(&sent.to_map().unwrap_or_default()),
                BodyKind::Stream => {
                    types_of(sent.to_stream().unwrap_or_default().iter().enumerate())
                }
                _ => Types::new(),
            },
            annotations: message.annotations().clone(),
            annotation_types: types_of(message.annotations()),
            exception_queue: owned(message.exception_queue()),
        });
        let type_name = owned(sent.type_name());
        Self { type_name, for_resending, ..Self::of(message, as_json_line(body)) }
    }
}

fn owned(text: Option<&str>) -> Option<String> {
    text.map(str::to_owned)
}

pub fn types_of<'a>(values: impl IntoIterator<Item = (impl ToString, &'a Value)>) -> Types {
    let tags = values.into_iter().map(|(name, value)| Some((name.to_string(), value.json_tag()?)));
    tags.flatten().collect()
}

/// `None` for bytes, and for a body that is not what its kind says.
pub fn as_json(body: &Body) -> Option<Box<RawValue>> {
    match body.kind() {
        BodyKind::Empty => Some(Box::default()),
        BodyKind::Json | BodyKind::Object => serde_json::from_slice(body.as_bytes()).ok(),
        BodyKind::Map => to_raw_value(&body.to_map().ok()?).ok(),
        BodyKind::Stream => to_raw_value(&body.to_stream().ok()?).ok(),
        _ => to_raw_value(body.as_text().ok()?).ok(),
    }
}

/// Valid JSON has line breaks only between its tokens, so dropping them changes no string and no number.
pub fn as_json_line(body: &Body) -> Option<Box<RawValue>> {
    let json = as_json(body)?;
    if !json.get().contains(['\n', '\r']) {
        return Some(json);
    }
    let lines = json.get().split(['\n', '\r']).map(|line| line.trim_matches([' ', '\t']));
    RawValue::from_string(lines.collect()).ok()
}

pub fn base64(body: &Body) -> String {
    BASE64.encode(body.as_bytes())
}
