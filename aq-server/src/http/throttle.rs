//! Token buckets by key.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Keys beyond this many share buckets, which bounds the memory.
const BUCKETS: u64 = 1 << 16;

pub(super) struct Throttle {
    /// What one use adds to a bucket's debt.
    cost: Duration,
    period: Duration,
    /// When each bucket's debt will have been paid.
    clear_at: Mutex<HashMap<u64, Instant>>,
    hasher: RandomState,
}

impl Throttle {
    /// Allows `count` uses at once, and as many again in each period.
    pub(super) fn new(count: u32, period: Duration) -> Self {
        let (clear_at, hasher) = Default::default();
        Self { cost: period / count.max(1), period, clear_at, hasher }
    }

    pub(super) fn has_room(&self, key: impl Hash) -> bool {
        self.try_to_add(key, Duration::ZERO, Instant::now())
    }

    pub(super) fn take(&self, key: impl Hash) -> bool {
        self.try_to_add(key, self.cost, Instant::now())
    }

    pub(super) fn give_back(&self, key: impl Hash) {
        let mut buckets = self.clear_at.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(clear_at) = buckets.get_mut(&(self.hasher.hash_one(key) % BUCKETS)) {
            *clear_at = clear_at.checked_sub(self.cost).unwrap_or(*clear_at);
        }
    }

    fn try_to_add(&self, key: impl Hash, debt: Duration, now: Instant) -> bool {
        let mut buckets = self.clear_at.lock().unwrap_or_else(PoisonError::into_inner);
        let clear_at = buckets.entry(self.hasher.hash_one(key) % BUCKETS).or_insert(now);
        let has_room = clear_at.saturating_duration_since(now) + self.cost <= self.period;
        if has_room {
            *clear_at = now.max(*clear_at) + debt;
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_its_count_at_once_and_then_at_its_rate() {
        let (throttle, start) = (Throttle::new(3, Duration::from_secs(30)), Instant::now());
        let take =
            |second| throttle.try_to_add(1, throttle.cost, start + Duration::from_secs(second));
        let seconds = [0, 0, 0, 0, 9, 10, 10, 900, 900, 900, 900];
        let expected = [true, true, true, false, false, true, false, true, true, true, false];
        assert_eq!(seconds.map(take), expected);
    }
}
