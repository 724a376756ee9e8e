//! Bounds on the text and the time that one evaluation may use.

use std::time::{Duration, Instant};

use super::datum::{Fault, Outcome};

/// The bytes of text that one evaluation may build, intermediate results included.
const TEXT_BYTES: usize = 256 << 20;
/// The work between two readings of the clock, in bytes of text or their like.
const CLOCK_INTERVAL: usize = 256 << 10;
/// What one operand counts as.
const STEP: usize = CLOCK_INTERVAL / 32;

/// The bytes that are left for copies of text.
#[derive(Clone, Copy)]
pub(super) struct Copies(usize);

impl Copies {
    pub(super) fn new() -> Self {
        Self(TEXT_BYTES)
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Outcome<()> {
        self.0 = self.0.checked_sub(bytes).ok_or_else(|| {
            Fault::new(format!("the expression works on over {} MiB of text", TEXT_BYTES >> 20))
        })?;
        Ok(())
    }
}

pub(super) struct Budget {
    text: Copies,
    deadline: Option<Instant>,
    work_before_clock: usize,
}

impl Budget {
    pub(super) fn new(deadline: Option<Instant>) -> Self {
        Self { text: Copies::new(), deadline, work_before_clock: CLOCK_INTERVAL }
    }

    /// Accounts for text that is about to be built, or for work of a like size.
    pub(super) fn spend(&mut self, bytes: usize) -> Outcome<()> {
        self.text.spend(bytes).and_then(|()| self.work(bytes))
    }

    pub(super) fn step(&mut self) -> Outcome<()> {
        self.work(STEP)
    }

    pub(super) fn work(&mut self, amount: usize) -> Outcome<()> {
        let Some(deadline) = self.deadline else { return Ok(()) };
        if let Some(left) = self.work_before_clock.checked_sub(amount) {
            self.work_before_clock = left;
            return Ok(());
        }
        self.work_before_clock = CLOCK_INTERVAL;
        // Work cannot be stopped once it has begun, so it is taken to need a nanosecond a byte.
        if Instant::now() + Duration::from_nanos(amount as u64) > deadline {
            return Err(Fault::past_limit(
                "the expression needs too long (Limits::transform_time)",
            ));
        }
        Ok(())
    }
}
