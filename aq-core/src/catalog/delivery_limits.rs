//! Limits on how fast, and how many at a time, the messages of a queue or a subscriber are delivered.

use std::time::Duration;

use aq_model::time::{to_duration, to_micros};
use aq_model::{Error, Result};
use aq_store::{DeliveryLimits, Rate};

const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 86_400);
/// Tickets are timed in microseconds, so a higher rate could not be kept to closely.
const MAX_PER_SECOND: u128 = 100_000;

/// At most `count` deliveries in any span of time as long as `period`, by all processes together.
///
/// They are spread evenly, so five a second is one every 200 ms, and a quiet time earns no burst.
///
/// ```
/// # use aq_core::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// # let aq = Aq::new(MemoryStore::new()).await?;
/// let five_a_minute = RateLimit::new(5, std::time::Duration::from_secs(60));
/// aq.admin().ensure_queue(QueueSpec::new("mail").rate_limit(five_a_minute)).await?;
/// aq.queue("mail").enqueue_all(["to Europe", "to Asia"]).await?;
/// assert_eq!(aq.queue("mail").dequeue().batch(2).await?.len(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimit {
    /// How many deliveries.
    pub count: u32,
    /// In how long a time.
    pub period: Duration,
}

impl RateLimit {
    /// At most `count` in any `period`, which may be from a millisecond to a year.
    pub fn new(count: u32, period: Duration) -> Self {
        Self { count, period }
    }

    /// At most `count` in any second.
    pub fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    pub(super) fn of(rate: Rate) -> Self {
        Self::new(rate.count, to_duration(rate.period))
    }

    fn to_stored(self) -> Result<Rate> {
        let Self { count, period } = self;
        let cause = if count == 0 {
            "a rate limit must allow 1 or more; to deliver nothing, stop the queue for dequeue"
                .into()
        } else if !(SHORTEST_PERIOD..=LONGEST_PERIOD).contains(&period) {
            format!("the period of a rate limit must be from 1 ms to 366 days, not {period:?}")
        } else if u128::from(count) * 1_000_000 > MAX_PER_SECOND * period.as_micros() {
            format!(
                "a rate limit can be at most {MAX_PER_SECOND} a second, not {count} in {period:?}"
            )
        } else {
            return Ok(Rate { count, period: to_micros("period", period)? });
        };
        Err(Error::invalid(cause))
    }
}

/// The limits that a spec names. `Some(None)` takes one away.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NamedLimits {
    pub(super) rate_limit: Option<Option<RateLimit>>,
    pub(super) max_in_flight: Option<Option<u32>>,
}

impl NamedLimits {
    pub(super) fn apply(self, mut limits: DeliveryLimits) -> Result<DeliveryLimits> {
        if let Some(rate_limit) = self.rate_limit {
            limits.rate_limit = rate_limit.map(RateLimit::to_stored).transpose()?;
        }
        if let Some(most) = self.max_in_flight {
            if most.is_some_and(|most| most == 0 || i32::try_from(most).is_err()) {
                return Err(Error::invalid(format!(
                    "max_in_flight must be from 1 to {}; to deliver nothing, stop the queue for dequeue",
                    i32::MAX
                )));
            }
            limits.max_in_flight = most;
        }
        Ok(limits)
    }
}

/// The methods of a spec that has the field `limits`.
macro_rules! limit_methods {
    () => {
        /// Limits how fast its messages are delivered, to all processes together. `None` takes the
        /// limit away.
        pub fn rate_limit(
            mut self,
            limit: impl Into<Option<$crate::catalog::delivery_limits::RateLimit>>,
        ) -> Self {
            self.limits.rate_limit = Some(limit.into());
            self
        }

        /// Limits how many of its messages are held at a time, by all processes together. `None`
        /// takes the limit away.
        pub fn max_in_flight(mut self, messages: impl Into<Option<u32>>) -> Self {
            self.limits.max_in_flight = Some(messages.into());
            self
        }
    };
}

pub(super) use limit_methods;
