//! Links on which the peer sends: credit, and putting messages together.

use fe2o3_amqp_types::definitions::{AmqpError, Error, LinkError, Role};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Flow, Transfer};
use fe2o3_amqp_types::transaction::TransactionId;

use super::connection::Connection;
use super::links::Link;
use super::performatives::{link_flow, settling};
use super::session::{Session, Window, no_link, trimmed_id};
use super::transport::Shared;
use super::{Arrival, Event, Ticket, error};

/// The credit of a link whose messages are all stored.
const CREDIT: u32 = 1000;

pub(super) struct Incoming {
    delivery_count: u32,
    credit: u32,
    /// Messages that have begun to arrive and are not settled yet.
    under_way: u32,
    partial: Option<Partial>,
}

pub(super) struct Partial {
    id: u32,
    is_settled: bool,
    transaction: Option<TransactionId>,
    bytes: Vec<u8>,
}

impl Incoming {
    pub(super) fn new(delivery_count: u32) -> Self {
        Self { delivery_count, credit: CREDIT, under_way: 0, partial: None }
    }

    pub(super) fn flow(&self, handle: u32, window: &Window) -> Flow {
        link_flow(window.flow(), handle, self.delivery_count, self.credit)
    }

    /// The link has gone, and with it the message that was arriving.
    pub(super) fn forget<T>(mut self, shared: &mut Shared<T>) {
        let transaction = self.take_partial(shared).and_then(|partial| partial.transaction);
        shared.mark_rollback_only(transaction, link_ended);
    }

    fn take_partial<T>(&mut self, shared: &mut Shared<T>) -> Option<Partial> {
        self.partial.take().inspect(|partial| shared.partial_bytes -= partial.bytes.len())
    }

    fn begin(&mut self, transfer: &Transfer) -> Result<Partial, Error> {
        let Some(id) = transfer.delivery_id else {
            return Err(error(AmqpError::InvalidField, "a message's first transfer has no id"));
        };
        if let Some(format @ 1..) = transfer.message_format {
            let text = format!("the message format {format} is not supported");
            return Err(error(AmqpError::NotImplemented, text));
        }
        let no_credit = || error(LinkError::TransferLimitExceeded, "the link has no credit");
        self.credit = self.credit.checked_sub(1).ok_or_else(no_credit)?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.under_way += 1;
        Ok(Partial { id, is_settled: false, transaction: None, bytes: Vec::new() })
    }

    /// Gives the message if this is its last frame.
    fn add<T>(
        &mut self,
        transfer: &Transfer,
        payload: &[u8],
        shared: &mut Shared<T>,
    ) -> Result<Option<Partial>, Error> {
        let mut partial = self.take_partial(shared).map_or_else(|| self.begin(transfer), Ok)?;
        if transfer.delivery_id.is_some_and(|id| id != partial.id) {
            return Err(error(AmqpError::InvalidField, "a message began inside another"));
        }
        if transfer.aborted {
            return Ok(None);
        }
        let (size, most) = (partial.bytes.len() + payload.len(), shared.limits.message_bytes);
        if size > most {
            let text = format!("a message is past the limit of {most} bytes");
            return Err(error(LinkError::MessageSizeExceeded, text));
        }
        if shared.partial_bytes + size > most.saturating_mul(2) {
            let text = format!("unfinished messages are past the limit of twice {most} bytes");
            return Err(error(AmqpError::ResourceLimitExceeded, text));
        }
        partial.bytes.extend_from_slice(payload);
        partial.is_settled |= transfer.settled == Some(true);
        partial.transaction = transaction_of(transfer).or(partial.transaction);
        if !transfer.more {
            return Ok(Some(partial));
        }
        shared.partial_bytes += size;
        self.partial = Some(partial);
        Ok(None)
    }

    /// Counts a message as done, and gives whether the peer is due more credit.
    fn finish(&mut self) -> bool {
        self.under_way = self.under_way.saturating_sub(1);
        let is_due = self.credit + self.under_way <= CREDIT / 2;
        if is_due {
            self.credit = CREDIT - self.under_way;
        }
        is_due
    }
}

fn transaction_of(transfer: &Transfer) -> Option<TransactionId> {
    match &transfer.state {
        Some(DeliveryState::TransactionalState(state)) => Some(trimmed_id(&state.txn_id)),
        _ => None,
    }
}

fn link_ended() -> Error {
    error(LinkError::DetachForced, "a link ended before a message on it had arrived")
}

impl<T> Session<T> {
    /// The error ends the connection, and the value, if there is one, only the link.
    pub(super) fn on_transfer(
        &mut self,
        transfer: Transfer,
        payload: &[u8],
        shared: &mut Shared<T>,
    ) -> Result<Option<Error>, Error> {
        self.window.next_incoming = self.window.next_incoming.wrapping_add(1);
        let (handle, is_aborted) = (transfer.handle.0, transfer.aborted);
        let link = match self.links.get_mut(&handle).ok_or_else(|| no_link(handle))? {
            Link::Incoming(link) => link,
            Link::Outgoing(_) => {
                return Err(error(AmqpError::IllegalState, "a receiver has sent a transfer"));
            }
            _ => {
                shared.mark_rollback_only(transaction_of(&transfer), link_ended);
                return Ok(None);
            }
        };
        let begun_in = link.partial.as_ref().and_then(|partial| partial.transaction.clone());
        match link.add(&transfer, payload, shared) {
            Ok(Some(Partial { id, is_settled, transaction, mut bytes })) => {
                bytes.shrink_to_fit();
                let ticket = Ticket { link: self.link_id(handle), id, is_settled };
                let arrival = Arrival { ticket, transaction, payload: bytes.into() };
                shared.events.push_back(Event::Message(arrival));
            }
            Ok(None) if is_aborted => self.replenish(handle, shared),
            Ok(None) => {}
            Err(refusal) => {
                shared.mark_rollback_only(begun_in, || refusal.clone());
                shared.mark_rollback_only(transaction_of(&transfer), || refusal.clone());
                return Ok(Some(refusal));
            }
        }
        Ok(None)
    }

    fn replenish(&mut self, handle: u32, shared: &mut Shared<T>) {
        if let Some(Link::Incoming(link)) = self.links.get_mut(&handle)
            && link.finish()
        {
            shared.write(self.channel, &link.flow(handle, &self.window));
        }
    }
}

impl<T> Connection<T> {
    /// Gives the outcome of an [`Arrival`], which frees its credit.
    pub(crate) fn settle(&mut self, ticket: Ticket, state: DeliveryState) {
        let Some(session) = self.sessions.get_mut(&ticket.link.channel) else { return };
        if !ticket.is_settled {
            self.shared.write(session.channel, &settling(Role::Receiver, ticket.id, Some(state)));
        }
        session.replenish(ticket.link.handle, &mut self.shared);
    }
}
