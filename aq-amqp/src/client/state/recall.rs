//! Giving deliveries back so that they come again in their order.
//!
//! A broker would send one that is given back straight out again, behind those that are on their way.
//! So a *recall* first has the broker drain the credit, and gathers all that arrives meanwhile.
//!
//! After a drain, two races in Artemis can still put a later message first. It may choose one for the
//! link just as it gives up the credit, and keep that for the next credit. And if it reads the drain, the
//! outcomes and new credit at once, it may use the credit before it has heeded the outcomes. So there a
//! *sweep* follows: a recall that drains a credit of one. A sweep that brings nothing may have met both
//! races, and is repeated once. What Artemis chooses after that, it chooses with all back in their places.

use std::collections::BTreeMap;
use std::time::Instant;

use fe2o3_amqp_types::messaging::{DeliveryState, Released};

use super::State;
use super::inbox::Tag;
use super::links::Stage;
use crate::client::connection::Key;
use crate::client::errors::{Reply, answer, failed_attempt};
use crate::mapping::Product;

/// How many sweeps may follow a recall.
pub(super) const SWEEPS: u8 = 2;

pub(super) struct Recall {
    pub(super) began_at: Instant,
    pub(super) returning: BTreeMap<u64, (u32, DeliveryState)>,
    /// How many have arrived since it began.
    pub(super) arrivals: usize,
    pub(super) replies: Vec<Reply>,
    /// If this is a sweep, how many more may follow it.
    sweeps_left: Option<u8>,
}

impl Recall {
    fn new(began_at: Instant) -> Self {
        let (returning, arrivals, replies, sweeps_left) = Default::default();
        Self { began_at, returning, arrivals, replies, sweeps_left }
    }

    /// How many sweeps may follow it, on a link that has or has not been drained.
    fn sweeps_to_follow(&self, is_drained: bool) -> u8 {
        match self.sweeps_left {
            Some(left) if self.returning.is_empty() => left,
            // The sweep spent its credit on a message, and the application gave back none meanwhile.
            Some(_) if self.returning.len() == self.arrivals => 0,
            _ if is_drained && !self.returning.is_empty() => SWEEPS,
            _ => 0,
        }
    }
}

impl State {
    /// Begins a recall of what is ready. The reply comes when all has been given back.
    pub(in crate::client) fn recall(&mut self, key: Key, reply: Option<Reply>) {
        let Some(link) = self.links.get_mut(&key).filter(|link| link.node.takes_messages()) else {
            return answer(reply, &Ok(()));
        };
        let inbox = &mut link.inbox;
        inbox.is_paused = true;
        if link.stage != Stage::Attached {
            return answer(reply, &Ok(()));
        }
        let recall = inbox.recall.get_or_insert(Recall::new(self.now));
        recall.replies.extend(reply);
        inbox.ready.retain(|(number, id, payload)| {
            let Some(id) = *id else { return true };
            recall.returning.insert(*number, (id, Released {}.into()));
            inbox.ready_bytes -= payload.len();
            false
        });
        self.touch(key);
    }

    /// Adds a delivery to its link's recall, with this outcome.
    pub(super) fn recall_as(&mut self, tag: Tag, id: u32, state: DeliveryState) {
        if self.links.get(&tag.link).is_some_and(|link| !link.inbox.is_recalling()) {
            self.recall(tag.link, None);
        }
        let recall = self.links.get_mut(&tag.link).and_then(|link| link.inbox.recall.as_mut());
        if let Some(recall) = recall {
            recall.returning.insert(tag.number, (id, state));
        }
    }

    /// Recalls these deliveries as failed attempts, with all that is ready on their links.
    pub(in crate::client) fn hand_back(&mut self, tags: &[Tag], reply: &mut dyn FnMut() -> Reply) {
        let mut links = Vec::new();
        for tag in tags {
            if let Ok(Some(id)) = self.untake(*tag) {
                self.recall_as(*tag, id, failed_attempt());
                links.extend(Some(tag.link).filter(|link| !links.contains(link)));
            }
        }
        links.into_iter().for_each(|link| self.recall(link, Some(reply())));
    }

    /// Recalls all that was taken from the link, as failed attempts.
    pub(super) fn fail_taken(&mut self, key: Key) {
        let Some(link) = self.links.get_mut(&key) else { return };
        for (number, id) in std::mem::take(&mut link.inbox.taken) {
            id.into_iter()
                .for_each(|id| self.recall_as(Tag { link: key, number }, id, failed_attempt()));
        }
    }

    /// Gives back what a recall has gathered, once the link has no credit left.
    pub(super) fn end_recall(&mut self, key: Key, recall: Recall, was_draining: bool) {
        let (Some(link), Some(connection)) = (self.links.get_mut(&key), &mut self.connection)
        else {
            return;
        };
        let sweeps = recall.sweeps_to_follow(was_draining || connection.was_credit_given_up(key));
        let deferred = &mut link.inbox.deferred;
        // RabbitMQ sends deliveries again in the order in which they went back, so those
        // behind a member that waits must wait with it.
        let follows = self.peer.product == Product::RabbitMq && deferred.holds_back();
        for (id, state) in recall.returning.into_values() {
            if follows && state.is_released() {
                deferred.add_follower(id);
            } else {
                connection.settle(key, id, state);
            }
        }
        self.sweep(key, sweeps, recall.replies);
        self.settle_deferred(key);
    }

    /// Begins the first of up to `count` sweeps, if the broker is Artemis. The link must have no credit.
    /// The replies come after the last.
    pub(super) fn sweep(&mut self, key: Key, count: u8, replies: Vec<Reply>) {
        let is_needed = count > 0 && self.peer.product == Product::Artemis;
        let Some(link) =
            self.links.get_mut(&key).filter(|link| is_needed && link.closing.is_none())
        else {
            return self.unflushed.extend(replies);
        };
        let sweeps_left = Some(count - 1);
        link.inbox.recall = Some(Recall { replies, sweeps_left, ..Recall::new(self.now) });
        link.moved_at = self.now;
        self.drain(key, 1);
    }
}
