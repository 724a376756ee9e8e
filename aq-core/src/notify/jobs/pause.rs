//! The pause that an endpoint asks for, as by `Retry-After`.

use std::time::Duration;

use aq_model::Error;
use aq_store::Micros;
use serde::{Deserialize, Serialize};

use super::Memory;

/// A longer pause is cut to this, so that one wrong answer does not end a registration for good.
const LONGEST: Duration = Duration::from_secs(86_400);

pub(super) fn asked_for(error: &Error) -> Option<Duration> {
    error.retry_after().map(|pause| pause.min(LONGEST))
}

/// How a pause is stored for the next runner.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pause {
    /// By the database's clock.
    pub(super) until: Micros,
    /// The edition of the registration. Registering again, perhaps for another endpoint, ends it.
    pub(super) edition: String,
}

impl Memory {
    /// When the pause of this edition of the registration ends, if one is in force.
    pub(crate) fn paused_until(&self, edition: &str, now: Micros) -> Option<Micros> {
        let pause = self.pause.as_ref().filter(|pause| pause.edition == edition)?;
        Some(pause.until).filter(|until| *until > now)
    }
}
