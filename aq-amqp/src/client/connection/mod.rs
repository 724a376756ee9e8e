//! The client's side of one AMQP connection, as a state machine that knows no socket and no clock.
//!
//! Bytes go in, and bytes and [`Event`]s come out. Its user knows links by keys of its own choosing,
//! and never sees a channel or a handle: links that are attached in one *group* share a session,
//! which begins with the first of them and ends with the last. Each message that is sent carries a
//! token, which comes back exactly once. After an error the connection is of no more use.

mod handshake;
mod links;
mod transfers;

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use aq_core::Result;
use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::definitions;
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Attach, Close, Disposition, Open, Performative};
use serde::Serialize;

use super::errors::{closed_by_broker, malformed, protocol_error};
use crate::protocol::assembly::Assembly;
use crate::protocol::frame::{self, Layer, SASL_HEADER, decode_value};
use crate::protocol::output::Output;
pub(super) use handshake::{Greeting, property};
use links::{Link, Session};

const LONGEST_FRAME: u32 = 64 << 10;

/// Names a link, a group of links or a transaction. No key is used for two things.
pub(super) type Key = u64;

pub(super) enum Event<T> {
    Opened(Box<Open>),
    /// With the broker's answer.
    Attached(Key, Box<Attach>),
    /// With its delivery id, unless the broker wants no outcome.
    Message(Key, Option<u32>, Bytes),
    /// A receiver's credit has fallen with no message to show for it.
    Drained(Key),
    /// The broker has decided on these messages, or has settled them without a word.
    Outcome(Vec<(Key, T)>, Option<DeliveryState>),
    /// The broker has taken back the receiver's deliveries from the first of these ids to the second.
    TakenBack(Key, u32, u32),
    /// A receiver was sent a message that is too large, and is to be detached.
    Overrun(Key, definitions::Error),
    /// The link has gone, whichever side ended it, with the messages that have no outcome.
    Ended(Key, Option<definitions::Error>, Vec<T>),
    /// The broker has answered [`Connection::close`].
    Closed,
}

/// In the order of a connection's life.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    SaslHeader,
    SaslMechanisms,
    SaslOutcome,
    Header,
    Opening,
    /// The broker has opened only to say why it closes.
    Refused,
    Open,
    Closing,
}

/// `T` is the token of a message that is sent.
pub(super) struct Connection<T> {
    phase: Phase,
    greeting: Greeting,
    input: BytesMut,
    output: Output,
    /// The last disposition, which is not written yet because the next may extend its range.
    settling: Option<(u16, Disposition)>,
    assembly: Assembly,
    channel_max: u16,
    /// By this side's channel.
    sessions: BTreeMap<u16, Session<T>>,
    /// This side's channel for each of the broker's.
    channels: BTreeMap<u16, u16>,
    links: BTreeMap<Key, Link>,
    events: VecDeque<Event<T>>,
    /// Whether a frame of a long message has moved since the last call of `take_progress`.
    has_progressed: bool,
}

impl<T> Connection<T> {
    pub(super) fn new(greeting: Greeting, largest_message: usize, now: Instant) -> Self {
        let mut output = Output::new(now);
        output.write_header(SASL_HEADER);
        Self {
            phase: Phase::SaslHeader,
            greeting,
            input: BytesMut::new(),
            output,
            settling: None,
            assembly: Assembly::new(largest_message),
            channel_max: 0,
            sessions: BTreeMap::new(),
            channels: BTreeMap::new(),
            links: BTreeMap::new(),
            events: VecDeque::new(),
            has_progressed: false,
        }
    }

    /// A broker that takes no output is not listened to, since each frame may need an answer.
    pub(super) fn wants_input(&self) -> bool {
        !self.output.is_congested()
    }

