//! Time limits, heartbeats and deferred outcomes.
//!
//! Nearly every wait lasts for the broker's timeout, and the clock ticks at least that often. So a
//! wait that begins is never due before the next tick, and needs no timer of its own.

use std::time::{Duration, Instant};

use aq_core::{Error, ErrorKind, Result};

use super::links::{Link, Stage};
use super::recall::SWEEPS;
use super::{Mode, State};
use crate::client::broker::allowed_silence;
use crate::client::connection::Key;
use crate::client::errors::{silent, unavailable};
use crate::client::terminus::Node;

/// For how long a full receiver that nobody reads may hold up another in its session.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(1);

impl State {
    /// Does what is due, and sets when to call it again.
    pub(in crate::client) fn tick(&mut self) {
        self.due = self.now + self.settings.timeout;
        self.excuse_links();
        if let Err(error) = self.watch_connection() {
            self.lose_connection(error);
        }
        for key in Vec::from_iter(self.links.keys().copied()) {
            self.touch(key);
            match self.links.get(&key).map(|link| link.stage) {
                Some(Stage::Attached) => {
                    self.watch_drain(key);
                    self.settle_deferred(key);
                    self.watch_inbox(key);
                    if let Err(error) = self.watch_attached(key) {
                        self.lose_connection(error);
                        self.due = self.now;
                    }
                }
                Some(_) => self.watch_unattached(key),
                None => {}
            }
        }
    }

    /// A slow broker answers a link only when it has worked through the messages that were sent before.
    fn excuse_links(&mut self) {
        let Some((sent_at, answered_at)) = self.outcomes.take() else { return };
        let behind = self.links.values_mut().filter(|link| link.moved_at >= sent_at);
        behind.for_each(|link| link.excused_at = answered_at);
    }

    /// Since when the broker has had no reason to keep the link waiting.
    fn silent_since(&self, link: &Link) -> Instant {
        link.moved_at.max(link.excused_at).max(self.progressed_at)
    }

    /// Gives whether the time has come, and if not sees to a tick then.
    fn has_come(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.due = self.due.min(time);
        }
        time <= self.now
    }

    fn has_waited(&mut self, since: Instant) -> bool {
        self.has_come(since + self.settings.timeout)
    }

    fn watch_connection(&mut self) -> Result<()> {
        let Some(connection) = self.connection.as_mut().filter(|_| self.is_open) else {
            return Ok(());
        };
        self.due = connection.beat(self.now).map_or(self.due, |beat| beat.min(self.due));
        let is_asking = |stage| {
            matches!(
                stage,
                Stage::Preparing | Stage::Attaching | Stage::Suspending | Stage::Leaving
            )
        };
        let asked = self.links.values().filter(|link| is_asking(link.stage));
        let asked = asked.map(|link| self.silent_since(link));
        let timeout = self.settings.timeout;
        let heard_at = self.heard_at + (allowed_silence(timeout) - timeout);
        let since = asked.chain(self.closing_since).fold(heard_at, Instant::min);
        if self.has_waited(since) { Err(silent(timeout)) } else { Ok(()) }
    }

    /// Fails the calls that have waited too long for the link.
    fn watch_unattached(&mut self, key: Key) {
        let Some(link) = self.links.get(&key) else { return };
        let (now, timeout) = (self.now, self.settings.timeout);
        let error = match &link.error {
            Some(error) => unavailable(error),
            None if self.is_open => self.named(silent(timeout)),
            None => unavailable(&self.outage),
        };
        let opening = link.opening.as_ref().map(|(_, since)| *since);
        let probe = link.inbox.probe.as_ref().map(|probe| probe.made_at);
        if opening.is_some_and(|since| self.has_waited(since)) {
            self.refuse_opening(key, &error);
        }
        if probe.is_some_and(|since| self.has_waited(since)) {
            self.refuse_probe(key, &error);
        }
        self.refuse_waiting(key, &error, |request| request.made_at + timeout <= now);
        if let Some(oldest) = self.links.get(&key).and_then(|link| link.outbox.oldest()) {
            self.has_waited(oldest);
        }
    }

    fn watch_drain(&mut self, key: Key) {
        let (Some(link), Some(connection)) = (self.links.get(&key), &self.connection) else {
            return;
        };
        let (credit, _) = connection.credit(key);
        let again_at = link.inbox.drain_again_at.filter(|_| link.inbox.is_draining);
        if again_at.is_some_and(|time| self.has_come(time)) {
            self.drain(key, credit);
        }
    }

    /// Gives the deferred outcomes that are due, and sees to a tick for the next. That waits for the end
    /// of a recall, in which the broker has credit and would send a delivery out again behind later ones.
    pub(super) fn settle_deferred(&mut self, key: Key) {
        let link = self.links.get_mut(&key).filter(|link| !link.inbox.is_recalling());
        let (Some(link), Some(connection)) = (link, &mut self.connection) else { return };
        let deferred = &mut link.inbox.deferred;
        let held_back = deferred.holds_back();
        while let Some((id, state)) = deferred.pop(Some(self.now)) {
            connection.settle(key, id, state);
        }
        self.due = deferred.next_at().map_or(self.due, |time| time.min(self.due));
        if held_back && !deferred.holds_back() && self.settings.mode == Mode::Jms {
            self.sweep(key, SWEEPS, Vec::new());
        }
    }

    fn watch_inbox(&mut self, key: Key) {
        let (Some(link), Some(connection)) = (self.links.get_mut(&key), &self.connection) else {
            return;
        };
        // This side has paused the broker, whose silence is then no fault.
        if link.inbox.is_draining && connection.is_held(key) {
            link.moved_at = self.now;
        }
        let (session, Some(full_since)) = (link.session, link.inbox.full_since) else { return };
        self.due = self.due.min(self.now + LONGEST_HOLD);
        let mut others = self.links.iter().filter(|(of, it)| **of != key && it.session == session);
        if full_since + LONGEST_HOLD <= self.now && others.any(|(_, it)| it.inbox.is_waiting()) {
            self.recall(key, None);
        }
    }

    /// The error ends the connection.
    fn watch_attached(&mut self, key: Key) -> Result<()> {
        let Some(link) = self.links.get(&key) else { return Ok(()) };
        let (now, timeout) = (self.now, self.settings.timeout);
        let moved_at = self.silent_since(link);
        if !link.outbox.unsettled.is_empty() || link.inbox.is_draining {
            return if self.has_waited(moved_at) { Err(silent(timeout)) } else { Ok(()) };
        }
        let is_coordinator = matches!(link.node, Node::Coordinator);
        if !link.outbox.oldest().is_some_and(|oldest| self.has_waited(oldest.max(moved_at))) {
            return Ok(());
        }
        // Only the end of the connection would end its transactions.
        if is_coordinator {
            return Err(silent(timeout));
        }
        let text = format!("it has had no room for a message in {timeout:?}");
        let full = Error::new(ErrorKind::FlowControl, text);
        if self.settings.mode == Mode::Bridge {
            self.break_link(key, full);
        } else {
            self.refuse_waiting(key, &self.named(full), |it| it.made_at + timeout <= now);
            self.due = now;
        }
        Ok(())
    }
}
