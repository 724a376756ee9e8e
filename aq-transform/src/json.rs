//! Reads JSON one level at a time, so that every number keeps its text.

use std::borrow::Cow;
use std::fmt;

use aq_core::{Error, Result, Value};
use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::failure;

/// A value, whose members are still JSON text.
pub(crate) enum Json<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<&'a str>),
    Object(Vec<(String, &'a str)>),
}

impl<'a> Json<'a> {
    pub(crate) fn parse(json: &'a str) -> Result<Self> {
        let json = json.trim_ascii();
        Ok(match json.as_bytes().first() {
            Some(b'{') => {
                let mut reader = serde_json::Deserializer::from_str(json);
                let members = reader.deserialize_map(Members).map_err(malformed)?;
                reader.end().map(|()| Self::Object(members)).map_err(malformed)?
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).map_err(malformed)?;
                Self::Array(items.into_iter().map(RawValue::get).collect())
            }
            Some(b'"') => {
                let borrowed = serde_json::from_str(json).map(Cow::Borrowed);
                let text = borrowed.or_else(|_| serde_json::from_str(json).map(Cow::Owned));
                Self::Text(text.map_err(malformed)?)
            }
            _ => match serde_json::from_str::<&RawValue>(json).map_err(malformed)?.get() {
                "null" => Self::Null,
                "true" => Self::Bool(true),
                "false" => Self::Bool(false),
                number => Self::Number(number),
            },
        })
    }

    /// A single value as text; `None` for null.
    pub(crate) fn into_text(self) -> Result<Option<Cow<'a, str>>> {
        match self {
            Self::Null => Ok(None),
            Self::Bool(truth) => Ok(Some(if truth { "true" } else { "false" }.into())),
            Self::Number(number) => Ok(Some(number.into())),
            Self::Text(text) => Ok(Some(text)),
            Self::Array(_) => Err(failure("an array is not a single value")),
            Self::Object(_) => Err(failure("an object is not a single value")),
        }
    }

    /// A single value. A number that neither a long nor a double can hold becomes text, since
    /// rounding it would change it.
    pub(crate) fn into_value(self) -> Result<Value> {
        Ok(match self {
            Self::Bool(truth) => Value::Bool(truth),
            Self::Number(number) => (number.parse().ok().map(Value::Long))
                .or_else(|| exact_double(number).map(Value::Double))
                .unwrap_or_else(|| number.into()),
            other => other.into_text()?.map_or(Value::Null, |text| text.into_owned().into()),
        })
    }
}

/// The double that prints as this same number.
pub(crate) fn exact_double(number: &str) -> Option<f64> {
    fn digits(number: &str) -> String {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '+', '.'], "").trim_matches('0').to_owned()
    }
    let double: f64 = number.parse().ok().filter(|double: &f64| double.is_finite())?;
    (digits(&format!("{double:e}")) == digits(number)).then_some(double)
}

pub(crate) fn push_string(json: &mut String, text: &str) {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        json.push_str(&serde_json::Value::from(text).to_string());
    } else {
        json.extend(["\"", text, "\""]);
    }
}

fn malformed(error: serde_json::Error) -> Error {
    failure(format!("the body is not valid JSON: {error}"))
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a str)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            members.push((name, value.get()));
        }
        Ok(members)
    }
}
