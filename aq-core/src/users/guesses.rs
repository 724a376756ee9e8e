//! The limit on failed logins. A login is charged before it is checked and refunded if it is right,
//! so that neither guessing in parallel nor hanging up escapes the limit.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::throttle::Throttle;

pub(super) const PERIOD: Duration = Duration::from_secs(60);
/// A network may fail this many times as often for all names as for one.
const NAMES: u32 = 10;

#[derive(Hash)]
pub(super) struct Guess<'a> {
    pub(super) network: IpAddr,
    /// Folded.
    pub(super) name: &'a str,
    pub(super) password: &'a str,
}

struct Charge {
    at: Instant,
    per_minute: u32,
    /// A digest of the stored hash that it did not match, or of the lack of one.
    failed_against: Option<u64>,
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

impl Default for Guesses {
    fn default() -> Self {
        Self {
            by_name: Throttle::new(PERIOD),
            by_network: Throttle::new(PERIOD),
            ledger: Mutex::new(Ledger { charges: HashMap::new(), swept_at: Instant::now() }),
            digests: RandomState::new(),
        }
    }
}

impl Guesses {
    /// Gives whether the guess may be checked.
    pub(super) fn charge(&self, guess: &Guess<'_>, per_minute: u32) -> bool {
        let (mut ledger, digest) = (self.ledger.lock(), self.digests.hash_one(guess));
        if ledger.swept_at.elapsed() >= PERIOD {
            ledger.charges.retain(|_, charge| charge.at.elapsed() < PERIOD);
            ledger.swept_at = Instant::now();
        }
        if ledger.charges.contains_key(&digest) {
            return true;
        }
        let for_all_names = per_minute.saturating_mul(NAMES);
        if !self.by_network.take(guess.network, for_all_names) {
            return false;
        } else if !self.by_name.take((guess.network, guess.name), per_minute) {
            self.by_network.give_back(guess.network, for_all_names);
            return false;
        }
        let charge = Charge { at: Instant::now(), per_minute, failed_against: None };
        ledger.charges.insert(digest, charge);
        true
    }

    /// Spares a free repeat the slow hash, for as long as the user's password is the same.
    pub(super) fn has_failed(&self, guess: &Guess<'_>, hash: Option<&str>) -> bool {
        let ledger = self.ledger.lock();
        let charge = ledger.charges.get(&self.digests.hash_one(guess));
        charge.is_some_and(|charge| charge.failed_against == Some(self.digests.hash_one(hash)))
    }

    /// Gives whether this is the first failure of the guess since it was charged.
    pub(super) fn note_failure(&self, guess: &Guess<'_>, hash: Option<&str>) -> bool {
        let mut ledger = self.ledger.lock();
        let charge = ledger.charges.get_mut(&self.digests.hash_one(guess));
        charge.is_some_and(|it| it.failed_against.replace(self.digests.hash_one(hash)).is_none())
    }

    pub(super) fn refund(&self, guess: &Guess<'_>) {
        let mut ledger = self.ledger.lock();
        if let Some(charge) = ledger.charges.remove(&self.digests.hash_one(guess)) {
            self.by_name.give_back((guess.network, guess.name), charge.per_minute);
            self.by_network.give_back(guess.network, charge.per_minute.saturating_mul(NAMES));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_that_is_abandoned_counts_and_a_right_one_does_not() {
        let guesses = Guesses::default();
        let guess = |password| Guess { network: [192, 0, 2, 1].into(), name: "ann", password };
        for _ in 0..30 {
            assert!(guesses.charge(&guess("right"), 1));
            guesses.refund(&guess("right"));
        }
        assert!(guesses.charge(&guess("abandoned"), 1));
        assert!(!guesses.charge(&guess("next"), 1));
    }
}
