//! Attaching and detaching.

use fe2o3_amqp_types::definitions::{
    AmqpError, Error, Handle, Role, SenderSettleMode, SessionError,
};
use fe2o3_amqp_types::performatives::{Attach, Detach};

use super::connection::{Connection, no_session};
use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::performatives::attach;
use super::session::no_link;
use super::transport::Shared;
use super::{Event, LinkId, Termini, error};

pub(super) enum Link {
    /// The peer's frame waits for its answer.
    Attaching(Box<Attach>),
    Incoming(Incoming),
    Outgoing(Outgoing),
    /// [`Event::Detach`] waits for its answer.
    Detaching(Leaving),
    /// This side has detached, and ignores the link until the peer has too.
    Detached,
}

pub(super) enum Leaving {
    Theirs { is_closing: bool },
    Ours(Error),
}

impl Link {
    pub(super) fn forget<T>(self, shared: &mut Shared<T>) {
        if let Link::Incoming(link) = self {
            link.forget(shared);
        }
    }
}

impl<T> Connection<T> {
    pub(super) fn link(&mut self, link: LinkId) -> Option<&mut Link> {
        self.sessions.get_mut(&link.channel)?.links.get_mut(&link.handle)
    }

    pub(super) fn on_attach(&mut self, channel: u16, attach: Attach) -> Result<(), Error> {
        let link = LinkId { channel, handle: attach.handle.0 };
        let most = self.shared.limits.links;
        let count: usize = self.sessions.values().map(|session| session.links.len()).sum();
        let session = self.sessions.get_mut(&channel).ok_or_else(|| no_session(channel))?;
        if session.links.contains_key(&link.handle) {
            return Err(error(
                SessionError::HandleInUse,
                format!("handle {} is in use", link.handle),
            ));
        }
        let too_many = || {
            error(AmqpError::ResourceLimitExceeded, format!("a connection may have {most} links"))
        };
        // A link that is refused takes room until the peer detaches it.
        if count >= most.saturating_mul(2) {
            return Err(too_many());
        }
        let attach = Box::new(attach);
        session.links.insert(link.handle, Link::Attaching(attach.clone()));
        if count >= most {
            self.answer_attach(link, Err(too_many()));
        } else {
            self.ask(Event::Attach(link, attach));
        }
        Ok(())
    }

    /// Answers [`Event::Attach`].
    pub(crate) fn attached(&mut self, link: LinkId, answer: Result<Termini, Error>) {
        self.note_answer();
        self.answer_attach(link, answer);
    }

    fn answer_attach(&mut self, link: LinkId, answer: Result<Termini, Error>) {
        let Some(session) = self.sessions.get_mut(&link.channel) else { return };
        let Some(state) = session.links.get_mut(&link.handle) else { return };
        let Link::Attaching(theirs) = state else { return };
        let we_send = theirs.role == Role::Receiver;
        let (Termini { source, target }, refusal) = match answer {
            Ok(termini) => (termini, None),
            Err(refusal) => (Termini { source: None, target: None }, Some(refusal)),
        };
        let is_presettled = theirs.snd_settle_mode == SenderSettleMode::Settled;
        let (name, mode) = (std::mem::take(&mut theirs.name), theirs.snd_settle_mode.clone());
        let mut ours = Attach { source, target, ..attach(name, link.handle, we_send, mode) };
        if we_send {
            ours.rcv_settle_mode = theirs.rcv_settle_mode.clone();
        } else {
            ours.max_message_size = Some(self.shared.limits.message_bytes as u64);
        }
        self.shared.write(link.channel, &ours);
        *state = if refusal.is_some() {
            let detach = Detach { handle: ours.handle, closed: true, error: refusal };
            self.shared.write(link.channel, &detach);
            Link::Detached
        } else if we_send {
            let default_outcome = ours.source.and_then(|source| source.default_outcome);
            Link::Outgoing(Outgoing::new(is_presettled, default_outcome))
        } else {
            let incoming = Incoming::new(theirs.initial_delivery_count.unwrap_or(0));
            self.shared.write(link.channel, &incoming.flow(link.handle, &session.window));
            Link::Incoming(incoming)
        };
    }

    pub(super) fn on_detach(&mut self, channel: u16, detach: &Detach) -> Result<(), Error> {
        let link = LinkId { channel, handle: detach.handle.0 };
        let session = self.sessions.get_mut(&channel).ok_or_else(|| no_session(channel))?;
        match session.links.get(&link.handle).ok_or_else(|| no_link(link.handle))? {
            Link::Detached => drop(session.links.remove(&link.handle)),
            _ => {
                let leaving = Leaving::Theirs { is_closing: detach.closed };
                self.leave(link, leaving, detach.error.is_none());
            }
        }
        Ok(())
    }

    /// Ends a link from this side. What the peer has not settled counts as failed.
    pub(crate) fn detach(&mut self, link: LinkId, reason: Error) {
        if let Some(Link::Incoming(_) | Link::Outgoing(_)) = self.link(link) {
            self.leave(link, Leaving::Ours(reason), false);
        }
    }

    fn leave(&mut self, link: LinkId, leaving: Leaving, is_orderly: bool) {
        let Some(session) = self.sessions.get_mut(&link.channel) else { return };
        // A link that closes because it has failed does not ask to end its subscription.
        let is_closing = is_orderly && matches!(leaving, Leaving::Theirs { is_closing: true });
        session.give_back(Some(link.handle), is_orderly, &mut self.shared);
        let detaching = Link::Detaching(leaving);
        if let Some(old) = session.links.insert(link.handle, detaching) {
            old.forget(&mut self.shared);
        }
        self.held_back.remove(&link);
        self.ask(Event::Detach { link, is_closing });
    }

    /// Answers [`Event::Detach`], with the reason if what the peer asked for could not be done.
    pub(crate) fn detached(&mut self, link: LinkId, failure: Option<Error>) {
        self.note_answer();
        let Some(session) = self.sessions.get_mut(&link.channel) else { return };
        let Some(state) = session.links.get_mut(&link.handle) else { return };
        let failure = failure.or(session.unstored.remove(&link.handle));
        let (closed, error) = match std::mem::replace(state, Link::Detached) {
            Link::Detaching(Leaving::Ours(reason)) => (true, Some(reason)),
            Link::Detaching(Leaving::Theirs { is_closing }) => {
                session.links.remove(&link.handle);
                (is_closing, failure)
            }
            other => return *state = other,
        };
        self.shared.write(link.channel, &Detach { handle: Handle(link.handle), closed, error });
    }
}
