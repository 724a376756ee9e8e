//! The dates and times of XML Schema, as EXSLT's dates module reads and writes them.

mod duration;
mod pattern;

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{
    DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike,
};

pub(super) use self::duration::Duration;
use crate::{Value, chars};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const NANOS: i128 = 1_000_000_000;
/// Stands in for a missing year. It is a leap year, so that `--02-29` is valid.
const ANY_YEAR: i32 = 1972;

/// A date and time of which some parts may be missing, as in `2026-03` or `12:00:00`.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// Missing parts have their least value.
    local: NaiveDateTime,
    has: Parts,
    /// Minutes ahead of UTC.
    zone: Option<i32>,
}

#[derive(Clone, Copy, Default)]
struct Parts {
    year: bool,
    month: bool,
    day: bool,
    time: bool,
}

/// What one of the functions that take a single date gives.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Date,
    Time,
    Year,
    LeapYear,
    Month,
    MonthName,
    MonthAbbreviation,
    WeekInYear,
    WeekInMonth,
    DayInYear,
    DayInMonth,
    DayOfWeekInMonth,
    DayInWeek,
    DayName,
    DayAbbreviation,
    Hour,
    Minute,
    Second,
}

impl Field {
    pub(super) fn named(function: &str) -> Option<Self> {
        Some(match function {
            "date" => Self::Date,
            "time" => Self::Time,
            "year" => Self::Year,
            "leap-year" => Self::LeapYear,
            "month-in-year" => Self::Month,
            "month-name" => Self::MonthName,
            "month-abbreviation" => Self::MonthAbbreviation,
            "week-in-year" => Self::WeekInYear,
            "week-in-month" => Self::WeekInMonth,
            "day-in-year" => Self::DayInYear,
            "day-in-month" => Self::DayInMonth,
            "day-of-week-in-month" => Self::DayOfWeekInMonth,
            "day-in-week" => Self::DayInWeek,
            "day-name" => Self::DayName,
            "day-abbreviation" => Self::DayAbbreviation,
            "hour-in-day" => Self::Hour,
            "minute-in-hour" => Self::Minute,
            "second-in-minute" => Self::Second,
            _ => return None,
        })
    }

    /// The result for a date that is invalid, or lacks this field.
    pub(super) fn missing(self) -> Value<'static> {
        use Field::{Date, DayAbbreviation, DayName, MonthAbbreviation, MonthName, Time};
        match self {
            Date | Time | MonthName | MonthAbbreviation | DayName | DayAbbreviation => "".into(),
            _ => f64::NAN.into(),
        }
    }
}

impl Moment {
    /// In UTC, to the second.
    pub(super) fn at(time: SystemTime) -> Option<Self> {
        let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()?;
        let has = Parts { year: true, month: true, day: true, time: true };
        Some(Self { local: DateTime::from_timestamp(seconds, 0)?.naive_utc(), has, zone: Some(0) })
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (text, zone) = split_zone(chars::trim(text))?;
        let (date, time) = match text.split_once('T') {
            Some((date, time)) => (Some(date), Some(time)),
            None if text.contains(':') => (None, Some(text)),
            None => (Some(text), None),
        };
        let (year, month, day) = date.map_or(Some((None, None, None)), parse_date)?;
        let is_whole_date = year.is_some() && day.is_some();
        if date.is_some() && time.is_some() && !is_whole_date {
            return None;
        }
        let time = time.map_or(Some(None), |time| parse_time(time).map(Some))?;
        Self::new(year, month, day, time, zone)
    }

    /// `time` is the span since midnight.
    fn new(
        year: Option<i32>,
        month: Option<u32>,
        day: Option<u32>,
        time: Option<TimeDelta>,
        zone: Option<i32>,
    ) -> Option<Self> {
        let date = NaiveDate::from_ymd_opt(
            year.unwrap_or(ANY_YEAR),
            month.unwrap_or(1),
            day.unwrap_or(1),
        )?;
        let local = date.and_time(NaiveTime::MIN).checked_add_signed(time.unwrap_or_default())?;
        let has = Parts {
            year: year.is_some(),
            month: month.is_some(),
            day: day.is_some(),
            time: time.is_some(),
        };
        Some(Self { local, has, zone })
    }

    /// XML Schema has no year 0: the one before 0001 is -0001.
    fn year(&self) -> i32 {
        self.local.year() - i32::from(self.local.year() <= 0)
    }

