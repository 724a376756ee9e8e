//! What a link has received, and the credit for more.
//!
//! A delivery is *ready* until the application takes it, and then *taken* until it is settled.
//! `recall.rs` gives deliveries back.
//!
//! Two things bound the bytes that are ready. Credit is given for as many messages as would fit if
//! they were as large as the latest. If they turn out larger, the session's window is held shut.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use aq_core::{Error, Result};
use bytes::Bytes;
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Released};

use super::deferred::{Deferral, Deferred};
use super::links::{Link, Stage};
use super::recall::Recall;
use super::{Mode, State};
use crate::client::connection::Key;
use crate::client::errors::{Reply, answer, closed, is_lasting};
use crate::client::errors::{lease_lost, protocol_error, unsupported};
use crate::mapping::Product;

const CREDIT_BYTES: usize = 16 << 20;
const FULL_BYTES: usize = 32 << 20;
/// The credit while nothing is known of the messages' size.
const FIRST_CREDIT: u32 = 16;
/// How many deliveries past its credit a broker is forgiven, as some overshoot a drain.
const MAX_OVERSHOOT: usize = 64;
/// A drain that finds ActiveMQ Classic dispatching makes it dispatch too much, and the surplus would
/// overtake what a recall gives back. So a recall waits until the link has been quiet for this long,
/// but for no longer than `ACTIVEMQ_PATIENCE` in all.
const ACTIVEMQ_QUIET: Duration = Duration::from_millis(100);
pub(super) const ACTIVEMQ_PATIENCE: Duration = Duration::from_secs(1);
/// Artemis ignores a drain that comes as it finishes the last, so one is repeated this often until it is answered.
pub(super) const DRAIN_REPEAT: Duration = Duration::from_millis(250);

/// Names a delivery that was taken.
#[derive(Clone, Copy, Debug)]
pub(in crate::client) struct Tag {
    pub(super) link: Key,
    /// Its place among all that the link has ever received.
    pub(super) number: u64,
}

/// An id is that of the delivery at the broker, and is absent if that wants no outcome.
#[derive(Default)]
pub(super) struct Inbox {
    prefetch: u32,
    received: u64,
    pub(super) ready: VecDeque<(u64, Option<u32>, Bytes)>,
    pub(super) ready_bytes: usize,
    /// The size of the largest of the latest messages.
    recent_size: Option<usize>,
    /// Since when it has been full with nothing taken.
    pub(super) full_since: Option<Instant>,
    pub(super) taken: BTreeMap<u64, Option<u32>>,
    /// How many that were taken are part of a transaction.
    pub(super) enlisted: usize,
    pub(super) deferred: Deferred,
    pub(super) recall: Option<Recall>,
    /// After a recall there is no credit until a receive asks for it.
    pub(super) is_paused: bool,
    pub(super) is_draining: bool,
    /// When to repeat the drain.
    pub(super) drain_again_at: Option<Instant>,
    /// A receive that waits for a message.
    wanted: Option<Reply>,
    pub(super) probe: Option<Probe>,
}

/// A receive whose wait has ended, and that asks whether the broker has a message now.
pub(super) struct Probe {
    reply: Reply,
    pub(super) made_at: Instant,
    /// An earlier drain says nothing of what the broker has got since.
    has_own_drain: bool,
}

impl Inbox {
    pub(super) fn new(prefetch: u32) -> Self {
        Self { prefetch, ..Self::default() }
    }

    pub(super) fn has_taken(&self) -> bool {
        !self.taken.is_empty() || self.enlisted > 0
    }

    pub(super) fn is_recalling(&self) -> bool {
        self.recall.is_some()
    }

    fn is_wanted(&self) -> bool {
        self.wanted.as_ref().is_some_and(|reply| !reply.is_closed())
    }

    /// Whether somebody waits for what the broker has yet to send.
    pub(super) fn is_waiting(&self) -> bool {
        self.is_wanted() || self.is_draining
    }

