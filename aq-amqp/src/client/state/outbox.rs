//! The messages that a link has yet to send, and the outcomes of those that it has sent.

use std::collections::VecDeque;
use std::time::Instant;

use aq_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use fe2o3_amqp_types::messaging::DeliveryState;

use super::State;
use super::links::Stage;
use crate::client::connection::Key;
use crate::client::errors::{Reply, answer, closed, rejection, unavailable};
use crate::client::rabbitmq;
use crate::client::terminus::Node;
use crate::mapping::Product;

#[derive(Default)]
pub(super) struct Outbox {
    /// The messages of which the broker has seen nothing.
    waiting: VecDeque<Request>,
    /// When each of those that wait for their outcome was sent. Outcomes are taken to come in order.
    pub(super) unsettled: VecDeque<Instant>,
    /// Whether the link is among those that take turns at sending.
    is_busy: bool,
    pub(super) largest_message: Option<u64>,
}

pub(super) struct Request {
    payload: Bytes,
    pub(super) token: Token,
    pub(super) made_at: Instant,
}

/// What a message was sent for. Each key is that of a transaction.
pub(super) enum Token {
    Send(Reply, Option<Key>),
    Declare(Key),
    Discharge(Key),
}

impl Token {
    pub(super) fn transaction(&self) -> Option<Key> {
        match self {
            Self::Send(_, transaction) => *transaction,
            Self::Declare(key) | Self::Discharge(key) => Some(*key),
        }
    }

    /// Whether its caller has gone. A transaction must not commit without one of its sends.
    fn is_dropped(&self) -> bool {
        matches!(self, Self::Send(reply, None) if reply.is_closed())
    }
}

impl Outbox {
    pub(super) fn has_waiting(&self) -> bool {
        self.oldest().is_some()
    }

    /// Since when a message has been waiting.
    pub(super) fn oldest(&self) -> Option<Instant> {
        self.waiting.iter().find(|it| !it.token.is_dropped()).map(|request| request.made_at)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unsettled.is_empty() && !self.has_waiting()
    }
}

impl State {
    /// The link's limit on a message, if one of this size is past it.
    pub(in crate::client) fn exceeded_limit(&self, key: Key, size: usize) -> Option<u64> {
        self.links.get(&key)?.outbox.largest_message.filter(|most| size as u64 > *most)
    }

    pub(in crate::client) fn send(
        &mut self,
        key: Key,
        payload: Bytes,
        transaction: Option<Key>,
        reply: Reply,
    ) {
        if let Some(Err(error)) = transaction.map(|it| self.count_send(it)) {
            return answer([reply], &Err(error));
        }
        let token = Token::Send(reply, transaction);
        match self.links.get(&key) {
            Some(link) if link.closing.is_none() => self.queue(key, payload, token),
            _ => self.conclude(token, Err(closed())),
        }
    }

    pub(super) fn queue(&mut self, key: Key, payload: Bytes, token: Token) {
        let Some(link) = self.links.get_mut(&key) else {
            return self.conclude(token, Err(closed()));
        };
        if let Some(error) = link.error.as_ref().filter(|_| link.stage == Stage::Dead) {
            let error = unavailable(error);
            return self.conclude(token, Err(error));
        }
        link.outbox.waiting.push_back(Request { payload, token, made_at: self.now });
        if !std::mem::replace(&mut link.outbox.is_busy, true) {
            self.busy.push_back(key);
        }
        if link.stage != Stage::Attached {
            self.touch(key);
        }
    }

    /// Hands messages to the connection for as long as it takes them, one from each link in turn.
    pub(super) fn transmit(&mut self) {
        let Some(connection) = &mut self.connection else { return };
        connection.resume_sending();
        let mut blocked = VecDeque::new();
        while let Some(key) = self.busy.pop_front() {
            let Some(link) = self.links.get_mut(&key) else { continue };
            let can_send = self.connection.as_ref().is_some_and(|it| it.can_send(key));
            let waiting = &mut link.outbox.waiting;
            match waiting.pop_front_if(|request| can_send || request.token.is_dropped()) {
                Some(request) => {
                    self.busy.push_back(key);
                    self.start(key, request);
                }
                None if waiting.is_empty() => {
                    link.outbox.is_busy = false;
                    self.touch(key);
                }
                None => blocked.push_back(key),
            }
        }
        self.busy.extend(blocked);
    }