    pub(super) fn field(&self, field: Field) -> Option<Value<'static>> {
        let Self { local, has, .. } = *self;
        let is_date = has.year && has.day;
        let month = MONTHS[local.month0() as usize];
        let weekday = local.weekday().num_days_from_sunday();
        let number = |value: u32| f64::from(value).into();
        let only = |has| Self { has, ..*self }.to_string().into();
        Some(match field {
            Field::Date if is_date => only(Parts { time: false, ..has }),
            Field::Time if has.time => only(Parts { time: true, ..Parts::default() }),
            Field::Year if has.year => self.year().into(),
            Field::LeapYear if has.year => local.date().leap_year().into(),
            Field::Month if has.month => number(local.month()),
            Field::MonthName if has.month => month.into(),
            Field::MonthAbbreviation if has.month => month[..3].into(),
            Field::WeekInYear if is_date => number(local.iso_week().week()),
            Field::WeekInMonth if is_date => {
                let first = local.with_day(1)?.weekday().num_days_from_monday();
                number((local.day0() + first) / 7 + 1)
            }
            Field::DayInYear if is_date => number(local.ordinal()),
            Field::DayInMonth if has.day => number(local.day()),
            Field::DayOfWeekInMonth if is_date => number(local.day0() / 7 + 1),
            Field::DayInWeek if is_date => number(weekday + 1),
            Field::DayName if is_date => DAYS[weekday as usize].into(),
            Field::DayAbbreviation if is_date => DAYS[weekday as usize][..3].into(),
            Field::Hour if has.time => number(local.hour()),
            Field::Minute if has.time => number(local.minute()),
            Field::Second if has.time => {
                Duration::of_nanos(self.nanos_in_minute()).seconds()?.into()
            }
            _ => return None,
        })
    }

    fn nanos_in_minute(&self) -> i128 {
        i128::from(self.local.second()) * NANOS + i128::from(self.local.nanosecond())
    }

    /// The result has the parts of `self`, and the finer ones that the duration makes matter.
    pub(super) fn plus(self, duration: Duration) -> Option<Self> {
        let months = Months::new(duration.months.unsigned_abs().try_into().ok()?);
        let local = match duration.months < 0 {
            true => self.local.checked_sub_months(months)?,
            false => self.local.checked_add_months(months)?,
        };
        let (seconds, nanos) = (duration.nanos.div_euclid(NANOS), duration.nanos.rem_euclid(NANOS));
        let span = TimeDelta::new(seconds.try_into().ok()?, nanos.try_into().ok()?)?;
        let local = local.checked_add_signed(span)?;
        let time = self.has.time || local.time() != NaiveTime::MIN;
        let day = self.has.day || time || local.day() > 1;
        let month = self.has.month || day || local.month() > 1;
        self.has.year.then_some(Self { local, has: Parts { year: true, month, day, time }, ..self })
    }

    /// The span from `self` to `end`, as exact as the less exact of them. No zone means UTC.
    pub(super) fn until(self, end: Self) -> Option<Duration> {
        let both = |part: fn(Parts) -> bool| part(self.has) && part(end.has);
        let (from, to) = (self.local, end.local);
        if !both(|has| has.year) {
            return None;
        }
        if !both(|has| has.day) {
            let months = i64::from(to.month()) - i64::from(from.month());
            let months = if both(|has| has.month) { months } else { 0 };
            return Some(Duration {
                months: 12 * i64::from(to.year() - from.year()) + months,
                nanos: 0,
            });
        }
        let span = if both(|has| has.time) { to - from } else { to.date() - from.date() };
        let zones = TimeDelta::minutes((self.zone.unwrap_or(0) - end.zone.unwrap_or(0)).into());
        Some(Duration::of_span(span + zones))
    }

    pub(super) fn since_1970(self) -> Option<Duration> {
        let zone = TimeDelta::minutes(self.zone.unwrap_or(0).into());
        self.has
            .year
            .then(|| Duration::of_span(self.local - DateTime::UNIX_EPOCH.naive_utc() - zone))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { local, has, zone } = *self;
        if has.year {
            write!(f, "{}{:04}", if self.year() < 0 { "-" } else { "" }, self.year().abs())?;
        } else if has.month || has.day {
            f.write_str(if has.month { "-" } else { "--" })?;
        }
        for (is_there, value) in [(has.month, local.month()), (has.day, local.day())] {
            if is_there {
                write!(f, "-{value:02}")?;
            }
        }
        if has.time {
            let (mark, seconds) = (if has.day { "T" } else { "" }, self.nanos_in_minute());
            let zero = if seconds < 10 * NANOS { "0" } else { "" };
            let seconds = seconds_text(seconds);
            write!(f, "{mark}{:02}:{:02}:{zero}{seconds}", local.hour(), local.minute())?;
        }
        match zone {
            Some(0) => f.write_str("Z"),
            Some(minutes) => f.write_str(&offset_text(minutes, ":")),
            None => Ok(()),
        }
    }
}