    pub(super) fn refuse(&mut self, error: &Error) {
        self.wake(&Err(error.clone()));
    }

    fn wake(&mut self, result: &Result<()>) {
        let probe = self.probe.take().map(|probe| probe.reply);
        answer(self.wanted.take().into_iter().chain(probe), result);
    }

    /// The attachment has ended, and the broker has taken back all that it delivered.
    pub(super) fn void(&mut self) {
        let Self { prefetch, received, is_paused, wanted, probe, recall, .. } =
            std::mem::take(self);
        answer(recall.into_iter().flat_map(|recall| recall.replies), &Ok(()));
        let probe = probe.map(|probe| Probe { has_own_drain: false, ..probe });
        *self = Self { prefetch, received, is_paused, wanted, probe, ..Self::default() };
    }

    /// How many messages may be ready or on their way.
    fn room(&self) -> u32 {
        let is_asked = self.is_wanted() || self.probe.is_some();
        if self.deferred.holds_back() || (self.is_paused && !is_asked) {
            return 0;
        }
        let fitting = |size: usize| u32::try_from(CREDIT_BYTES / size.max(1)).unwrap_or(u32::MAX);
        let most = self.recent_size.map_or(FIRST_CREDIT, fitting).max(1);
        self.prefetch.min(most).max(is_asked.into())
    }
}

impl State {
    pub(super) fn on_message(
        &mut self,
        key: Key,
        mut id: Option<u32>,
        payload: Bytes,
    ) -> Result<()> {
        let (Some(link), Some(connection)) = (self.links.get_mut(&key), &mut self.connection)
        else {
            return Ok(());
        };
        (link.moved_at, link.failures) = (self.now, 0);
        let inbox = &mut link.inbox;
        let held = inbox.ready.len() + inbox.recall.as_ref().map_or(0, |recall| recall.arrivals);
        if held > MAX_OVERSHOOT.saturating_add(inbox.prefetch as usize) {
            return Err(protocol_error("it sends without credit"));
        }
        if let Some(copy) = id.take_if(|_| !link.node.takes_messages()) {
            connection.settle(key, copy, Accepted {}.into());
        }
        inbox.received += 1;
        inbox.recent_size = inbox.recent_size.map(|size| size - size / 8).max(Some(payload.len()));
        if let (Some(recall), Some(id)) = (&mut inbox.recall, id) {
            recall.arrivals += 1;
            recall.returning.insert(inbox.received, (id, Released {}.into()));
        } else {
            inbox.ready_bytes += payload.len();
            inbox.ready.push_back((inbox.received, id, payload));
        }
        self.touch(key);
        Ok(())
    }

    /// Forgets deliveries that the broker will send again, here or to another consumer.
    pub(super) fn on_taken_back(&mut self, key: Key, first: u32, last: u32) {
        let Some(Link { inbox, .. }) = self.links.get_mut(&key) else { return };
        let is_kept = |id: u32| id.wrapping_sub(first) > last.wrapping_sub(first);
        inbox.ready.retain(|(_, id, _)| id.is_none_or(is_kept));
        inbox.ready_bytes = inbox.ready.iter().map(|(.., payload)| payload.len()).sum();
        inbox.taken.retain(|_, id| id.is_none_or(is_kept));
        inbox.deferred.retain(is_kept);
        if let Some(recall) = &mut inbox.recall {
            recall.returning.retain(|_, (id, _)| is_kept(*id));
        }
        self.settle_deferred(key);
        self.touch(key);
    }

    /// Takes a message that is ready, and lets a link that was recalled have credit again.
    pub(in crate::client) fn take(&mut self, key: Key) -> Option<(Bytes, Tag)> {
        self.touch(key);
        let inbox = &mut self.links.get_mut(&key).filter(|link| link.closing.is_none())?.inbox;
        inbox.is_paused = false;
        let (number, id, payload) = inbox.ready.pop_front()?;
        inbox.ready_bytes -= payload.len();
        inbox.full_since = inbox.full_since.map(|_| self.now);
        inbox.taken.insert(number, id);
        Some((payload, Tag { link: key, number }))
    }

