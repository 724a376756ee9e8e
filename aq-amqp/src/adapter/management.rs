//! RabbitMQ's management node, which takes HTTP-like requests over a pair of links.
//!
//! The exchange has a session of its own, which ends before the session for messages begins. A
//! session has credit for eight requests, and no caller needs more.

use aq_core::{Error, ErrorKind, Result};
use fe2o3_amqp_types::definitions::{Handle, ReceiverSettleMode, Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::message::__private::{Deserializable, Serializable};
use fe2o3_amqp_types::messaging::{AmqpValue, Body, Message, Properties, Source, Target};
use fe2o3_amqp_types::performatives::{Attach, End, Flow, Performative, Transfer};
use serde_amqp::Value;

use super::errors::{breach, ending, invalid};
use super::link::begin;
use super::wire::Wire;
use crate::mapping::check_all;

const ADDRESS: &str = "/management";
const REQUESTS: Handle = Handle(0);
const RESPONSES: Handle = Handle(1);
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
        wire.send(&attach(Role::Sender), &[])?;
        wire.send(&attach(Role::Receiver), &[])?;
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
        let credit = Flow {
            next_incoming_id,
            incoming_window: session.incoming_window,
            next_outgoing_id: session.next_outgoing_id,
            outgoing_window: session.outgoing_window,
            handle: Some(RESPONSES),
            delivery_count: Some(0),
            link_credit: Some(MAX_REQUESTS),
            available: None,
            drain: false,
            echo: false,
            properties: None,
        };
        wire.send(&credit, &[])?;
        Ok(Self { wire, sent: 0, was_ended: false })
    }

    /// Gives the body of a successful response.
    pub(super) async fn request(&mut self, method: &str, path: &str, body: Value) -> Result<Value> {
        let fields = Properties::builder().message_id(u64::from(self.sent)).to(path);
        let fields = fields.subject(method).reply_to("$me").build();
        let request = Message::builder().properties(fields).value(body).build();
        let payload = serde_amqp::to_vec(&Serializable(request)).map_err(invalid)?;
        self.wire.send(&transfer(self.sent), &payload)?;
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
    check_all(payload).map_err(breach)?;
    let Deserializable::<Message<Body<Value>>>(response) =
        serde_amqp::from_slice(payload).map_err(breach)?;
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

fn attach(role: Role) -> Attach {
    let is_sender = role == Role::Sender;
    Attach {
        name: "management".to_owned(),
        handle: if is_sender { REQUESTS } else { RESPONSES },
        role,
        snd_settle_mode: SenderSettleMode::Settled,
        rcv_settle_mode: ReceiverSettleMode::First,
        source: Some(Source::builder().address(ADDRESS).build().into()),
        target: Some(Box::new(Target::builder().address(ADDRESS).build().into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: is_sender.then_some(0),
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: Some([("paired".into(), Value::Bool(true))].into_iter().collect()),
    }
}

fn transfer(id: u32) -> Transfer {
    Transfer {
        handle: REQUESTS,
        delivery_id: Some(id),
        delivery_tag: Some(id.to_be_bytes().to_vec().into()),
        message_format: Some(0),
        settled: Some(true),
        more: false,
        rcv_settle_mode: None,
        state: None,
        resume: false,
        aborted: false,
        batchable: false,
    }
}
