//! RabbitMQ's management node, which takes HTTP-like requests over a pair of links.
//!
//! The exchange has a session of its own, which ends before the session for messages begins. A
//! session has credit for eight requests, and no caller needs more.

use aq_core::{Error, ErrorKind, Result};
use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::message::__private::{Deserializable, Serializable};
use fe2o3_amqp_types::messaging::{AmqpValue, Body, Message, Properties, Source, Target};
use fe2o3_amqp_types::performatives::{Attach, End, Performative};
use serde_amqp::Value;

use super::errors::{ending, invalid, protocol_error};
use super::link::begin;
use super::wire::Wire;
use crate::mapping::check_all;
use crate::protocol::performatives::{self, flow, link_flow, transfer};

const ADDRESS: &str = "/management";
/// The handles of the two links.
const REQUESTS: u32 = 0;
const RESPONSES: u32 = 1;
const MAX_REQUESTS: u32 = 8;

pub(super) struct Management<'a> {
    wire: &'a mut Wire,
    sent: u32,
    /// RabbitMQ ends the session when it denies a request.
    was_ended: bool,
}

impl<'a> Management<'a> {
    pub(super) async fn begin(wire: &'a mut Wire) -> Result<Self> {
        let session = begin();
        wire.send(&session, &[])?;
        wire.send(&attach(REQUESTS), &[])?;
        wire.send(&attach(RESPONSES), &[])?;
        let mut next_incoming_id = None;
        // The flow gives credit for the requests.
        loop {
            match wire.frame().await? {
                Performative::Begin(theirs) => next_incoming_id = Some(theirs.next_outgoing_id),
                Performative::Attach(_) => {}
                Performative::Flow(_) => break,
                other => return Err(ending(other)),
            }
        }
        let outgoing = (session.next_outgoing_id, session.outgoing_window);
        let flow = flow((next_incoming_id, session.incoming_window), outgoing);
        wire.send(&link_flow(flow, RESPONSES, 0, MAX_REQUESTS), &[])?;
        Ok(Self { wire, sent: 0, was_ended: false })
    }

    /// Gives the body of a successful response.
    pub(super) async fn request(&mut self, method: &str, path: &str, body: Value) -> Result<Value> {
        let fields = Properties::builder().message_id(u64::from(self.sent)).to(path);
        let fields = fields.subject(method).reply_to("$me").build();
        let request = Message::builder().properties(fields).value(body).build();
        let payload = serde_amqp::to_vec(&Serializable(request)).map_err(invalid)?;
        self.wire.send(&transfer(REQUESTS, self.sent, true, false), &payload)?;
        self.sent += 1;
        loop {
            match self.wire.next().await? {
                Some((Performative::Transfer(_), response)) => return read_response(&response),
                None | Some((Performative::Attach(_) | Performative::Flow(_), _)) => {}
                Some((other, _)) => {
                    self.was_ended = matches!(other, Performative::End(_));
                    return Err(ending(other));
                }
            }
        }
    }

    pub(super) async fn end(self) -> Result<()> {
        self.wire.send(&End { error: None }, &[])?;
        if self.was_ended {
            return Ok(());
        }
        loop {
            match self.wire.frame().await? {
                Performative::End(End { error: None }) => return Ok(()),
                Performative::Flow(_) => {}
                other => return Err(ending(other)),
            }
        }
    }
}

fn read_response(payload: &[u8]) -> Result<Value> {
    check_all(payload).map_err(protocol_error)?;
    let Deserializable::<Message<Body<Value>>>(response) =
        serde_amqp::from_slice(payload).map_err(protocol_error)?;
    let status = response.properties.and_then(|fields| fields.subject).unwrap_or_default();
    let body = if let Body::Value(AmqpValue(body)) = response.body { body } else { Value::Null };
    let text = if let Value::String(text) = &body { text.as_str() } else { "" };
    let kind = match &*status {
        "200" | "201" | "204" => return Ok(body),
        "404" => ErrorKind::NotFound,
        "400" if text.starts_with("no exchange") => ErrorKind::NotFound,
        "400" | "409" => ErrorKind::InvalidInput,
        "403" => ErrorKind::PermissionDenied,
        _ => ErrorKind::Unavailable,
    };
    Err(Error::new(kind, format!("it answered {status:.10} {:?}", format!("{text:.500}"))))
}

fn attach(handle: u32) -> Attach {
    let (name, is_sender) = ("management".to_owned(), handle == REQUESTS);
    Attach {
        source: Some(Source::builder().address(ADDRESS).build().into()),
        target: Some(Box::new(Target::builder().address(ADDRESS).build().into())),
        properties: Some([("paired".into(), Value::Bool(true))].into_iter().collect()),
        ..performatives::attach(name, handle, is_sender, SenderSettleMode::Settled)
    }
}
