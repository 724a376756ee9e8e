//! The types that properties can have, and JMS's table of conversions between them.

use std::str::FromStr;

use aq_core::Value;

use crate::{Error, ErrorKind, Result};

/// What a property can be set to: `bool`, `i8`, `i16`, `i32`, `i64`, `f32`, `f64` or a string.
pub trait IntoProperty: Into<Value> {}

/// What a property can be read as: `bool`, `i8`, `i16`, `i32`, `i64`, `f32`, `f64` or `String`.
///
/// A number reads as a wider one of its family, anything reads as a string, and a string reads as
/// whatever it spells. Every other pair is a [`MessageFormat`](ErrorKind::MessageFormat) error,
/// even if the value would fit.
pub trait FromProperty: Sized {
    /// Converts the value.
    fn from_property(value: &Value) -> Result<Self>;
}

impl IntoProperty for bool {}
impl IntoProperty for String {}
impl IntoProperty for &str {}

macro_rules! number {
    ($($type:ty: $($narrower:ident)|+, $spelling:path;)*) => {$(
        impl IntoProperty for $type {}

        impl FromProperty for $type {
            fn from_property(value: &Value) -> Result<Self> {
                match value {
                    $(Value::$narrower(number) => Ok(Self::from(*number)),)+
                    Value::String(text) => parse(text, $spelling(text)),
                    other => Err(not_convertible::<Self>(other)),
                }
            }
        }
    )*};
}

number! {
    i8: Byte, Some;
    i16: Byte | Short, Some;
    i32: Byte | Short | Int, Some;
    i64: Byte | Short | Int | Long, Some;
    f32: Float, java_float;
    f64: Float | Double, java_float;
}

impl FromProperty for bool {
    fn from_property(value: &Value) -> Result<Self> {
        match value {
            Value::Bool(truth) => Ok(*truth),
            Value::String(text) => Ok(text.eq_ignore_ascii_case("true")),
            other => Err(not_convertible::<Self>(other)),
        }
    }
}

impl FromProperty for String {
    fn from_property(value: &Value) -> Result<Self> {
        match value {
            Value::Bytes(_) => Err(not_convertible::<Self>(value)),
            // Debug keeps the point in 1.0, as Java does.
            Value::Float(number) => Ok(format!("{number:?}").replace("inf", "Infinity")),
            Value::Double(number) => Ok(format!("{number:?}").replace("inf", "Infinity")),
            other => Ok(other.to_string()),
        }
    }
}

/// Java allows spaces around a number and a type letter after it, but only two words for one.
fn java_float(text: &str) -> Option<&str> {
    let text = text.trim_matches(|c| c <= ' ');
    if matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity") {
        return Some(text);
    }
    let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
    digits.contains(|c: char| c.is_ascii_digit()).then_some(digits)
}

fn parse<T: FromStr>(text: &str, digits: Option<impl AsRef<str>>) -> Result<T> {
    digits.and_then(|digits| digits.as_ref().parse().ok()).ok_or_else(|| {
        let target = std::any::type_name::<T>();
        Error::new(ErrorKind::NumberFormat, format!("{text:?} is not a number of type {target}"))
    })
}

fn not_convertible<T>(value: &Value) -> Error {
    let text = format!("{value:?} cannot be read as {}", std::any::type_name::<T>());
    Error::new(ErrorKind::MessageFormat, text)
}
