//! All that a client knows, across its connections, as a state machine that does no I/O.
//!
//! A call changes the state at once and leaves a [`Reply`] for whatever has to wait. It only notes
//! what is wanted, and *touches* the links and transactions concerned. [`State::advance`] then does
//! for each of those whatever is possible by now. The broker's frames and the clock work in the same
//! way, so no step depends on the order in which things came about, or on who is still waiting.

mod clock;
mod deferred;
mod inbox;
mod links;
mod losses;
mod outbox;
mod recall;
#[cfg(any(test, fuzzing))]
pub(crate) mod simulation;
mod transactions;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use aq_core::{Error, ErrorKind, Result};
use fe2o3_amqp_types::performatives::Open;
use futures::channel::mpsc::UnboundedSender;

use super::connection::{Connection, Event, Greeting, Key, property};
use super::errors::{Reply, answer, closed, may_come_again, overrun, unavailable, unsupported};
use super::rabbitmq;
use crate::mapping::Product;
use crate::protocol::has;
pub(super) use inbox::Tag;
pub(super) use links::Job;
use links::Link;
use losses::Loss;
use outbox::Token;
use transactions::Transaction;

/// The group of the links that keep temporary destinations, which outlast their sessions.
const TEMPORARIES: Key = 0;

/// Whom a client serves, which decides what it does without a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Every call waits for the next connection. The client id is this client's alone.
    Jms,
    /// A receive whose wait has ended, and a close, report the outage instead.
    Adapter,
    /// Nothing is connected or attached again, because a runner does that and shows each failure.
    Bridge,
}

pub(super) struct Settings {
    pub(super) mode: Mode,
    pub(super) client_id: Option<String>,
    pub(super) timeout: Duration,
    pub(super) largest_message: usize,
}

/// What the broker said of itself when the latest connection opened.
pub(super) struct Peer {
    pub(super) product: Product,
    pub(super) open: Option<Box<Open>>,
}

impl Peer {
    pub(super) fn offers(&self, capability: &str) -> bool {
        self.open.as_ref().is_some_and(|open| has(&open.offered_capabilities, capability))
    }
}

#[derive(Default)]
struct Session {
    coordinator: Option<Key>,
    /// A transaction that was declared together with the last one's end, to save a round trip.
    spare: Option<Key>,
}

pub(super) struct State {
    pub(super) settings: Settings,
    pub(super) now: Instant,
    /// When [`tick`](Self::tick) is to be called next.
    pub(super) due: Instant,
    pub(super) peer: Peer,
    connection: Option<Connection<Token>>,
    /// Names the latest connection's host in errors.
    place: String,
    has_virtual_host: bool,
    is_open: bool,
    heard_at: Instant,
    /// When a long message last moved, behind which any answer may have had to wait.
    progressed_at: Instant,
    /// Of the outcomes since the last tick, when the earliest one's message was sent, and when the last came.
    outcomes: Option<(Instant, Instant)>,
    /// When the broker was asked to close.
    closing_since: Option<Instant>,
    /// Why there is no connection.
    outage: Error,
    /// Since when another connection has kept the client id from this client.
    id_taken_at: Option<Instant>,
    /// Whether that has lasted for the timeout, so that the other is hardly this client's own last one.
    has_lost_id: bool,
    pub(super) watchers: Vec<UnboundedSender<Error>>,
    last_key: Key,
    sessions: BTreeMap<Key, Session>,
    links: BTreeMap<Key, Link>,
    transactions: BTreeMap<Key, Transaction>,
    touched: VecDeque<Key>,
    /// The senders that have messages waiting, in the order of their turns.
    busy: VecDeque<Key>,
    pub(super) jobs: Vec<Job>,
    /// Those who wait for the output to be written: what is yet to be taken, and what was taken.
    unflushed: Vec<Reply>,
    flushing: Vec<Reply>,
    /// Whether the connection is to end once the links have.
    is_ending: bool,
    is_closed: bool,
    closers: Vec<Reply>,
}

impl State {
    pub(super) fn new(settings: Settings, now: Instant) -> Self {
        Self {
            settings,
            now,
            due: now,
            peer: Peer { product: Product::Other, open: None },
            connection: None,
            place: String::new(),
            has_virtual_host: false,
            is_open: false,
            heard_at: now,
            progressed_at: now,
            outcomes: None,
            closing_since: None,
            outage: unavailable("there is no connection to the broker"),
            id_taken_at: None,
            has_lost_id: false,
            watchers: Vec::new(),
            last_key: TEMPORARIES,
            sessions: BTreeMap::new(),
            links: BTreeMap::new(),
            transactions: BTreeMap::new(),
            touched: VecDeque::new(),
            busy: VecDeque::new(),
            jobs: Vec::new(),
            unflushed: Vec::new(),
            flushing: Vec::new(),
            is_ending: false,
            is_closed: false,
            closers: Vec::new(),
        }
    }

