//! Outcomes that a consumer tells its broker only after a delay.
//!
//! AMQP has no outcome that says "later". So a message that is snoozed, or is to be retried after a
//! chosen time, stays unsettled until then, and the broker gives it to nobody else meanwhile.

use std::collections::BTreeMap;
use std::time::Instant;

use fe2o3_amqp_types::messaging::DeliveryState;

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
}

impl Deferred {
    pub(super) fn add(&mut self, id: u32, deferral: Deferral) {
        self.members += usize::from(deferral.holds_back);
        self.waiting.insert((deferral.until, id), deferral);
    }

    /// Keeps the outcomes whose delivery ids pass the test.
    pub(super) fn retain(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.waiting.retain(|(_, id), _| is_kept(*id));
        self.members = self.waiting.values().filter(|deferral| deferral.holds_back).count();
    }

    pub(super) fn next_at(&self) -> Option<Instant> {
        self.waiting.first_key_value().map(|((until, _), _)| *until)
    }

    /// Takes the outcome that is due first, with its delivery id.
    pub(super) fn pop(&mut self) -> Option<(u32, DeliveryState)> {
        let ((_, id), deferral) = self.waiting.pop_first()?;
        self.members -= usize::from(deferral.holds_back);
        Some((id, deferral.state))
    }

    /// Whether the consumer must ask for nothing, since what came might overtake a member of its group.
    pub(super) fn holds_back(&self) -> bool {
        self.members > 0
    }

    /// When the last member of a group is due.
    pub(super) fn holds_back_until(&self) -> Option<Instant> {
        self.waiting.values().rfind(|deferral| deferral.holds_back).map(|deferral| deferral.until)
    }
}
