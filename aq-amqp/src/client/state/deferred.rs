//! Outcomes that a consumer tells its broker only after a delay.
//!
//! AMQP has no outcome that says "later". So a message that is snoozed, or is to be retried after a
//! chosen time, stays unsettled until then, and the broker gives it to nobody else meanwhile.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use fe2o3_amqp_types::messaging::{DeliveryState, Released};

#[derive(Debug)]
pub(super) struct Deferral {
    pub(super) state: DeliveryState,
    pub(super) until: Instant,
    /// Whether the message has a group, whose later members the broker would go on sending.
    pub(super) holds_back: bool,
}

/// The deferred outcomes of one attachment.
#[derive(Default)]
pub(super) struct Deferred {
    /// By time and delivery id.
    waiting: BTreeMap<(Instant, u32), Deferral>,
    members: usize,
    /// The ids of deliveries that are released as soon as no member waits.
    followers: VecDeque<u32>,
}

impl Deferred {
    pub(super) fn add(&mut self, id: u32, deferral: Deferral) {
        self.members += usize::from(deferral.holds_back);
        self.waiting.insert((deferral.until, id), deferral);
    }

    pub(super) fn add_follower(&mut self, id: u32) {
        self.followers.push_back(id);
    }

    /// Keeps the outcomes whose delivery ids pass the test.
    pub(super) fn retain(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.waiting.retain(|(_, id), _| is_kept(*id));
        self.followers.retain(|id| is_kept(*id));
        self.members = self.waiting.values().filter(|deferral| deferral.holds_back).count();
    }

    pub(super) fn next_at(&self) -> Option<Instant> {
        self.waiting.first_key_value().map(|((until, _), _)| *until)
    }

    /// Takes the first outcome that is due by this time, or by any time, with its delivery id.
    pub(super) fn pop(&mut self, due_by: Option<Instant>) -> Option<(u32, DeliveryState)> {
        if !self.holds_back()
            && let Some(id) = self.followers.pop_front()
        {
            return Some((id, Released {}.into()));
        }
        let is_due = |until| due_by.is_none_or(|time| until <= time);
        let first = self.waiting.first_entry().filter(|first| is_due(first.key().0))?;
        let ((_, id), deferral) = first.remove_entry();
        self.members -= usize::from(deferral.holds_back);
        Some((id, deferral.state))
    }

    /// Whether the consumer must ask for nothing, since what came might overtake a member of its group.
    pub(super) fn holds_back(&self) -> bool {
        self.members > 0
    }
}