    pub(super) fn new_key(&mut self) -> Key {
        self.last_key += 1;
        self.last_key
    }

    fn touch(&mut self, key: Key) {
        if self.touched.back() != Some(&key) {
            self.touched.push_back(key);
        }
    }

    /// Does what has become possible. It follows every other call.
    pub(super) fn advance(&mut self) {
        while let Some(key) = self.touched.pop_front() {
            self.advance_link(key);
            self.advance_transaction(key);
        }
        if !self.is_ending || !self.links.is_empty() {
            return;
        }
        match &mut self.connection {
            Some(connection) if self.is_open => {
                if self.closing_since.is_none() {
                    self.closing_since = Some(self.now);
                    connection.close();
                }
            }
            _ => {
                self.watchers.clear();
                answer(self.closers.drain(..), &Ok(()));
            }
        }
    }

    /// Says which broker an error is about.
    pub(super) fn named(&self, error: Error) -> Error {
        error.context(&self.place)
    }

    /// Begins a connection, to the host that `place` names.
    pub(super) fn connect(&mut self, place: String, greeting: Greeting) {
        (self.place, self.has_virtual_host) = (place, greeting.virtual_host.is_some());
        self.connection = Some(Connection::new(greeting, self.settings.largest_message, self.now));
        self.heard_at = self.now;
    }

    /// Whether the connection has opened. It is an error if there is none.
    pub(super) fn has_opened(&self) -> Result<bool> {
        self.connection.as_ref().map(|_| self.is_open).ok_or_else(|| self.outage.clone())
    }

    pub(super) fn wants_connection(&self) -> bool {
        let holds_id = self.settings.mode == Mode::Jms && self.settings.client_id.is_some();
        holds_id || self.links.values().any(Link::wants_attaching)
    }

    /// Whether the client has ended, so that its task has nothing more to do.
    pub(super) fn is_over(&self) -> bool {
        self.is_ending && self.links.is_empty() && !self.is_open
    }

    /// Whether the task that has the socket, or would get one, has something to do.
    pub(super) fn has_work(&self) -> bool {
        self.connection.as_ref().is_none_or(Connection::has_output)
            || !(self.busy.is_empty() && self.unflushed.is_empty() && self.jobs.is_empty())
    }

    pub(super) fn wants_input(&self) -> bool {
        self.connection.as_ref().is_some_and(Connection::wants_input)
    }

    pub(super) fn receive(&mut self, bytes: &[u8]) {
        let Some(connection) = &mut self.connection else { return };
        connection.receive(bytes);
        self.heard_at = self.now;
        while let Some(connection) = &mut self.connection {
            if connection.take_progress() {
                self.progressed_at = self.now;
            }
            let Some(event) = connection.next_event().transpose() else { return };
            if let Err(error) = event.and_then(|event| self.on_event(event)) {
                self.lose_connection(error);
            }
        }
    }

    fn on_event(&mut self, event: Event<Token>) -> Result<()> {
        match event {
            Event::Opened(open) => self.on_opened(open)?,
            Event::Attached(key, answer) => self.on_attached(key, &answer),
            Event::Message(key, id, payload) => self.on_message(key, id, payload)?,
            Event::Drained(key) => self.touch(key),
            Event::Outcome(tokens, state) => self.on_outcome(tokens, state.as_ref())?,
            Event::TakenBack(key, first, last) => self.on_taken_back(key, first, last),
            Event::Overrun(key, cause) => self.break_link(key, overrun(cause)),
            Event::Ended(key, error, unsettled) => self.on_ended(key, error, unsettled),
            Event::Closed => {
                answer(self.unflushed.drain(..).chain(self.flushing.drain(..)), &Ok(()));
                (self.connection, self.is_open, self.outage) = (None, false, closed());
            }
        }
        Ok(())
    }

    fn on_opened(&mut self, open: Box<Open>) -> Result<()> {
        let product = Product::named(property(&open, "product").unwrap_or_default());
        if product == Product::RabbitMq {
            rabbitmq::check_version(property(&open, "version").unwrap_or_default())?;
        } else if self.has_virtual_host {
            return Err(unsupported("the URL names a virtual host, but it is not RabbitMQ"));
        }
        (self.peer, self.is_open) = (Peer { product, open: Some(open) }, true);
        (self.id_taken_at, self.has_lost_id) = (None, false);
        // The clock has heartbeats to send from now on.
        self.due = self.now;
        self.touched.extend(self.links.keys());
        Ok(())
    }

