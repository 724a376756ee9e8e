//! How many notifications go in one call, and how long the next call waits. What waits for a digest
//! is still unsent in the registration's memory, so a runner's death loses none of it.

use std::time::Duration;

use aq_model::{ErrorKind, Result};
use tokio::time::Instant;

use super::Watch;
use super::sink::Sink;
use crate::notify::notification::Event;
use crate::wait::Wait;

const MAX_SIZE: usize = 1000;
/// No wait reaches this close to a registration's expiry, or what came during it would be lost.
const EXPIRY_MARGIN: Duration = Duration::from_secs(5);

pub(super) struct Digests {
    interval: Option<Duration>,
    max_size: usize,
    no_wait_from: Option<Instant>,
}

impl Digests {
    pub(super) fn new(Watch { sink, terms, .. }: &Watch) -> Self {
        let interval = match sink {
            _ if terms.is_one_shot || terms.event == Event::Push => None,
            Sink::Notifier { notifier, .. } => notifier.digest_interval(),
            _ => None,
        };
        Self { interval, max_size: MAX_SIZE, no_wait_from: None }
    }

    pub(super) fn are_wanted(&self) -> bool {
        self.interval.is_some()
    }

    /// The most notifications for the next call.
    pub(super) fn max_size(&self) -> usize {
        if self.are_wanted() { self.max_size } else { 1 }
    }

    pub(super) fn note_time_left(&mut self, left: Wait) {
        if let Wait::For(left) = left {
            self.no_wait_from = Instant::now().checked_add(left.saturating_sub(EXPIRY_MARGIN));
        }
    }

    /// Takes the result of a call with `size` notifications, and gives until when the next one waits.
    pub(super) fn note_try(&mut self, size: usize, sent: &Result<()>) -> Option<Instant> {
        let interval = self.interval?;
        if let Err(error) = sent {
            if error.kind() == ErrorKind::HandlerFailed {
                self.max_size = size.div_ceil(2);
            }
            return None;
        }
        self.max_size = MAX_SIZE;
        // After a full digest more is waiting, and a pause would only let the backlog grow.
        let until = Instant::now().checked_add(interval).filter(|_| size < MAX_SIZE)?;
        Some(self.no_wait_from.map_or(until, |latest| until.min(latest)))
    }
}
