//! A connection with its one session and one link.

use aq_core::{ErrorKind, Result};
use bytes::Bytes;
use fe2o3_amqp_types::definitions::{Handle, Role};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{
    Begin, Close, Detach, Disposition, Flow, Performative, Transfer,
};
use tokio::time::timeout;

use super::connection::Connection;
use super::errors::{condition, ending, invalid, protocol_error, silent};
use super::terminus::Terminus;
use super::wire::{LARGEST_FRAME, Wire};
use super::{Broker, rabbitmq};
use crate::mapping::Product;
use crate::protocol::performatives::{self, flow, link_flow, settling, transfer};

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
    pub(super) product: Product,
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
        if terminus.address.is_empty() {
            return Err(invalid("the address is empty"));
        }
        let opening = async {
            let mut connection = Connection::open(broker, terminus).await?;
            let address = match connection.product {
                Product::RabbitMq => {
                    rabbitmq::prepare(&mut connection.wire, terminus, broker.is_bridge).await?
                }
                _ => connection.prefixed(terminus),
            };
            Self::attach(connection, terminus, &address).await
        };
        broker.with_timeout(opening).await
    }

    /// `address` is the broker's own for the terminus.
    pub(super) async fn attach(
        connection: Connection,
        terminus: &Terminus,
        address: &str,
    ) -> Result<Self> {
        let Connection { mut wire, product, theirs } = connection;
        wire.send(&begin(), &[])?;
        wire.send(&terminus.attach(address), &[])?;
        let session = match wire.frame().await? {
            Performative::Begin(begin) => begin,
            other => return Err(ending(other)),
        };
        let frame = theirs.max_frame_size.0.clamp(512, LARGEST_FRAME);
        let mut link = Self {
            wire,
            product,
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
                self.incoming_window =
                    left.ok_or_else(|| protocol_error("it sends past the window"))?;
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
        let incoming = (Some(self.next_incoming), self.incoming_window);
        let session = flow(incoming, (self.next_outgoing, ANY_NUMBER));
        let flow = link_flow(session, 0, self.delivery_count, self.credit());
        self.wire.send(&Flow { drain: self.is_draining && self.credit() > 0, ..flow }, &[])
    }

    pub(super) fn transfer(&mut self, id: u32, payload: &[u8], more: bool) -> Result<()> {
        self.next_outgoing = self.next_outgoing.wrapping_add(1);
        self.outgoing_window = self.outgoing_window.saturating_sub(1);
        self.wire.send(&transfer(0, id, false, more), payload)
    }

    pub(super) fn settle(&mut self, id: u32, state: Option<DeliveryState>) -> Result<()> {
        let role = if self.is_receiver { Role::Receiver } else { Role::Sender };
        self.wire.send(&settling(role, id, state), &[])
    }

    /// Once this has succeeded, the broker has read all that was sent. A durable subscription
    /// outlasts its link unless `for_good`.
    pub(super) async fn close(mut self, for_good: bool) -> Result<()> {
        let time_limit = self.wire.time_limit;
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
        timeout(time_limit, closing).await.unwrap_or_else(|_| Err(silent(time_limit)))
    }
}

pub(super) fn begin() -> Begin {
    Begin { handle_max: Handle(1), ..performatives::begin(WINDOW, ANY_NUMBER) }
}
