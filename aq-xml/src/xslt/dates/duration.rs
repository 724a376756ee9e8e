//! `xs:duration`: some months, and some time apart from them.

use std::fmt;

use chrono::TimeDelta;

use super::{NANOS, digits, parse_seconds, seconds_text};
use crate::chars;
use crate::xpath::number;

const MINUTE: i128 = 60 * NANOS;
const HOUR: i128 = 60 * MINUTE;
const DAY: i128 = 24 * HOUR;

#[derive(Clone, Copy, Default)]
pub(in crate::xslt) struct Duration {
    pub(super) months: i64,
    pub(super) nanos: i128,
}

impl Duration {
    pub(super) fn of_nanos(nanos: i128) -> Self {
        Self { months: 0, nanos }
    }

    pub(super) fn of_span(span: TimeDelta) -> Self {
        Self::of_nanos(i128::from(span.num_seconds()) * NANOS + i128::from(span.subsec_nanos()))
    }

    pub(in crate::xslt) fn of_seconds(seconds: f64) -> Option<Self> {
        let nanos = parse_seconds(&number::to_string(seconds.abs()))?;
        Some(Self::of_nanos(if seconds < 0.0 { -nanos } else { nanos }))
    }

    pub(in crate::xslt) fn parse(text: &str) -> Option<Self> {
        let text = chars::trim(text);
        let fields = text.strip_prefix('-').unwrap_or(text).strip_prefix('P')?;
        if fields.is_empty() || fields.ends_with('T') {
            return None;
        }
        let (mut date, mut time) = fields.split_once('T').unwrap_or((fields, ""));
        let take = |rest: &mut &str, unit: char| {
            let Some((count, after)) = rest.split_once(unit) else { return Some(0) };
            *rest = after;
            if unit == 'S' { parse_seconds(count) } else { digits::<u64>(count).map(i128::from) }
        };
        let months = i64::try_from(12 * take(&mut date, 'Y')? + take(&mut date, 'M')?).ok()?;
        let nanos = DAY * take(&mut date, 'D')?
            + HOUR * take(&mut time, 'H')?
            + MINUTE * take(&mut time, 'M')?
            + take(&mut time, 'S')?;
        let whole = match text.starts_with('-') {
            true => Self { months: -months, nanos: -nanos },
            false => Self { months, nanos },
        };
        (date.is_empty() && time.is_empty()).then_some(whole)
    }

    pub(in crate::xslt) fn plus(self, other: Self) -> Option<Self> {
        let months = self.months.checked_add(other.months)?;
        Some(Self { months, nanos: self.nanos.checked_add(other.nanos)? })
    }

    /// Months have no fixed length, so `None` if there are any.
    pub(in crate::xslt) fn seconds(self) -> Option<f64> {
        let magnitude = number::parse(&seconds_text(self.nanos.checked_abs()?));
        (self.months == 0).then_some(if self.nanos < 0 { -magnitude } else { magnitude })
    }
}

/// Writes nothing for a duration such as a month less a day, which has no written form.
impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signs = (i128::from(self.months.signum()), self.nanos.signum());
        let Some(nanos) = self.nanos.checked_abs().filter(|_| signs.0 * signs.1 >= 0) else {
            return Ok(());
        };
        if signs == (0, 0) {
            return f.write_str("P0D");
        }
        f.write_str(if signs.0 < 0 || signs.1 < 0 { "-P" } else { "P" })?;
        let field =
            |count: i128, unit| if count > 0 { format!("{count}{unit}") } else { String::new() };
        let months = i128::from(self.months).abs();
        write!(
            f,
            "{}{}{}",
            field(months / 12, 'Y'),
            field(months % 12, 'M'),
            field(nanos / DAY, 'D')
        )?;
        if nanos % DAY > 0 {
            write!(f, "T{}{}", field(nanos % DAY / HOUR, 'H'), field(nanos % HOUR / MINUTE, 'M'))?;
        }
        if nanos % MINUTE > 0 {
            write!(f, "{}S", seconds_text(nanos % MINUTE))?;
        }
        Ok(())
    }
}
