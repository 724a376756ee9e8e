use aq_core::ext::{EnqueueExt, RequestKey, digest};
use aq_core::trace::TraceContext;
use aq_core::{Body, ContentType, Error, ErrorKind, Message};
use aq_forms::message::Enqueued;
use aq_forms::{with_flags, with_options};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::incoming::{NewMessage, RawOptions};
use crate::http::capped::capped;
use crate::http::error::{Answer, Problem, within};
use crate::http::exchange::{Input, Json, Query};
use crate::http::openapi::Operation;
use crate::http::route::{Call, Routes, routes};

const LONGEST_BATCH: usize = 10_000;

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        POST "/api/queues/{queue}/messages" Enqueue enqueue "Send the request's body as one message";
        POST "/api/queues/{queue}/batch" Enqueue enqueue_batch "Send messages in order, all or none";
    });
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    #[schemars(length(min = 1, max = LONGEST_BATCH))]
    #[serde(deserialize_with = "message_list")]
    messages: Vec<NewMessage>,
    /// A stored transformation to apply first.
    transform: Option<String>,
    /// Lets a message that no subscriber wants go nowhere.
    #[serde(default)]
    allow_no_recipients: bool,
}

fn message_list<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<NewMessage>, D::Error> {
    capped(json, "messages", LONGEST_BATCH)
}

/// What a request's headers say about all its messages.
struct Envelope {
    key: Option<RequestKey>,
    trace: Option<TraceContext>,
}

impl Input for Envelope {
    fn read(call: &Call) -> Answer<Self> {
        // The header's standard form is quoted, and most clients send it bare.
        let key = call.header("idempotency-key")?.map(|key| key.trim_matches('"'));
        if key == Some("") {
            return Err(Problem::invalid("the Idempotency-Key is empty"));
        }
        // The standard has a malformed context passed over, and the request served.
        let header = |name| call.header(name).ok().flatten();
        let trace = header("traceparent").and_then(|text| TraceContext::parse(text).ok());
        Ok(Self {
            key: key.map(|key| request_key(call, key)),
            trace: trace.map(|it| it.with_state(header("tracestate").unwrap_or_default())),
        })
    }

    fn describe(operation: &mut Operation<'_>) {
        let key = "A repeat of the request by this login stores nothing. Other content gets 422.";
        operation.takes_header("Idempotency-Key", key);
        operation
            .takes_header("traceparent", "The W3C trace context, for messages that have none.");
        operation.takes_header("tracestate", "What goes with traceparent.");
    }
}

/// A retry may have another trace, and its query in another order.
fn request_key(call: &Call, key: &str) -> RequestKey {
    let key = digest([call.login().as_bytes(), key.as_bytes()]);
    let route = call.request.uri.path().rsplit('/').next().unwrap_or_default();
    let content_type = call.request.headers.get("content-type").map(|value| value.as_bytes());
    let mut query = Vec::from_iter(call.request.uri.query().unwrap_or_default().split('&'));
    query.sort_unstable();
    let content = [route.as_bytes(), content_type.unwrap_or_default(), &call.body[..]];
    RequestKey {
        key,
        fingerprint: digest(content.into_iter().chain(query.into_iter().map(str::as_bytes))),
    }
}

/// No other fault of a send has this kind.
fn refusal(error: Error) -> Problem {
    if error.kind() != ErrorKind::AlreadyExists {
        return error.into();
    }
    let cause = "this Idempotency-Key was used for another request, so nothing was stored; \
                 a retry must be identical, and a new message needs a new key";
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "key_reused", cause)
}

impl Envelope {
    fn apply(&self, message: Message) -> Answer<Message> {
        if self.key.is_some() && message.dedup_key().is_some() {
            return Err(Problem::invalid("give either Idempotency-Key or dedup_key"));
        }
        let trace = self.trace.as_ref().filter(|_| message.trace_context().is_none());
        Ok(with_options!(message, { with_trace_context: trace }))
    }
}

/// A request whose whole body is the message's.
struct Raw(ContentType);

impl Input for Raw {
    const TAKES_BODY: bool = true;

    fn read(call: &Call) -> Answer<Self> {
        if call.header("content-encoding")?.is_some_and(|name| name != "identity") {
            return Err(Problem::of(ErrorKind::Unsupported, "send the body uncompressed"));
        }
        Ok(Self(call.header("content-type")?.unwrap_or_default().into()))
    }

    fn describe(operation: &mut Operation<'_>) {
        let text = json!({"schema": {"type": "string"}});
        let content = json!({
            "application/json": {"schema": {}},
            "application/xml": text,
            "text/plain": text,
            "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
        });
        operation.takes_content(content, false);
    }
}

impl Raw {
    /// With no kind named it takes the queue's, or failing that whatever it parses as.
    async fn into_body(self, call: &Call, is_transformed: bool) -> Answer<Body> {
        let usual = match self.0.kind() {
            None if call.body.is_empty() => return Ok(Body::empty()),
            None if !is_transformed => call.admin().queue(call.name("queue")).await?.table.payload,
            _ => None,
        };
        let content_type = self.0.or_kind(usual);
        let body = Body::read(call.body.clone(), content_type, call.shared.aq.limits());
        body.map_err(|error| match content_type.kind() {
            Some(_) => error.into(),
            None => {
                let way_on = "to send it as it is, name the Content-Type text/plain or application/octet-stream";
                Problem::of(error.kind(), format!("{error}; {way_on}"))
            }
        })
    }
}

async fn enqueue(
    call: Call,
    (Query(options), (envelope, raw)): (Query<RawOptions>, (Envelope, Raw)),
) -> Answer<Json<Enqueued>> {
    call.require_transform(options.transform.as_deref()).await?;
    let body = raw.into_body(&call, options.transform.is_some()).await?;
    let send = call.queue().enqueue(envelope.apply(options.to_message(body)?)?);
    let send = with_options!(send, {
        transform: options.transform,
        request_key: envelope.key,
        owned_by: call.user(),
    });
    let sent = with_flags!(send, { allow_no_recipients: options.allow_no_recipients }).await;
    Ok(Json(Enqueued::of(&sent.map_err(refusal)?)))
}

async fn enqueue_batch(
    call: Call,
    (envelope, Json(batch)): (Envelope, Json<Batch>),
) -> Answer<Json<Vec<Enqueued>>> {
    call.require_transform(batch.transform.as_deref()).await?;
    let count = within("the number of messages", batch.messages.len(), 1..=LONGEST_BATCH)?;
    let read = |(index, new): (usize, NewMessage)| {
        let message =
            new.to_message(call.shared.aq.limits()).and_then(|message| envelope.apply(message));
        message.map_err(|problem| match count {
            1 => problem.blaming(index),
            _ => problem.context(format!("message {} of {count}", index + 1)).blaming(index),
        })
    };
    let messages: Vec<_> =
        batch.messages.into_iter().enumerate().map(read).collect::<Answer<_>>()?;
    let send = call.queue().enqueue_all(messages);
    let send = with_options!(send, {
        transform: batch.transform,
        request_key: envelope.key,
        owned_by: call.user(),
    });
    let sent = with_flags!(send, { allow_no_recipients: batch.allow_no_recipients }).await;
    Ok(Json(sent.map_err(refusal)?.iter().map(Enqueued::of).collect()))
}