fn offset_text(minutes: i32, separator: &str) -> String {
    let (sign, minutes) = (if minutes < 0 { '-' } else { '+' }, minutes.abs());
    format!("{sign}{:02}{separator}{:02}", minutes / 60, minutes % 60)
}

fn seconds_text(nanos: i128) -> String {
    let text = format!("{}.{:09}", nanos / NANOS, nanos % NANOS);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// A number that is written in digits alone.
fn digits<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

fn two_digits(text: &str) -> Option<u32> {
    digits(text).filter(|_| text.len() == 2)
}

/// Seconds with an optional fraction, as nanoseconds. Further digits are cut off.
fn parse_seconds(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let is_fraction = !fraction.is_empty() && fraction.bytes().all(|byte| byte.is_ascii_digit());
    let nanos: i128 = is_fraction.then(|| digits(&format!("{fraction:0<9.9}")))??;
    Some(i128::from(digits::<u64>(whole)?) * NANOS + nanos)
}

fn split_zone(text: &str) -> Option<(&str, Option<i32>)> {
    if let Some(rest) = text.strip_suffix('Z') {
        return Some((rest, Some(0)));
    }
    match text.split_at_checked(text.len().saturating_sub(6)) {
        Some((rest, zone)) if matches!(zone.as_bytes(), [b'+' | b'-', _, _, b':', _, _]) => {
            Some((rest, Some(parse_offset(zone)?)))
        }
        _ => Some((text, None)),
    }
}

/// `+01:00`, `+0100` or `+01`, in minutes.
fn parse_offset(text: &str) -> Option<i32> {
    let (hours, minutes) = text.strip_prefix(['+', '-'])?.split_at_checked(2)?;
    let minutes = if minutes.is_empty() { 0 } else { two_digits(minutes.trim_start_matches(':'))? };
    let total = i32::try_from(two_digits(hours)? * 60 + minutes).ok()?;
    (minutes < 60 && total <= 14 * 60).then_some(if text.starts_with('-') { -total } else { total })
}

/// The year, the month and the day.
fn parse_date(text: &str) -> Option<(Option<i32>, Option<u32>, Option<u32>)> {
    if let Some(day) = text.strip_prefix("---") {
        return Some((None, None, Some(two_digits(day)?)));
    }
    let (year, rest) = match text.strip_prefix("--") {
        Some(rest) => (None, Some(rest.strip_suffix("--").unwrap_or(rest))),
        None => {
            let unsigned = text.strip_prefix('-').unwrap_or(text);
            let (year, rest) =
                unsigned.split_once('-').map_or((unsigned, None), |it| (it.0, Some(it.1)));
            let is_padded = year.len() == 4 || (year.len() > 4 && !year.starts_with('0'));
            let year = digits::<i32>(year).filter(|&year| is_padded && year > 0)?;
            (Some(if text.starts_with('-') { 1 - year } else { year }), rest)
        }
    };
    Some(match rest.map(|rest| rest.split_once('-').ok_or(rest)) {
        Some(Ok((month, day))) => (year, Some(two_digits(month)?), Some(two_digits(day)?)),
        Some(Err(month)) => (year, Some(two_digits(month)?), None),
        None => (year, None, None),
    })
}

fn parse_time(text: &str) -> Option<TimeDelta> {
    let (hour, rest) = text.split_once(':')?;
    let (minute, second) = rest.split_once(':')?;
    two_digits(second.split('.').next()?)?;
    time_of_day(two_digits(hour)?, two_digits(minute)?, parse_seconds(second)?)
}

/// 24:00:00 is the end of the day.
fn time_of_day(hour: u32, minute: u32, nanos: i128) -> Option<TimeDelta> {
    let is_valid =
        (hour < 24 && minute < 60 && nanos < 60 * NANOS) || (hour, minute, nanos) == (24, 0, 0);
    let nanos = TimeDelta::nanoseconds(nanos.try_into().ok()?);
    is_valid.then(|| TimeDelta::minutes((hour * 60 + minute).into()) + nanos)
}
