//! Conversions between Rust's times and the microseconds that stores use.

use std::time::{Duration, SystemTime};

use crate::{Error, Result};

/// A point in time or a span, in microseconds. Points count from 1970 on the database's clock.
pub type Micros = i64;

/// Short enough that sums of a few spans never overflow, here or in SQL.
const LONGEST: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// Rounds up, so that nothing is ever due early.
pub fn to_micros(what: &str, span: Duration) -> Result<Micros> {
    match Micros::try_from(span.as_nanos().div_ceil(1000)) {
        Ok(micros) if span <= LONGEST => Ok(micros),
        _ => Err(Error::invalid(format!("the {what} of {span:?} is more than 1000 years"))),
    }
}

/// Rounds down, and refuses no span.
pub fn saturating_micros(span: Duration) -> Micros {
    span.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// The start of the year 3000. No time before it is further off than the longest span.
const LATEST: Duration = Duration::from_secs(32_503_680_000);

/// A time of delivery, rounded up like a span.
pub fn delivery_micros(time: SystemTime) -> Result<Micros> {
    let side = match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(since) if since < LATEST => {
            return Ok(Micros::try_from(since.as_nanos().div_ceil(1000)).unwrap_or(Micros::MAX));
        }
        Ok(_) => "after the year 2999",
        Err(_) => "before the year 1970",
    };
    Err(Error::invalid(format!("the time of delivery is {side}")))
}

/// A negative span is none.
pub fn to_duration(micros: Micros) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}

/// A point on the database's clock.
pub fn to_system_time(micros: Micros) -> SystemTime {
    SystemTime::UNIX_EPOCH.checked_add(to_duration(micros)).unwrap_or(SystemTime::UNIX_EPOCH)
}
