//! A connection with its one session and one link.

use std::time::Duration;

use aq_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use fe2o3_amqp_types::definitions::{Handle, Role};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{
    Begin, ChannelMax, Close, Detach, Disposition, Flow, MaxFrameSize, Open, Performative, Transfer,
};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};
use tokio::time::timeout;

use super::Broker;
use super::errors::{breach, condition, invalid, silent, unavailable};
use super::terminus::{Terminus, unique_name};
use super::wire::{LARGEST_FRAME, Wire};
use crate::protocol::frame::Layer;

/// How many frames the broker may send ahead.
const WINDOW: u32 = 512;
const ANY_NUMBER: u32 = i32::MAX.cast_unsigned();
/// Room in a frame for all but the payload.
const TRANSFER_OVERHEAD: u32 = 64;

pub(super) enum Event {
    Transfer(Transfer, Bytes),
    Disposition(Disposition),
    /// All that was queued has been written.
    Flushed,
    /// The credit or the window may have changed.
    Flow,
}

pub(super) struct Link {
    pub(super) wire: Wire,
    is_receiver: bool,
    /// The most payload in a frame.
    pub(super) chunk: usize,
    pub(super) largest_message: Option<u64>,
    next_incoming: u32,
    incoming_window: u32,
    next_outgoing: u32,
    /// How many more frames the broker takes.
    pub(super) outgoing_window: u32,
    pub(super) delivery_count: u32,
    /// The delivery count at which the credit ends.
    delivery_limit: u32,
    is_draining: bool,
}

/// How far a sequence number is ahead of another; 0 if it is behind.
fn ahead(number: u32, of: u32) -> u32 {
    number.wrapping_sub(of).cast_signed().max(0).cast_unsigned()
}

impl Link {
    pub(super) async fn open(broker: &Broker, terminus: &Terminus) -> Result<Self> {
        let opened = timeout(broker.timeout, Self::handshake(broker, terminus)).await;
        opened.unwrap_or_else(|_| Err(silent(broker.timeout))).map_err(|error| broker.blame(error))
    }

    async fn handshake(broker: &Broker, terminus: &Terminus) -> Result<Self> {
        let login = broker.login().await?;
        let mut wire = Wire::new(broker.dial().await?, broker.timeout);
        log_in(&mut wire, &broker.host, login).await?;
        wire.start(Layer::Amqp);
        let client_id = terminus.durable.as_ref().map(|durable| durable.client_id.clone());
        wire.send(&open(broker, client_id.unwrap_or_else(unique_name)), &[])?;
        let theirs = match wire.frame().await? {
            Performative::Open(open) => open,
            other => return Err(ending(other)),
        };
        let idle = theirs.idle_time_out.filter(|millis| *millis > 0);
        wire.heartbeat = idle.map(|millis| Duration::from_millis((millis / 2).max(10).into()));
        wire.send(&begin(), &[])?;
        wire.send(&terminus.attach(theirs.properties.as_ref()), &[])?;
        let session = match wire.frame().await? {
            Performative::Begin(begin) => begin,
            other => return Err(ending(other)),
        };
        let frame = theirs.max_frame_size.0.clamp(512, LARGEST_FRAME);
        let mut link = Self {
            wire,
            is_receiver: terminus.is_source,
            chunk: (frame - TRANSFER_OVERHEAD) as usize,
            largest_message: None,
            next_incoming: session.next_outgoing_id,
            incoming_window: WINDOW,
            next_outgoing: 0,
            outgoing_window: session.incoming_window,
            delivery_count: 0,
            delivery_limit: 0,
            is_draining: false,
        };
        loop {
            match link.wire.frame().await? {
                Performative::Attach(answer) if terminus.is_granted(&answer)? => {
                    link.largest_message = answer.max_message_size.filter(|size| *size > 0);
                    if link.is_receiver {
                        link.delivery_count = answer.initial_delivery_count.unwrap_or(0);
                        link.delivery_limit = link.delivery_count;
                    }
                    return Ok(link);
                }
                Performative::Attach(_) => {}
                Performative::Flow(flow) => link.note(&flow)?,
                Performative::Detach(detach) => {
                    let what = format!("it refused the address {:?}", terminus.address);
                    return Err(condition(&what, detach.error, ErrorKind::InvalidInput));
                }
                other => return Err(ending(other)),
            }
        }
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Event> {
        match self.wire.next().await? {
            None => Ok(Event::Flushed),
            Some((Performative::Flow(flow), _)) => self.note(&flow).map(|()| Event::Flow),
            Some((Performative::Disposition(disposition), _)) => {
                Ok(Event::Disposition(disposition))
            }
            Some((Performative::Transfer(transfer), payload)) if self.is_receiver => {
                self.next_incoming = self.next_incoming.wrapping_add(1);
                let left = self.incoming_window.checked_sub(1);
                self.incoming_window = left.ok_or_else(|| breach("it sends past the window"))?;
                Ok(Event::Transfer(transfer, payload))
            }
            Some((other, _)) => Err(ending(other)),
        }
    }

    fn note(&mut self, flow: &Flow) -> Result<()> {
        let unseen = ahead(self.next_outgoing, flow.next_incoming_id.unwrap_or(0));
        self.outgoing_window = flow.incoming_window.saturating_sub(unseen);
        match (&flow.handle, flow.link_credit) {
            (None, _) => {}
            // The broker has given up the rest of its credit.
            _ if self.is_receiver => {
                let theirs = flow.delivery_count.filter(|_| flow.link_credit == Some(0));
                let used = theirs.map_or(0, |count| ahead(count, self.delivery_count));
                self.delivery_count = self.delivery_count.wrapping_add(used);
            }
            (_, Some(credit)) => {
                let count = flow.delivery_count.unwrap_or(0);
                self.delivery_limit = count.wrapping_add(credit.min(ANY_NUMBER));
                if flow.drain {
                    self.delivery_count = self.delivery_count.wrapping_add(self.credit());
                    return self.send_flow();
                }
            }
            (_, None) => {}
        }
        if flow.echo { self.send_flow() } else { Ok(()) }
    }

    pub(super) fn credit(&self) -> u32 {
        ahead(self.delivery_limit, self.delivery_count)
    }

    /// With `drain`, the broker sends what it has and gives up the rest of the credit.
    pub(super) fn grant(&mut self, credit: u32, drain: bool) -> Result<()> {
        (self.delivery_limit, self.is_draining) = (self.delivery_count.wrapping_add(credit), drain);
        self.send_flow()
    }

    pub(super) fn keep_window_open(&mut self) -> Result<()> {
        if self.incoming_window > WINDOW / 2 {
            return Ok(());
        }
        self.incoming_window = WINDOW;
        self.send_flow()
    }

    fn send_flow(&mut self) -> Result<()> {
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming),
            incoming_window: self.incoming_window,
            next_outgoing_id: self.next_outgoing,
            outgoing_window: ANY_NUMBER,
            handle: Some(Handle(0)),
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.credit()),
            available: None,
            drain: self.is_draining && self.credit() > 0,
            echo: false,
            properties: None,
        };
        self.wire.send(&flow, &[])
    }

    pub(super) fn transfer(&mut self, id: u32, payload: &[u8], more: bool) -> Result<()> {
        self.next_outgoing = self.next_outgoing.wrapping_add(1);
        self.outgoing_window = self.outgoing_window.saturating_sub(1);
        let transfer = Transfer {
            handle: Handle(0),
            delivery_id: Some(id),
            delivery_tag: Some(id.to_be_bytes().to_vec().into()),
            message_format: Some(0),
            settled: Some(false),
            more,
            rcv_settle_mode: None,
            state: None,
            resume: false,
            aborted: false,
            batchable: false,
        };
        self.wire.send(&transfer, payload)
    }

    pub(super) fn settle(&mut self, id: u32, state: Option<DeliveryState>) -> Result<()> {
        let role = if self.is_receiver { Role::Receiver } else { Role::Sender };
        let disposition =
            Disposition { role, first: id, last: None, settled: true, state, batchable: false };
        self.wire.send(&disposition, &[])
    }

    /// Once this has succeeded, the broker has read all that was sent. A durable subscription
    /// outlasts its link unless `for_good`.
    pub(super) async fn close(mut self, for_good: bool) -> Result<()> {
        let patience = self.wire.patience;
        let closing = async {
            self.wire.send(&Detach { handle: Handle(0), closed: for_good, error: None }, &[])?;
            loop {
                match self.wire.frame().await? {
                    Performative::Detach(Detach { error: None, .. }) => {
                        self.wire.send(&Close { error: None }, &[])?;
                    }
                    Performative::Close(Close { error: None }) => return Ok(()),
                    last @ (Performative::Detach(_) | Performative::Close(_)) => {
                        return Err(ending(last));
                    }
                    _ => {}
                }
            }
        };
        timeout(patience, closing).await.unwrap_or_else(|_| Err(silent(patience)))
    }
}

