//! Messages in both directions, with their credit and their outcomes.

use aq_core::Result;
use bytes::Bytes;
use fe2o3_amqp_types::definitions::{LinkError, Role};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Disposition, Flow, Transfer};

use super::links::{Link, Session, Stage};
use super::{Connection, Event, Key};
use crate::client::errors::{malformed, protocol_error};
use crate::protocol::assembly::Partial;
use crate::protocol::output::Output;
use crate::protocol::performatives::{settling, transfer};
use crate::protocol::window::ids_among;

/// How many frames the broker may send ahead in one session.
pub(super) const WINDOW: u32 = 1024;

impl<T> Session<T> {
    /// Writes frames of the message that is going out, for as long as there is room.
    fn cut(&mut self, channel: u16, output: &mut Output) {
        while let Some((transfer, rest)) = &mut self.cutting
            && self.window.has_room()
            && !output.is_full()
        {
            output.cut(channel, &mut self.window, transfer, rest);
            self.cutting.take_if(|(transfer, _)| !transfer.more);
        }
    }

    fn can_cut(&self, output: &Output) -> bool {
        self.window.has_room() && !output.is_full()
    }
}

impl<T> Connection<T> {
    fn attached(&self, key: Key) -> Option<(&Link, &Session<T>)> {
        let link = self.links.get(&key).filter(|link| link.stage == Stage::Attached)?;
        Some((link, self.sessions.get(&link.channel)?))
    }

    pub(super) fn on_flow(&mut self, channel: u16, flow: &Flow) -> Result<()> {
        self.write_settling();
        let Some(session) = self.sessions.get_mut(&channel) else { return Ok(()) };
        session.window.on_flow(flow);
        let Some(handle) = &flow.handle else {
            if flow.echo {
                self.output.write(channel, &session.window.flow());
            }
            return Ok(());
        };
        let key = session.link_of(handle)?;
        let Some(link) = self.links.get_mut(&key).filter(|link| link.stage == Stage::Attached)
        else {
            return Ok(());
        };
        if link.is_sender {
            link.credit.on_grant(flow);
        } else {
            link.credit.on_drained(flow);
            self.events.push_back(Event::Drained(key));
        }
        if link.is_sender && flow.drain {
            self.output.write(channel, &link.credit.drain(link.handle, &session.window));
        } else if flow.echo {
            self.output.write(channel, &link.credit.flow(link.handle, &session.window));
        }
        Ok(())
    }

    /// Whether a message could begin on the link now.
    pub(in crate::client) fn can_send(&self, key: Key) -> bool {
        self.attached(key).is_some_and(|(link, session)| {
            link.credit.left > 0 && session.cutting.is_none() && session.can_cut(&self.output)
        })
    }

    /// Begins a message on a link that [can send](Self::can_send). With no token it goes settled.
    pub(in crate::client) fn send(
        &mut self,
        key: Key,
        payload: Bytes,
        state: Option<DeliveryState>,
        token: Option<T>,
    ) {
        self.write_settling();
        let Some(link) = self.links.get_mut(&key) else { return };
        let Some(session) = self.sessions.get_mut(&link.channel) else { return };
        link.credit.spend();
        let id = session.window.delivery_id(&session.unsettled);
        let transfer = Transfer { state, ..transfer(link.handle, id, token.is_none()) };
        session.unsettled.extend(token.map(|token| (id, (key, token))));
        session.cutting = Some((transfer, payload));
        session.cut(link.channel, &mut self.output);
    }

    /// Goes on with the messages that had no room for all their frames.
    pub(in crate::client) fn resume_sending(&mut self) {
        for (channel, session) in &mut self.sessions {
            self.has_progressed |= session.cutting.is_some() && session.can_cut(&self.output);
            session.cut(*channel, &mut self.output);
        }
    }

    pub(super) fn on_disposition(&mut self, channel: u16, disposition: Disposition) {
        if disposition.role == Role::Sender {
            return self.on_sender_disposition(channel, disposition);
        }
        let Disposition { first, last, settled, state, .. } = disposition;
        let state = match state {
            Some(DeliveryState::TransactionalState(state)) => state.outcome.map(Into::into),
            Some(DeliveryState::Received(_)) => None,
            other => other,
        };
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        if state.is_none() && !settled {
            return;
        }
        let ids = ids_among(&session.unsettled, first, last.unwrap_or(first));
        let tokens = ids.iter().filter_map(|id| session.unsettled.remove(id)).collect();
        self.events.push_back(Event::Outcome(tokens, state));
        for id in ids.into_iter().filter(|_| !settled) {
            self.dispose(channel, settling(Role::Sender, id, None));
        }
    }

