//! The limit on failed logins. A login is charged before it is checked and refunded if it is right,
//! so that neither guessing in parallel nor hanging up escapes the limit.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::throttle::Throttle;

const PERIOD: Duration = Duration::from_secs(60);
/// How long a wrong login is refused without another slow hash.
const KNOWN_WRONG: Duration = Duration::from_secs(1);

#[derive(Hash)]
pub(super) struct Guess<'a> {
    pub(super) network: Option<IpAddr>,
    pub(super) name: &'a str,
    pub(super) password: &'a str,
}

#[derive(Debug, PartialEq)]
pub(super) enum Ruling {
    Check,
    Wrong,
    TooMany,
}

struct Charge {
    at: Instant,
    failed_at: Option<Instant>,
}

struct Ledger {
    /// By digest. A repeat is free, so one client with a stale password locks no other out.
    charges: HashMap<u64, Charge>,
    swept_at: Instant,
}

pub(super) struct Guesses {
    by_name: Throttle,
    by_network: Throttle,
    ledger: Mutex<Ledger>,
    digests: RandomState,
}

impl Guesses {
    pub(super) fn new(per_minute: u32) -> Self {
        Self {
            by_name: Throttle::new(per_minute, PERIOD),
            by_network: Throttle::new(per_minute.saturating_mul(10), PERIOD),
            ledger: Mutex::new(Ledger { charges: HashMap::new(), swept_at: Instant::now() }),
            digests: RandomState::new(),
        }
    }

    pub(super) fn charge(&self, guess: &Guess<'_>) -> Ruling {
        let (mut ledger, digest) = (self.ledger(), self.digests.hash_one(guess));
        if ledger.swept_at.elapsed() >= PERIOD {
            ledger.charges.retain(|_, charge| charge.at.elapsed() < PERIOD);
            ledger.swept_at = Instant::now();
        }
        if let Some(charge) = ledger.charges.get(&digest) {
            let is_wrong = charge.failed_at.is_some_and(|at| at.elapsed() < KNOWN_WRONG);
            return if is_wrong { Ruling::Wrong } else { Ruling::Check };
        }
        let name = (guess.network, guess.name);
        if !(self.by_network.has_room(guess.network) && self.by_name.take(name)) {
            return Ruling::TooMany;
        }
        self.by_network.take(guess.network);
        ledger.charges.insert(digest, Charge { at: Instant::now(), failed_at: None });
        Ruling::Check
    }

    pub(super) fn confirm(&self, guess: &Guess<'_>) {
        if let Some(charge) = self.ledger().charges.get_mut(&self.digests.hash_one(guess)) {
            charge.failed_at = Some(Instant::now());
        }
    }

    pub(super) fn refund(&self, guess: &Guess<'_>) {
        let mut ledger = self.ledger();
        if ledger.charges.remove(&self.digests.hash_one(guess)).is_some() {
            self.by_name.give_back((guess.network, guess.name));
            self.by_network.give_back(guess.network);
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_that_is_abandoned_counts_and_a_right_one_does_not() {
        let guesses = Guesses::new(1);
        let guess = |password| Guess { network: None, name: "ann", password };
        for _ in 0..30 {
            assert_eq!(guesses.charge(&guess("right")), Ruling::Check);
            guesses.refund(&guess("right"));
        }
        assert_eq!(guesses.charge(&guess("abandoned")), Ruling::Check);
        assert_eq!(guesses.charge(&guess("next")), Ruling::TooMany);
    }
}