async fn log_in(wire: &mut Wire, host: &str, login: Option<(&str, String)>) -> Result<()> {
    let denied = |text: String| Error::new(ErrorKind::PermissionDenied, text);
    wire.start(Layer::Sasl);
    let offered = wire.frame::<SaslMechanisms>().await?.sasl_server_mechanisms.0;
    let (mechanism, response) = match &login {
        Some((user, password)) if user.contains('\0') || password.contains('\0') => {
            return Err(invalid("the user or the password contains a NUL character"));
        }
        Some((user, password)) => ("PLAIN", format!("\0{user}\0{password}")),
        None => ("ANONYMOUS", String::new()),
    };
    if !offered.iter().any(|name| name.0 == mechanism) {
        let names: Vec<&str> = offered.iter().map(|name| name.as_str()).take(10).collect();
        return Err(denied(format!("it takes no {mechanism} login, only {names:?}")));
    }
    let (initial_response, hostname) = (Some(response.into_bytes().into()), Some(host.to_owned()));
    wire.send(&SaslInit { mechanism: mechanism.into(), initial_response, hostname }, &[])?;
    match wire.frame::<SaslOutcome>().await?.code {
        SaslCode::Ok => Ok(()),
        SaslCode::Auth => Err(denied(match login {
            Some((user, _)) => format!("it refused the login of {user:?}"),
            None => "it refused an anonymous login".to_owned(),
        })),
        _ => Err(unavailable("it could not check the login")),
    }
}

fn open(broker: &Broker, container_id: String) -> Open {
    Open {
        container_id,
        hostname: Some(broker.host.clone()),
        max_frame_size: MaxFrameSize(LARGEST_FRAME),
        channel_max: ChannelMax(1),
        idle_time_out: (broker.timeout / 2).as_millis().try_into().ok(),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

fn begin() -> Begin {
    Begin {
        remote_channel: None,
        next_outgoing_id: 0,
        incoming_window: WINDOW,
        outgoing_window: ANY_NUMBER,
        handle_max: Handle(1),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

/// The error for a frame with which the work cannot go on.
fn ending(frame: Performative) -> Error {
    let (what, error) = match frame {
        Performative::Detach(detach) => ("it ended the link", detach.error),
        Performative::End(end) => ("it ended the session", end.error),
        Performative::Close(close) => ("it closed the connection", close.error),
        _ => return breach("a frame is out of place"),
    };
    condition(what, error, ErrorKind::Unavailable)
}