    /// From 4.3 a quorum queue of RabbitMQ releases what a consumer has held for too long, and sends
    /// that consumer nothing more until it has settled all of it.
    fn on_sender_disposition(&mut self, channel: u16, disposition: Disposition) {
        let Disposition { first, last, settled, ref state, .. } = disposition;
        if settled || !state.as_ref().is_some_and(DeliveryState::is_released) {
            return;
        }
        let receivers = self.links.iter().filter(|(_, link)| {
            link.channel == channel && !link.is_sender && link.stage == Stage::Attached
        });
        let last = last.unwrap_or(first);
        let events = Vec::from_iter(receivers.map(|(key, _)| Event::TakenBack(*key, first, last)));
        if !events.is_empty() {
            self.events.extend(events);
            self.write(
                channel,
                &Disposition { role: Role::Receiver, settled: true, ..disposition },
            );
        }
    }

    /// Gives the outcome of a message that was received on the link.
    pub(in crate::client) fn settle(&mut self, key: Key, id: u32, state: DeliveryState) {
        if let Some((link, _)) = self.attached(key) {
            self.dispose(link.channel, settling(Role::Receiver, id, Some(state)));
        }
    }

    fn dispose(&mut self, channel: u16, next: Disposition) {
        if let Some((of, range)) = &mut self.settling
            && (*of, &range.role, &range.state) == (channel, &next.role, &next.state)
            && range.last.unwrap_or(range.first).checked_add(1) == Some(next.first)
        {
            range.last = Some(next.first);
            return;
        }
        self.write_settling();
        self.settling = Some((channel, next));
    }

    /// A receiver's credit, and whether a message is arriving on it.
    pub(in crate::client) fn credit(&self, key: Key) -> (u32, bool) {
        self.attached(key)
            .map_or((0, false), |(link, _)| (link.credit.left, link.partial.is_some()))
    }

    /// Whether the broker has given up a receiver's credit since it last sent a message.
    pub(in crate::client) fn was_credit_given_up(&self, key: Key) -> bool {
        self.attached(key).is_some_and(|(link, _)| link.credit.was_given_up)
    }

    /// With `drains`, the broker sends what it has and gives up the rest of the credit.
    pub(in crate::client) fn grant(&mut self, key: Key, credit: u32, drains: bool) {
        self.write_settling();
        let Some(link) = self.links.get_mut(&key) else { return };
        let Some(session) = self.sessions.get(&link.channel) else { return };
        (link.credit.left, link.credit.is_draining) = (credit, drains);
        self.output.write(link.channel, &link.credit.flow(link.handle, &session.window));
    }

    /// Says whether a receiver is full, which soon stops all deliveries in its session.
    pub(in crate::client) fn hold(&mut self, key: Key, is_full: bool) {
        let Some(channel) = self.links.get(&key).map(|link| link.channel) else { return };
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        if is_full {
            session.holders.insert(key);
        } else if session.holders.remove(&key) {
            self.open_window(channel);
        }
    }

    /// Whether a full receiver holds up this link's session.
    pub(in crate::client) fn is_held(&self, key: Key) -> bool {
        self.attached(key).is_some_and(|(_, session)| !session.holders.is_empty())
    }

    fn open_window(&mut self, channel: u16) {
        if let Some(session) = self.sessions.get_mut(&channel)
            && session.window.incoming <= WINDOW / 2
            && session.holders.is_empty()
        {
            session.window.incoming = WINDOW;
            self.output.write(channel, &session.window.flow());
        }
    }

    pub(super) fn on_transfer(
        &mut self,
        channel: u16,
        transfer: &Transfer,
        payload: &[u8],
    ) -> Result<()> {
        let Some(session) = self.sessions.get_mut(&channel) else { return Ok(()) };
        let key = session.link_of(&transfer.handle)?;
        let left = session.window.incoming.checked_sub(1);
        session.window.incoming = left.ok_or_else(|| protocol_error("it sends past the window"))?;
        session.window.count_received();
        self.open_window(channel);
        let link = match self.links.get_mut(&key) {
            Some(link) if link.is_sender => return Err(protocol_error("it sends to a sender")),
            Some(link) if link.stage == Stage::Attached => link,
            _ => return Ok(()),
        };
        let partial = self.assembly.take(&mut link.partial).map_or_else(
            || Partial::begin(transfer).inspect(|_| link.credit.spend()).map_err(malformed),
            Ok,
        )?;
        let event = match self.assembly.add(partial, (transfer, payload), &mut link.partial) {
            Ok(Some(Partial { id, is_settled, bytes, .. })) => {
                Event::Message(key, (!is_settled).then_some(id), bytes.into())
            }
            Ok(None) if transfer.aborted => Event::Drained(key),
            Ok(None) => {
                self.has_progressed = true;
                return Ok(());
            }
            Err(refusal) if refusal.condition == LinkError::MessageSizeExceeded.into() => {
                link.stage = Stage::Failed;
                Event::Overrun(key, refusal)
            }
            Err(refusal) => return Err(malformed(refusal)),
        };
        self.events.push_back(event);
        Ok(())
    }
}
