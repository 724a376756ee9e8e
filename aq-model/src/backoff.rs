//! Pauses between tries to reach a database, a broker or an endpoint that is down.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Pauses that double with each failure in a row. Each is up to twice as long by chance, so that
/// clients which failed together do not come back together.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    policy: ExponentialBuilder,
    failures: u32,
}

impl Backoff {
    /// Pauses that start at `first` or more, and never exceed `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let policy = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest / 2);
        Self { policy: policy.with_jitter().without_max_times(), failures: 0 }
    }

    /// Counts a failure, and gives the pause after it.
    pub fn next_pause(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.pause_after(self.failures)
    }

    /// The pause after this many failures in a row, for a caller that counts them itself.
    pub fn pause_after(&self, failures: u32) -> Duration {
        // Past 32 doublings the pause is at its longest, and counting on would only cost time.
        self.policy.build().nth(failures.clamp(1, 32) as usize - 1).unwrap_or_default()
    }
}

/// The pauses of a client whose own database is down.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(20), Duration::from_millis(2560))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::{Backoff, Duration};

    #[test]
    fn pauses_double_up_to_the_longest_and_differ_by_chance() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
        for least in [1.0, 2.0, 4.0, 4.0, 4.0] {
            let pause = backoff.next_pause().as_secs_f64();
            assert!((least..=2.0 * least).contains(&pause), "{pause} s, from {least}");
        }
        let longest: HashSet<_> = (0..20).map(|_| backoff.pause_after(u32::MAX)).collect();
        assert!(longest.len() > 1 && longest.iter().all(|pause| pause.as_secs_f64() <= 8.0));
    }
}