    /// Fills an empty buffer with the next bytes to send, if there are any. Once they are written,
    /// call [`flushed`](Self::flushed).
    pub(super) fn take_output(&mut self, buffer: &mut Vec<u8>) {
        self.transmit();
        self.advance();
        let Some(connection) = &mut self.connection else { return };
        if connection.take_progress() {
            self.progressed_at = self.now;
        }
        if let Err(error) = connection.take_output(buffer, self.now) {
            return self.lose_connection(error);
        }
        self.flushing.append(&mut self.unflushed);
        if buffer.is_empty() {
            self.flushed();
        }
    }

    pub(super) fn flushed(&mut self) {
        answer(self.flushing.drain(..), &Ok(()));
    }

    /// Ends the connection at once, if there is one.
    pub(super) fn lose_connection(&mut self, mut error: Error) {
        let Some(connection) = self.connection.take() else { return };
        // RabbitMQ refuses a virtual host by hanging up.
        if self.has_virtual_host && connection.awaits_open() {
            error = error.context("check that the virtual host exists and the user may use it");
        }
        self.outage = self.named(error);
        if !std::mem::take(&mut self.is_open) {
            return;
        }
        let error = self.outage.clone();
        self.jobs.clear();
        self.tell_watchers(&error);
        let unflushed = self.flushing.drain(..).chain(self.unflushed.drain(..));
        answer(unflushed, &Err(may_come_again(&error)));
        if self.closing_since.is_some() {
            answer(self.closers.drain(..), &Err(error.clone()));
        }
        let mut unsettled = connection.into_unsettled();
        for key in Vec::from_iter(self.links.keys().copied()) {
            let tokens = unsettled.remove(&key).unwrap_or_default();
            self.lose_link(key, Loss::Connection, &error, tokens);
        }
    }

    fn tell_watchers(&mut self, error: &Error) {
        self.watchers.retain(|watcher| watcher.unbounded_send(error.clone()).is_ok());
    }

    /// No host could be reached.
    pub(super) fn note_outage(&mut self, error: Error) {
        if error.kind() == ErrorKind::InUse
            && *self.id_taken_at.get_or_insert(self.now) + self.settings.timeout <= self.now
            && !std::mem::replace(&mut self.has_lost_id, true)
        {
            self.tell_watchers(&error);
        }
        for key in Vec::from_iter(self.links.keys().copied()) {
            self.note_failure(key, &error);
        }
        self.outage = error;
    }

    pub(super) fn begin_session(&mut self) -> Key {
        let key = self.new_key();
        if !self.is_closed {
            self.sessions.insert(key, Session::default());
        }
        key
    }

    /// Rolls back what is open in the session. Its senders and receivers stay.
    pub(super) fn leave_session(&mut self, key: Key) {
        if let Some(coordinator) = self.sessions.remove(&key).and_then(|it| it.coordinator) {
            self.roll_back_all(coordinator);
            self.close_link(coordinator, None);
        }
    }

    /// Closes the session's links without waiting for what was taken from them. `reply` makes the
    /// place for each link's answer.
    pub(super) fn close_session(&mut self, session: Key, reply: &mut dyn FnMut() -> Reply) {
        self.leave_session(session);
        let own = self.links.iter().filter(|(_, link)| link.session == session);
        for key in Vec::from_iter(own.map(|(key, _)| *key)) {
            self.fail_taken(key);
            self.close_link(key, Some(reply()));
        }
    }

    /// No new link will be asked for, so the connection ends when the last has.
    pub(super) fn abandon(&mut self) {
        self.is_ending = true;
    }

    /// Closes every session, and then the connection, with which the temporary destinations go.
    pub(super) fn close(&mut self, reply: &mut dyn FnMut() -> Reply) {
        (self.is_ending, self.is_closed) = (true, true);
        for (_, link) in self.links.extract_if(.., |_, link| link.session == TEMPORARIES) {
            answer(link.opening.map(|(reply, _)| reply), &Err(closed()));
            answer(link.closing.into_iter().flatten(), &Ok(()));
        }
        let mut sessions = Vec::from_iter(self.links.values().map(|link| link.session));
        sessions.sort_unstable();
        sessions.dedup();
        sessions.into_iter().for_each(|session| self.close_session(session, reply));
        self.sessions.clear();
        self.closers.push(reply());
    }

    /// The client's task has ended, so no connection will follow.
    pub(super) fn shut_down(&mut self) {
        self.lose_connection(unavailable("the client was shut down"));
        self.is_closed = true;
        self.sessions.clear();
        self.watchers.clear();
        let error = self.outage.clone();
        for key in Vec::from_iter(self.links.keys().copied()) {
            self.give_up(key, &error);
        }
    }
}
