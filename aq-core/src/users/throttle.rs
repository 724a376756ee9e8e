//! Token buckets by key.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Keys beyond this many share buckets, which bounds the memory.
const BUCKETS: u64 = 1 << 16;

/// What a limit on one peer goes by. An IPv6 peer has a whole /64 to choose from.
pub fn network_of(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// Allows each key a `count` of uses at once, and as many again in each period.
#[derive(Debug)]
pub struct Throttle {
    period: Duration,
    /// When each bucket's debt will have been paid.
    clear_at: Mutex<HashMap<u64, Instant>>,
    hasher: RandomState,
}

impl Throttle {
    /// With every bucket full.
    pub fn new(period: Duration) -> Self {
        let (clear_at, hasher) = Default::default();
        Self { period, clear_at, hasher }
    }

    /// Counts one use, if there is room for it.
    pub fn take(&self, key: impl Hash, count: u32) -> bool {
        self.take_at(key, count, Instant::now())
    }

    pub(super) fn give_back(&self, key: impl Hash, count: u32) {
        if let Some(clear_at) = self.clear_at.lock().get_mut(&self.bucket(key)) {
            *clear_at = clear_at.checked_sub(self.cost(count)).unwrap_or(*clear_at);
        }
    }

    fn take_at(&self, key: impl Hash, count: u32, now: Instant) -> bool {
        let (mut buckets, cost) = (self.clear_at.lock(), self.cost(count));
        let clear_at = buckets.entry(self.bucket(key)).or_insert(now);
        let has_room = clear_at.saturating_duration_since(now) + cost <= self.period;
        if has_room {
            *clear_at = now.max(*clear_at) + cost;
        }
        has_room
    }

    fn bucket(&self, key: impl Hash) -> u64 {
        self.hasher.hash_one(key) % BUCKETS
    }

    /// What one use adds to a bucket's debt.
    fn cost(&self, count: u32) -> Duration {
        self.period / count.max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_its_count_at_once_and_then_at_its_rate() {
        let (throttle, start) = (Throttle::new(Duration::from_secs(30)), Instant::now());
        let take = |second| throttle.take_at(1, 3, start + Duration::from_secs(second));
        let seconds = [0, 0, 0, 0, 9, 10, 10, 900, 900, 900, 900];
        let expected = [true, true, true, false, false, true, false, true, true, true, false];
        assert_eq!(seconds.map(take), expected);
    }
}