    /// Undoes the latest [`take`](Self::take).
    pub(in crate::client) fn put_back(&mut self, tag: Tag, payload: Bytes) {
        let (Ok(id), Some(link)) = (self.untake(tag), self.links.get_mut(&tag.link)) else {
            return;
        };
        match id.filter(|_| link.inbox.is_recalling() || link.closing.is_some()) {
            Some(id) => self.recall_as(tag, id, Released {}.into()),
            None => {
                link.inbox.ready_bytes += payload.len();
                link.inbox.ready.push_front((tag.number, id, payload));
            }
        }
        self.touch(tag.link);
    }

    /// The reply comes when a message is ready. With `is_probe`, it also comes when the broker has
    /// said that it has none.
    pub(in crate::client) fn want(&mut self, key: Key, is_probe: bool, reply: Reply) {
        let Some(link) = self.links.get_mut(&key).filter(|link| link.closing.is_none()) else {
            return answer([reply], &Err(closed()));
        };
        let is_hasty = is_probe && self.settings.mode != Mode::Jms;
        let is_told = |error: &&Error| {
            is_hasty || link.stage == Stage::Dead || is_lasting(error) || self.has_lost_id
        };
        if let Some(error) = link.error.as_ref().filter(is_told) {
            return answer([reply], &Err(error.clone()));
        }
        if is_probe {
            link.inbox.probe = Some(Probe { reply, made_at: self.now, has_own_drain: false });
        } else {
            link.inbox.wanted = Some(reply);
        }
        self.touch(key);
    }

    pub(super) fn refuse_probe(&mut self, key: Key, error: &Error) {
        let probe = self.links.get_mut(&key).and_then(|link| link.inbox.probe.take());
        answer(probe.map(|probe| probe.reply), &Err(error.clone()));
    }

    pub(in crate::client) fn is_taken(&self, tag: Tag) -> bool {
        self.links.get(&tag.link).is_some_and(|link| link.inbox.taken.contains_key(&tag.number))
    }

    /// Ends the application's hold on a delivery, and gives its id.
    pub(super) fn untake(&mut self, tag: Tag) -> Result<Option<u32>> {
        let link = self.links.get_mut(&tag.link).ok_or_else(lease_lost)?;
        let id = link.inbox.taken.remove(&tag.number).ok_or_else(lease_lost)?;
        if link.closing.is_some() {
            self.touch(tag.link);
        }
        Ok(id)
    }

    /// The reply comes when the outcome has been written.
    pub(in crate::client) fn settle(
        &mut self,
        tag: Tag,
        state: DeliveryState,
        reply: Option<Reply>,
    ) {
        let is_refusal =
            matches!(&state, DeliveryState::Modified(how) if how.undeliverable_here == Some(true));
        // These would delete or dead-letter the message. Unsettled, it goes back when the link ends.
        let is_left =
            is_refusal && matches!(self.peer.product, Product::RabbitMq | Product::ActiveMq);
        let comes_again = !is_refusal && (state.is_released() || state.is_modified());
        match (self.untake(tag), &mut self.connection) {
            // In JMS, a message that comes again keeps its place.
            (Ok(Some(id)), _) if comes_again && self.settings.mode == Mode::Jms => {
                self.recall_as(tag, id, state);
                self.recall(tag.link, reply);
            }
            (Ok(Some(id)), Some(connection)) if !is_left => {
                connection.settle(tag.link, id, state);
                self.unflushed.extend(reply);
            }
            (result, _) => answer(reply, &result.map(drop)),
        }
    }

