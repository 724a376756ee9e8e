//! How a message is printed.

use std::borrow::Cow;

use aq::{Body, BodyKind, Received, State};
use aq_forms::message::{Content, StoredMessage, as_json, as_json_line, base64};

use crate::record::Record;

/// Everything about a message that a queue gave.
pub(crate) fn form(received: &Received) -> StoredMessage {
    StoredMessage::of(received, Content::printed(received))
}

/// The little that fits on a line for people. Only a terminal gets a waiting message's time, since a
/// script counts on the same columns in every row.
pub(crate) fn summary(received: &Received, is_for_terminal: bool) -> Record {
    let body = received.body();
    let text = match (body.kind(), as_json_line(body)) {
        (BodyKind::Text | BodyKind::Xml, Some(_)) => body.as_text().ok().map(str::to_owned),
        (BodyKind::Empty, _) => None,
        (_, Some(json)) => Some(json.get().to_owned()),
        (_, None) => Some(base64(body)),
    };
    let record = Record::default()
        .field("id", received.id().to_string())
        .field("state", received.state())
        .field("consumer", received.consumer())
        .field("attempts", received.attempts())
        .field("body", text)
        .field("trouble", trouble(received.dead_reason(), received.last_error()));
    match received.state() {
        State::Waiting if is_for_terminal => record.time("due_at", received.due_at()),
        _ => record,
    }
}

/// Why a message is dead and how it last failed, as one cell of a table.
pub(crate) fn trouble(reason: Option<aq::DeadReason>, last_error: Option<&str>) -> Option<String> {
    let parts = Vec::from_iter(reason.map(aq::DeadReason::as_str).into_iter().chain(last_error));
    (!parts.is_empty()).then(|| parts.join(": "))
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