    pub(super) fn receive(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// Reads no further than it must, so each frame sees the effects of all events before it.
    pub(super) fn next_event(&mut self) -> Result<Option<Event<T>>> {
        while self.events.is_empty() && self.read()? {}
        Ok(self.events.pop_front())
    }

    /// Gives whether there was anything to read.
    fn read(&mut self) -> Result<bool> {
        let layer = match self.phase {
            Phase::SaslHeader | Phase::Header => return self.read_header(),
            Phase::SaslMechanisms | Phase::SaslOutcome => Layer::Sasl,
            _ => Layer::Amqp,
        };
        let frame = frame::split(&mut self.input, layer, LONGEST_FRAME as usize);
        let Some(frame) = frame.map_err(malformed)? else { return Ok(false) };
        match layer {
            _ if frame.body.is_empty() => {}
            Layer::Sasl => self.on_sasl(&frame.body)?,
            Layer::Amqp => {
                let (performative, payload) = decode_value(&frame.body).map_err(malformed)?;
                self.on_frame(frame.channel, performative, payload)?;
            }
        }
        Ok(true)
    }

    fn on_frame(&mut self, theirs: u16, frame: Performative, payload: &[u8]) -> Result<()> {
        let channel = self.channels.get(&theirs).copied();
        match (frame, channel) {
            (Performative::Open(open), _) if self.phase == Phase::Opening => self.on_open(open),
            (Performative::Close(Close { error: None }), _) if self.phase == Phase::Closing => {
                self.events.push_back(Event::Closed);
            }
            (Performative::Close(close), _) => return Err(closed_by_broker(close.error)),
            _ if self.phase == Phase::Closing => {}
            (Performative::Begin(begin), None) => self.on_begin(theirs, &begin)?,
            (Performative::End(end), Some(channel)) => self.on_end(theirs, channel, end),
            (_, Some(channel)) if self.sessions.get(&channel).is_none_or(Session::is_ending) => {}
            (Performative::Attach(attach), Some(channel)) => self.on_attach(channel, attach)?,
            (Performative::Detach(detach), Some(channel)) => self.on_detach(channel, detach)?,
            (Performative::Flow(flow), Some(channel)) => self.on_flow(channel, &flow)?,
            (Performative::Disposition(disposition), Some(channel)) => {
                self.on_disposition(channel, disposition);
            }
            (Performative::Transfer(transfer), Some(channel)) => {
                self.on_transfer(channel, &transfer, payload)?;
            }
            _ => return Err(protocol_error("a frame is out of place")),
        }
        Ok(())
    }

    fn write(&mut self, channel: u16, performative: &impl Serialize) {
        self.write_settling();
        self.output.write(channel, performative);
    }

    fn write_settling(&mut self) {
        if let Some((channel, disposition)) = self.settling.take() {
            self.output.write(channel, &disposition);
        }
    }

    pub(super) fn has_output(&self) -> bool {
        !self.output.is_empty() || self.settling.is_some()
    }

    /// Fills an empty buffer with the next bytes to send, if there are any.
    pub(super) fn take_output(&mut self, buffer: &mut Vec<u8>, now: Instant) -> Result<()> {
        self.write_settling();
        self.output.take(buffer, now);
        self.output.fault.take().map_or(Ok(()), |fault| Err(malformed(fault)))
    }

    /// Writes a heartbeat if one is due, and gives when the next is.
    pub(super) fn beat(&mut self, now: Instant) -> Option<Instant> {
        if self.phase == Phase::Open { self.output.beat(now) } else { None }
    }

    pub(super) fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.has_progressed)
    }

    pub(super) fn close(&mut self) {
        self.write(0, &Close { error: None });
        self.phase = Phase::Closing;
    }

    /// The tokens that have not come back, by link.
    pub(super) fn into_unsettled(self) -> BTreeMap<Key, Vec<T>> {
        let mut by_link = BTreeMap::<Key, Vec<T>>::new();
        for (link, token) in self.sessions.into_values().flat_map(|s| s.unsettled.into_values()) {
            by_link.entry(link).or_default().push(token);
        }
        by_link
    }
}