    /// Gives the outcome at `until`. With `holds_back`, the link asks for no message until then.
    pub(in crate::client) fn defer(
        &mut self,
        tag: Tag,
        state: DeliveryState,
        until: Instant,
        holds_back: bool,
    ) -> Result<()> {
        let keeps_group = holds_back && self.settings.mode == Mode::Jms;
        // ActiveMQ Classic would put the message behind the later members that went back before it.
        if keeps_group && self.peer.product == Product::ActiveMq {
            self.settle(tag, state, None);
            let text = "ActiveMQ Classic cannot keep the place of a group's member that waits, so \
                        the message was handed back at once";
            return Err(unsupported(text));
        }
        if let (Some(id), Some(link)) = (self.untake(tag)?, self.links.get_mut(&tag.link)) {
            link.inbox.deferred.add(id, Deferral { state, until, holds_back });
            self.due = self.due.min(until);
            // The group's next member may be on its way already.
            if keeps_group {
                self.recall(tag.link, None);
            }
        }
        Ok(())
    }

    /// Leaves what was taken from the link to the broker, which takes it back when the link ends.
    pub(in crate::client) fn forsake_taken(&mut self, key: Key) {
        self.links.get_mut(&key).into_iter().for_each(|link| link.inbox.taken.clear());
    }

    /// Has the broker send up to `credit` messages, and give up the rest of that credit.
    pub(super) fn drain(&mut self, key: Key, credit: u32) {
        let (Some(link), Some(connection)) = (self.links.get_mut(&key), &mut self.connection)
        else {
            return;
        };
        let again_at = (self.peer.product == Product::Artemis).then(|| self.now + DRAIN_REPEAT);
        (link.inbox.is_draining, link.inbox.drain_again_at) = (true, again_at);
        self.due = again_at.map_or(self.due, |time| time.min(self.due));
        if credit > 0 {
            connection.grant(key, credit, true);
        }
    }

    /// Answers those who wait, ends a recall, and keeps the credit at what there is room for.
    pub(super) fn advance_inbox(&mut self, key: Key) {
        let (Some(link), Some(connection)) = (self.links.get_mut(&key), &mut self.connection)
        else {
            return;
        };
        let (inbox, (credit, is_arriving)) = (&mut link.inbox, connection.credit(key));
        let is_full = inbox.ready_bytes >= FULL_BYTES;
        if is_full != inbox.full_since.is_some() {
            connection.hold(key, is_full);
            inbox.full_since = is_full.then_some(self.now);
            self.due = self.due.min(self.now + super::clock::LONGEST_HOLD);
        }
        if credit == 0 && !is_arriving {
            let was_draining = std::mem::take(&mut inbox.is_draining);
            let probe = inbox.probe.take_if(|probe| probe.has_own_drain);
            answer(probe.map(|probe| probe.reply), &Ok(()));
            if let Some(recall) = inbox.recall.take() {
                self.end_recall(key, recall, was_draining);
                return self.advance_inbox(key);
            }
        }
        if !inbox.ready.is_empty() {
            inbox.wake(&Ok(()));
        }
        let is_pointless = inbox.deferred.holds_back();
        let probe = inbox.probe.take_if(|probe| is_pointless || probe.reply.is_closed());
        answer(probe.map(|probe| probe.reply), &Ok(()));
        if inbox.is_draining {
            return;
        }
        let room = if link.closing.is_some() { 0 } else { inbox.room() };
        if let Some(recall) = &inbox.recall
            && self.peer.product == Product::ActiveMq
            && link.closing.is_none()
        {
            let start = (link.moved_at + ACTIVEMQ_QUIET).min(recall.began_at + ACTIVEMQ_PATIENCE);
            if start > self.now {
                self.due = self.due.min(start);
                return;
            }
        }
        let drained = match &mut inbox.probe {
            _ if inbox.recall.is_some() => credit,
            Some(probe) => {
                probe.has_own_drain = true;
                credit.max(room)
            }
            None => {
                let held = u32::try_from(inbox.ready.len()).unwrap_or(u32::MAX);
                let held = held.saturating_add(is_arriving.into());
                if room > 0 && held.saturating_add(credit) <= room / 2 {
                    connection.grant(key, room - held, false);
                    link.moved_at = self.now;
                }
                return;
            }
        };
        link.moved_at = self.now;
        self.drain(key, drained);
    }
}
