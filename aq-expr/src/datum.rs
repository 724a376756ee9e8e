//! The values that expressions compute, and how they convert and compare.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use aq_model::{Error, ErrorKind, MessageId, Value};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

use super::decimal::Decimal;
use super::java::JavaNumber;

/// The cause of a run-time error.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    cause: Box<str>,
    kind: ErrorKind,
    /// Whether the body is not of the sort that is read: it has no fields, or it is not XML.
    pub(super) is_other_body: bool,
}

pub(super) type Outcome<T> = Result<T, Fault>;

impl Fault {
    pub(super) fn new(cause: impl Into<Box<str>>) -> Self {
        Self { cause: cause.into(), kind: ErrorKind::TransformFailed, is_other_body: false }
    }

    pub(super) fn past_limit(cause: impl Into<Box<str>>) -> Self {
        Self { cause: cause.into(), kind: ErrorKind::LimitExceeded, is_other_body: false }
    }

    pub(super) fn of_other_body(self, is_other_body: bool) -> Self {
        Self { is_other_body, ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::new(fault.kind, fault.cause)
    }
}

#[derive(Clone)]
pub(super) enum Datum<'a> {
    Null,
    Bool(bool),
    Number(Decimal),
    /// A number in a selector.
    Java(JavaNumber),
    Text(Cow<'a, str>),
    /// A name that equals either of two spellings, in any case.
    Name(&'a str, &'a str),
    Id(MessageId),
    /// A time in UTC.
    Time(NaiveDateTime),
    /// An object or array, as JSON.
    Composite(Cow<'a, str>),
}

impl<'a> Datum<'a> {
    pub(super) fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub(super) fn integer(number: impl Into<i64>) -> Self {
        Self::Number(number.into().into())
    }

    /// A typed value as it reads in plain JSON, so that SQL and Rust see the same.
    pub(super) fn from_value(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(truth) => Self::Bool(*truth),
            Value::String(text) => Self::text(text),
            Value::Float(_) | Value::Double(_) => serde_json::to_string(value)
                .ok()
                .and_then(|json| Decimal::parse(&json))
                .map_or_else(|| Self::text(value.to_string()), Self::Number),
            _ => value.as_i64().map_or_else(|| Self::text(value.to_string()), Self::integer),
        }
    }

    /// The same value without a copy of its text.
    pub(super) fn borrowed(&self) -> Datum<'_> {
        match self {
            Self::Text(text) => Datum::text(&**text),
            other => other.clone(),
        }
    }

    pub(super) fn owned_bytes(&self) -> usize {
        match self {
            Self::Text(Cow::Owned(text)) | Self::Composite(Cow::Owned(text)) => text.len(),
            Self::Number(number) => number.owned_bytes(),
            _ => 0,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The text, if this is text without a conversion.
    pub(super) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Name(name, _) => Some(name),
            _ => None,
        }
    }

