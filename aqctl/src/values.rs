//! The values that options take.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use aq::{Retention, RetryDelay, Secret, Value, Wait};
use chrono::format::ParseErrorKind;
use chrono::{DateTime, Datelike, FixedOffset};

type Parsed<T> = Result<T, String>;

/// A bare number is seconds.
pub(crate) fn duration(text: &str) -> Parsed<Duration> {
    let is_bare = !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let with_unit = if is_bare { format!("{text}s") } else { text.to_owned() };
    humantime::parse_duration(&with_unit)
        .map_err(|error| format!("not a duration such as 500ms, 30s, 5m, 2h or 14d: {error}"))
}

pub(crate) fn time_limit(text: &str) -> Parsed<Duration> {
    let none = || "nothing can be done in no time; for no limit, leave the option out".to_owned();
    Some(duration(text)?).filter(|limit| !limit.is_zero()).ok_or_else(none)
}

pub(crate) fn wait(text: &str) -> Parsed<Wait> {
    if text == "forever" { Ok(Wait::Forever) } else { duration(text).map(Wait::from) }
}

pub(crate) fn retention(text: &str) -> Parsed<Retention> {
    if text == "forever" { Ok(Retention::Forever) } else { duration(text).map(Retention::For) }
}

pub(crate) fn retry_delay(text: &str) -> Parsed<RetryDelay> {
    let steps: Parsed<Vec<_>> = text.split(',').map(|step| duration(step.trim())).collect();
    steps.map(RetryDelay::steps)
}

/// RFC 3339, also with an offset such as `+0100`, which `date` and `strftime` print.
pub(crate) fn time(text: &str) -> Parsed<SystemTime> {
    let read = |text: &str| match text.parse::<DateTime<FixedOffset>>() {
        // 01-02-03 has its year at either end.
        Ok(time) if time.year() < 1000 => Err(ParseErrorKind::Invalid),
        time => time.map_err(|error| error.kind()),
    };
    read(text).map(SystemTime::from).map_err(|kind| {
        let fault = match kind {
            _ if read(&format!("{text}Z")).is_ok() => {
                ": add Z for UTC, or an offset such as +01:00"
            }
            ParseErrorKind::OutOfRange => ": there is no such date or time of day",
            _ => "",
        };
        format!("not a time with its zone, such as 2030-01-31T08:00:00Z{fault}")
    })
}

/// A time with its zone, or an age with its unit: a year or a Unix time must not pass for seconds.
pub(crate) fn time_or_age(text: &str) -> Parsed<SystemTime> {
    if let Ok(time) = time(text) {
        return Ok(time);
    }
    let age = humantime::parse_duration(text).map_err(|_| {
        "neither an age such as 2h nor a time with its zone such as 2030-01-31T08:00:00Z".to_owned()
    })?;
    Ok(SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH))
}

/// From a pair of options such as `--password-env` and `--password-file`.
pub(crate) fn secret(variable: Option<String>, file: Option<PathBuf>) -> Option<Secret> {
    variable.map(Secret::env).or(file.map(Secret::file))
}

pub(crate) fn assignment(text: &str) -> Parsed<(String, String)> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().into(), value.into())),
        _ => Err("it needs a name, then = and a value".to_owned()),
    }
}

pub(crate) fn property(text: &str) -> Parsed<(String, Value)> {
    assignment(text).map(|(name, value)| (name, typed(&value)))
}

/// A value is a number or a boolean only if it prints back the same, but for zeros that end a
/// fraction. So nothing that merely looks like one, such as `007` or `1e5`, is changed.
fn typed(text: &str) -> Value {
    if let Ok(truth) = text.parse() {
        return Value::Bool(truth);
    }
    if let Some(whole) = text.parse::<i64>().ok().filter(|whole| whole.to_string() == text) {
        return Value::Long(whole);
    }
    if let Some((whole, fraction)) = text.split_once('.').filter(|(_, part)| !part.is_empty())
        && let Ok(number) = text.parse::<f64>()
        && number.to_string()
            == format!("{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.')
    {
        return Value::Double(number);
    }
    let quoted = ['"', '\'']
        .into_iter()
        .find_map(|q| text.strip_prefix(q)?.strip_suffix(q).filter(|inner| !inner.contains(q)));
    quoted.unwrap_or(text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_is_typed_only_if_that_loses_nothing() {
        assert_eq!(typed("-12"), Value::Long(-12));
        assert_eq!(typed("19.90"), Value::Double(19.9));
        assert_eq!(typed("10.0"), Value::Double(10.0));
        assert_eq!(typed("true"), Value::Bool(true));
        assert_eq!(typed("\"12\""), Value::from("12"));
        let texts = "007 +1 1e5 1. .5 01.5 1.5e0 NaN inf TRUE null 1,5 9223372036854775808 \
                     0.12345678901234567890123 \" 'a'or'b'";
        for text in texts.split(' ').chain([""]) {
            assert_eq!(typed(text), Value::from(text));
        }
    }

    #[test]
    fn durations_take_units_and_fractions() {
        for (text, millis) in [("0", 0), ("2", 2000), ("0.5s", 500), ("1m 30s", 90_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "soon", "-1s", "5x", ".", "99999999999999999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_needs_its_zone_and_an_age_its_unit() {
        let expected = SystemTime::UNIX_EPOCH + Duration::from_secs(3600);
        for text in ["1970-01-01T03:00:00+02:00", "1970-01-01 03:00:00+0200"] {
            assert_eq!(time_or_age(text), Ok(expected));
        }
        for text in ["2030", "2030-01-31", "2030-01-31T08:00:00", "01-02-03T08:00:00Z"] {
            assert!(time_or_age(text).is_err(), "{text}");
        }
    }
}