    fn start(&mut self, key: Key, Request { payload, token, .. }: Request) {
        let state = match &token {
            _ if token.is_dropped() => return,
            Token::Send(_, Some(transaction)) => match self.state_in(*transaction, None) {
                Ok(state) => Some(state),
                Err(error) => return self.conclude(token, Err(error)),
            },
            _ => None,
        };
        let size = payload.len();
        if let Some(most) = self.exceeded_limit(key, size) {
            let text = format!("the message has {size} bytes, and it takes {most} at most");
            let error = self.named(Error::new(ErrorKind::LimitExceeded, text));
            return self.conclude(token, Err(error));
        }
        let (Some(link), Some(connection)) = (self.links.get_mut(&key), &mut self.connection)
        else {
            return;
        };
        link.moved_at = self.now;
        if matches!(link.node, Node::Management { .. }) {
            connection.send(key, payload, state, None);
            return self.conclude(token, Ok(()));
        }
        link.outbox.unsettled.push_back(self.now);
        connection.send(key, payload, state, Some(token));
    }

    /// The error ends the connection.
    pub(super) fn on_outcome(
        &mut self,
        tokens: Vec<(Key, Token)>,
        state: Option<&DeliveryState>,
    ) -> Result<()> {
        let mut verdict = Ok(());
        for (key, token) in tokens {
            let Some(link) = self.links.get_mut(&key) else { continue };
            let sent_at = link.outbox.unsettled.pop_front().unwrap_or(self.now);
            let earliest = self.outcomes.map_or(sent_at, |(earliest, _)| earliest.min(sent_at));
            self.outcomes = Some((earliest, self.now));
            (link.moved_at, link.failures) = (self.now, 0);
            let own = match (&link.node, state) {
                (Node::Target(target), Some(state)) if self.peer.product == Product::RabbitMq => {
                    rabbitmq::result_of(state, target)
                }
                (node, Some(DeliveryState::Rejected(rejected))) => {
                    rejected.error.as_ref().and_then(|cause| node.deletion_in(cause)).map(Err)
                }
                _ => None,
            };
            if link.closing.is_some() {
                self.touch(key);
            }
            match token {
                Token::Declare(transaction) => self.on_declared(transaction, state),
                Token::Discharge(transaction) => {
                    verdict = verdict.and(self.on_discharged(transaction, state));
                }
                Token::Send(..) => {
                    let result = own.unwrap_or_else(|| result_of(state));
                    self.conclude(token, result.map_err(|error| self.named(error)));
                }
            }
        }
        verdict
    }

    /// Ends a message's way. For a declare or a discharge, `result` is always an error.
    pub(super) fn conclude(&mut self, token: Token, result: Result<()>) {
        match token {
            Token::Send(reply, None) => answer([reply], &result),
            Token::Send(reply, Some(key)) => answer([reply], &self.count_outcome(key, result)),
            Token::Declare(key) | Token::Discharge(key) => self.finish_transaction(key, result),
        }
    }

    /// The link was lost while these messages had no outcome.
    pub(super) fn lose_sends(&mut self, key: Key, error: &Error, unsettled: Vec<Token>) {
        let Some(link) = self.links.get_mut(&key) else { return };
        link.outbox.unsettled.clear();
        let unknown = |what| Error::new(ErrorKind::OutcomeUnknown, format!("{what}: {error}"));
        // Some brokers refuse a message that is too large by ending the link.
        let is_blamed = error.kind() == ErrorKind::LimitExceeded && unsettled.len() == 1;
        for token in unsettled {
            let verdict = match token {
                Token::Declare(transaction) => {
                    self.declare_again(transaction, error);
                    continue;
                }
                Token::Discharge(_) => unknown("the transaction may or may not have committed"),
                Token::Send(..) if is_blamed => error.clone(),
                Token::Send(..) => unknown("the message may or may not have arrived"),
            };
            self.conclude(token, Err(verdict));
        }
    }

    /// Fails some of the messages that have not left.
    pub(super) fn refuse_waiting(
        &mut self,
        key: Key,
        error: &Error,
        is_meant: impl Fn(&Request) -> bool,
    ) {
        let Some(link) = self.links.get_mut(&key) else { return };
        let (refused, kept): (VecDeque<_>, _) =
            std::mem::take(&mut link.outbox.waiting).into_iter().partition(is_meant);
        link.outbox.waiting = kept;
        for request in refused {
            self.conclude(request.token, Err(error.clone()));
        }
        self.touch(key);
    }
}

/// The result of a send by the standard.
pub(super) fn result_of(state: Option<&DeliveryState>) -> Result<()> {
    match state {
        Some(DeliveryState::Accepted(_)) => Ok(()),
        Some(DeliveryState::Rejected(rejected)) => Err(rejection(rejected.error.clone())),
        Some(DeliveryState::Released(_) | DeliveryState::Modified(_)) => {
            Err(unavailable("it handed the message back"))
        }
        _ => Err(Error::new(ErrorKind::OutcomeUnknown, "it did not say if it took the message")),
    }
}