    pub(super) fn into_text(self) -> Outcome<Cow<'a, str>> {
        Ok(match self {
            Self::Text(text) => text,
            Self::Name(name, _) => name.into(),
            Self::Bool(truth) => if truth { "true" } else { "false" }.into(),
            Self::Number(number) => number.to_string().into(),
            Self::Id(id) => id.to_string().into(),
            Self::Time(time) => time.to_string().into(),
            Self::Null | Self::Java(_) | Self::Composite(_) => return Err(self.is_not("text")),
        })
    }

    pub(super) fn to_number(&self) -> Outcome<Decimal> {
        match self {
            Self::Number(number) => Some(number.clone()),
            // No exponent here: jsonpath could not compare such a string exactly.
            Self::Text(text) => Decimal::parse_plain(text.trim_matches(' ')),
            _ => None,
        }
        .ok_or_else(|| self.is_not("a number"))
    }

    pub(super) fn to_integer(&self) -> Outcome<i64> {
        self.to_number()?.to_i64().ok_or_else(|| self.is_not("a whole number of up to 64 bits"))
    }

    pub(super) fn to_time(&self) -> Outcome<NaiveDateTime> {
        match self {
            Self::Time(time) => Some(*time),
            Self::Text(text) => parse_time(text),
            _ => None,
        }
        .ok_or_else(|| self.is_not("a timestamp such as '2026-01-31 12:00:00'"))
    }

    fn to_id(&self) -> Outcome<MessageId> {
        match self {
            Self::Id(id) => Some(*id),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.is_not("a message id"))
    }

    /// How the two are ordered, or `None` if either is NULL. Text converts to the other's type.
    pub(super) fn compare(&self, other: &Datum<'_>) -> Outcome<Option<Ordering>> {
        use Datum::{Bool, Id, Name, Null, Number, Text, Time};
        Ok(Some(match (self, other) {
            (Null, _) | (_, Null) => return Ok(None),
            (Text(a), Text(b)) => a.cmp(b),
            (Number(a), Number(b)) => a.cmp(b),
            (Bool(a), Bool(b)) => a.cmp(b),
            (Number(_), _) | (_, Number(_)) => self.to_number()?.cmp(&other.to_number()?),
            (Time(_), _) | (_, Time(_)) => self.to_time()?.cmp(&other.to_time()?),
            (Id(_), _) | (_, Id(_)) => self.to_id()?.cmp(&other.to_id()?),
            (Name(name, synonym), Text(text)) => compare_name(name, synonym, text),
            (Name(name, synonym), Name(text, _)) => compare_name(name, synonym, text),
            (Text(text), Name(name, synonym)) => compare_name(name, synonym, text).reverse(),
            _ => return Err(Fault::new(format!("{self} cannot be compared with {other}"))),
        }))
    }

    pub(super) fn is_not(&self, wanted: &str) -> Fault {
        Fault::new(format!("{self} is not {wanted}"))
    }

    pub(super) fn to_json(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Bool(truth) => truth.to_string(),
            Self::Number(number) => number.to_string(),
            Self::Java(number) => number.to_f64().to_string(),
            Self::Text(text) => quote(text),
            Self::Name(name, _) => quote(name),
            Self::Id(id) => quote(&id.to_string()),
            Self::Time(time) => quote(&rfc3339(*time)),
            Self::Composite(json) => json.to_string(),
        }
    }

    pub(super) fn into_value(self) -> Outcome<Value> {
        match &self {
            Self::Null => Ok(Value::Null),
            Self::Bool(truth) => Ok(Value::Bool(*truth)),
            Self::Number(number) => {
                let nearest = || number.to_string().parse().ok().filter(|n: &f64| n.is_finite());
                (number.to_i64().map(Value::Long).or_else(|| nearest().map(Value::Double)))
                    .ok_or_else(|| self.is_not("within the range of a double"))
            }
            Self::Time(time) => Ok(rfc3339(*time).into()),
            Self::Composite(_) => Err(self.is_not("a single value")),
            _ => Ok(self.into_text()?.into_owned().into()),
        }
    }
}

impl From<Option<bool>> for Datum<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Bool)
    }
}

/// A short description for an error.
impl fmt::Display for Datum<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "'{}'", excerpt(text)),
            Self::Composite(json) if json.starts_with('[') => f.write_str("an array"),
            Self::Composite(_) => f.write_str("an object"),
            _ => f.write_str(&excerpt(&self.to_json())),
        }
    }
}

/// A text as a JSON string.
pub(super) fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// The start of a text that may be too long to show in an error.
pub(super) fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

fn compare_name(name: &str, synonym: &str, text: &str) -> Ordering {
    if synonym.eq_ignore_ascii_case(text) {
        return Ordering::Equal;
    }
    let upper = |byte: u8| byte.to_ascii_uppercase();
    name.bytes().map(upper).cmp(text.bytes().map(upper))
}

fn rfc3339(time: NaiveDateTime) -> String {
    format!("{time:?}Z")
}

fn parse_time(text: &str) -> Option<NaiveDateTime> {
    (text.parse::<DateTime<chrono::Utc>>().map(|time| time.naive_utc()))
        .or_else(|_| NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f"))
        .or_else(|_| text.parse::<NaiveDateTime>())
        .or_else(|_| text.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN)))
        .ok()
}
