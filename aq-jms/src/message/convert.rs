//! The types that values can have, and JMS's table of conversions between them.

use std::fmt::{Display, LowerExp};
use std::str::FromStr;

use aq_core::Value;

use super::wrong_format;
use crate::error::{Error, ErrorKind, Result};

mod sealed {
    pub trait Property {
        fn into_value(self) -> aq_core::Value;
    }
}

/// What a property can be set to: `bool`, `i8`, `i16`, `i32`, `i64`, `f32`, `f64`, a string, or an
/// `Option` of one, where `None` is null.
pub trait IntoProperty: sealed::Property {}

macro_rules! properties {
    ($($type:ty),*) => {$(
        impl IntoProperty for $type {}

        impl sealed::Property for $type {
            fn into_value(self) -> Value {
                self.into()
            }
        }
    )*};
}

properties!(bool, i8, i16, i32, i64, f32, f64, String, &str);

impl<T: IntoProperty> IntoProperty for Option<T> {}

impl<T: IntoProperty> sealed::Property for Option<T> {
    fn into_value(self) -> Value {
        self.map_or(Value::Null, T::into_value)
    }
}

/// What a property, a map entry or a stream item can be read as: `bool`, `i8`, `i16`, `i32`, `i64`,
/// `f32`, `f64`, `char`, `String`, `Vec<u8>`, or the [`Value`] as it is.
///
/// A number reads as a wider one of its family, anything but bytes reads as a string, and a string
/// reads as the number or truth value that it spells. Every other pair is a
/// [`MessageFormat`](ErrorKind::MessageFormat) error, even if the value would fit.
pub trait FromValue: Sized {
    /// Converts a value that is not null.
    fn from_value(value: &Value) -> Result<Self>;
}

/// Converts a value; `None` if it is unset or null.
pub(crate) fn read_value<T: FromValue>(value: Option<&Value>) -> Result<Option<T>> {
    value.filter(|value| **value != Value::Null).map(T::from_value).transpose()
}

macro_rules! conversions {
    ($($type:ty { $($stored:pat => $read:expr),+ })*) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value) -> Result<Self> {
                use Value::*;
                match value {
                    $($stored => Ok($read),)+
                    _ => Err(not_convertible::<Self>(value)),
                }
            }
        }
    )*};
}

conversions! {
    bool { Bool(truth) => *truth, String(text) => text.eq_ignore_ascii_case("true") }
    i8 { Byte(n) => *n, String(text) => integer(text)? }
    i16 { Byte(n) => (*n).into(), Short(n) => *n, String(text) => integer(text)? }
    i32 { Byte(n) => (*n).into(), Short(n) => (*n).into(), Int(n) => *n, String(text) => integer(text)? }
    i64 {
        Byte(n) => (*n).into(), Short(n) => (*n).into(), Int(n) => (*n).into(), Long(n) => *n,
        String(text) => integer(text)?
    }
    f32 { Float(x) => *x, String(text) => float(text)? }
    f64 { Float(x) => (*x).into(), Double(x) => *x, String(text) => float(text)? }
    char { Char(symbol) => *symbol }
    Vec<u8> { Bytes(bytes) => bytes.clone() }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Bytes(_) => Err(not_convertible::<Self>(value)),
            Value::Float(number) => Ok(as_java_writes(*number)),
            Value::Double(number) => Ok(as_java_writes(*number)),
            other => Ok(other.to_string()),
        }
    }
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(value.clone())
    }
}

/// Always with a point, and with an exponent outside 0.001 to 10,000,000.
fn as_java_writes(number: impl Display + LowerExp) -> String {
    let pointed =
        |digits: &str| format!("{digits}{}", if digits.contains('.') { "" } else { ".0" });
    let scientific = format!("{number:e}");
    match scientific.split_once('e') {
        None => scientific.replace("inf", "Infinity"),
        Some((_, exponent)) if matches!(exponent.parse(), Ok(-3..7)) => {
            pointed(&number.to_string())
        }
        Some((digits, exponent)) => format!("{}E{exponent}", pointed(digits)),
    }
}

fn integer<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| not_a_number::<T>(text))
}

/// Java allows spaces around a number and a type letter after it, but only two words for one.
fn float<T: FromStr>(text: &str) -> Result<T> {
    let trimmed = text.trim_matches(|c| c <= ' ');
    let digits = if matches!(trimmed.trim_start_matches(['+', '-']), "NaN" | "Infinity") {
        Some(trimmed)
    } else {
        let digits = trimmed.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(trimmed);
        digits.contains(|c: char| c.is_ascii_digit()).then_some(digits)
    };
    let parse = |digits: &str| digits.parse().ok().or_else(|| in_decimal(digits)?.parse().ok());
    digits.and_then(parse).ok_or_else(|| not_a_number::<T>(text))
}

/// The decimal form of a hexadecimal number such as `-0x1.8p1`, of up to 32 digits.
fn in_decimal(text: &str) -> Option<String> {
    let lower = text.to_ascii_lowercase();
    let (sign, rest) =
        lower.split_once("0x").filter(|(sign, _)| matches!(*sign, "" | "+" | "-"))?;
    let (digits, exponent) = rest.split_once('p').filter(|(digits, _)| !digits.contains('+'))?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mantissa = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;
    let shift = i32::try_from(fraction.len()).ok()?.saturating_mul(4);
    let exponent = exponent.parse::<i32>().ok()?.saturating_sub(shift).clamp(-2000, 2000);
    // In two steps, since the power alone may be out of range.
    let scaled = mantissa as f64 * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2);
    Some(format!("{sign}{scaled:e}"))
}

fn not_a_number<T>(text: &str) -> Error {
    let (shown, target) = (format!("{text:?}"), std::any::type_name::<T>());
    Error::new(ErrorKind::NumberFormat, format!("{shown:.60} is not a number of type {target}"))
}

fn not_convertible<T>(value: &Value) -> Error {
    let (shown, target) = (format!("{value:?}"), std::any::type_name::<T>());
    wrong_format(format!("{shown:.60} cannot be read as {target}"))
}
