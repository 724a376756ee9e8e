//! Enforces the limits on time, memory and stack while something runs.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::Limits;
use crate::error::{Result, bail};

/// Units of work between two readings of the clock. A unit is about one node visited.
const CLOCK_INTERVAL: usize = 16_384;
const BYTES_PER_UNIT: usize = 16;
/// More stack than is ever used between two guards, also without optimisation.
const STACK_RESERVE: usize = 256 << 10;
const STACK_SEGMENT: usize = 2 << 20;

/// Runs `work`, on a new stack segment if the current one is nearly used up.
pub(crate) fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_RESERVE, STACK_SEGMENT, work)
}

#[inline]
pub(crate) fn has_stack() -> bool {
    stacker::remaining_stack().is_some_and(|left| left >= STACK_RESERVE)
}

/// What one run may still use. Clones draw on the same account.
#[derive(Clone)]
pub(crate) struct Budget(Rc<Account>);

struct Account {
    limits: Limits,
    started: Instant,
    fuel: Cell<usize>,
    held: Cell<usize>,
}

impl Budget {
    pub(crate) fn new(limits: Limits) -> Self {
        let fuel = Cell::new(CLOCK_INTERVAL);
        Self(Rc::new(Account { limits, started: Instant::now(), fuel, held: Cell::new(0) }))
    }

    #[inline]
    pub(crate) fn limits(&self) -> &Limits {
        &self.0.limits
    }

    pub(crate) fn unlimited() -> Self {
        Self::new(Limits::new().output_bytes(usize::MAX).time(Duration::MAX))
    }

    /// Counts work, and fails once the time is up.
    #[inline]
    pub(crate) fn spend(&self, units: usize) -> Result<()> {
        match self.0.fuel.get().checked_sub(units) {
            Some(left) => {
                self.0.fuel.set(left);
                Ok(())
            }
            None => self.read_clock(),
        }
    }

    /// Counts one pass over `text`.
    #[inline]
    pub(crate) fn spend_on(&self, text: &str) -> Result<()> {
        self.spend(1 + text.len() / BYTES_PER_UNIT)
    }

    #[cold]
    fn read_clock(&self) -> Result<()> {
        if self.0.started.elapsed() > self.limits().time {
            bail!(Limit, "the time limit of {:?} was passed (Limits::time)", self.limits().time);
        }
        self.0.fuel.set(CLOCK_INTERVAL);
        Ok(())
    }

    /// Fails if a result, fragment or string of this size is too large.
    #[inline]
    pub(crate) fn check_output(&self, bytes: usize) -> Result<()> {
        let limit = self.limits().output_bytes;
        if bytes > limit {
            bail!(Limit, "the output limit of {limit} bytes was passed (Limits::output_bytes)");
        }
        Ok(())
    }

    /// Counts `bytes` as held until the charge is dropped.
    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge> {
        let mut charge = Charge { bytes: 0, budget: self.clone() };
        self.raise(&mut charge, bytes)?;
        Ok(charge)
    }

    /// Adds `bytes` to a charge.
    pub(crate) fn raise(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        let (total, limit) = (self.0.held.get().saturating_add(bytes), self.limits().memory_bytes);
        if total > limit {
            bail!(Limit, "the memory limit of {limit} bytes was passed (Limits::memory_bytes)");
        }
        self.0.held.set(total);
        charge.bytes += bytes;
        Ok(())
    }

    /// Makes `value` shareable, and counts its `bytes` for as long as it lives.
    pub(crate) fn hold<T>(&self, value: T, bytes: usize) -> Result<Rc<Held<T>>> {
        Ok(Rc::new(Held { value, _charge: self.charge(bytes)? }))
    }

    /// Runs `work` on a new stack segment, which counts as memory held.
    #[cold]
    #[inline(never)]
    pub(crate) fn on_new_stack<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _segment = self.charge(STACK_SEGMENT)?;
        self.read_clock()?;
        stacker::grow(STACK_SEGMENT, work)
    }
}

/// Memory that counts against the limit until this is dropped.
pub(crate) struct Charge {
    bytes: usize,
    budget: Budget,
}

impl Drop for Charge {
    fn drop(&mut self) {
        let held = &self.budget.0.held;
        held.set(held.get() - self.bytes);
    }
}

/// A value together with the charge for its memory.
pub(crate) struct Held<T> {
    value: T,
    _charge: Charge,
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
