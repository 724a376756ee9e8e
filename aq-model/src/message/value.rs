use std::collections::BTreeMap;
use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// A typed value: a property, an entry of a map body or an item of a stream body.
///
/// The types are those of JMS, and a value keeps its type in transit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An 8-bit integer.
    Byte(i8),
    /// A 16-bit integer.
    Short(i16),
    /// A 32-bit integer.
    Int(i32),
    /// A 64-bit integer.
    Long(i64),
    /// A 32-bit floating-point number.
    Float(f32),
    /// A 64-bit floating-point number.
    Double(f64),
    /// One character.
    Char(char),
    /// Text.
    String(String),
    /// Binary data.
    Bytes(Vec<u8>),
}

impl Value {
    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The number, if this is an integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Byte(number) => Some(number.into()),
            Self::Short(number) => Some(number.into()),
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            _ => None,
        }
    }

    /// The number, if this is a floating-point number of either width.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Float(number) => Some(number.into()),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }

    /// The truth value, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(truth) => Some(truth),
            _ => None,
        }
    }

    /// The bytes that count toward the limit on properties.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 8,
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(
    bool => Bool, i8 => Byte, i16 => Short, i32 => Int, i64 => Long, u32 => Long, f32 => Float,
    f64 => Double, char => Char, String => String, &str => String, Vec<u8> => Bytes
);

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Byte(value) => value.fmt(f),
            Self::Short(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Long(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Double(value) => value.fmt(f),
            Self::Char(value) => value.fmt(f),
            Self::String(value) => value.fmt(f),
            Self::Bytes(value) => BASE64.encode(value).fmt(f),
        }
    }
}

/// Serialises as the nearest plain value, without its type; bytes become Base64.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => serializer.serialize_bool(value),
            Self::Byte(value) => serializer.serialize_i8(value),
            Self::Short(value) => serializer.serialize_i16(value),
            Self::Int(value) => serializer.serialize_i32(value),
            Self::Long(value) => serializer.serialize_i64(value),
            Self::Float(value) if value.is_finite() => serializer.serialize_f32(value),
            Self::Double(value) if value.is_finite() => serializer.serialize_f64(value),
            _ => serializer.collect_str(self),
        }
    }
}

/// A [`Value`] in its stored JSON form: plain where JSON has the type (null, boolean, string, long,
/// finite double), and otherwise tagged, as in `{"int":5}`.
#[derive(Debug)]
pub(crate) struct Typed<V = Value>(pub(crate) V);

impl Serialize for Typed<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(tag) = self.0.json_tag() else { return self.0.serialize(serializer) };
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(tag, self.0)?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Typed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Numbers are read from their text, because serde_json's own floats do not round-trip.
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let value = parse_typed(json).map(Typed);
        value.ok_or_else(|| serde::de::Error::custom(format!("{json:.40} is not a typed value")))
    }
}

fn parse_typed(json: &str) -> Option<Value> {
    match json.as_bytes().first()? {
        b'n' => Some(Value::Null),
        b't' | b'f' => json.parse().ok().map(Value::Bool),
        b'"' => serde_json::from_str(json).ok().map(Value::String),
        b'{' => parse_tagged(json),
        _ => json.parse().map(Value::Long).or_else(|_| json.parse().map(Value::Double)).ok(),
    }
}

fn parse_tagged(json: &str) -> Option<Value> {
    let mut entries: BTreeMap<&str, &RawValue> = serde_json::from_str(json).ok()?;
    let (tag, raw) = entries.pop_first().filter(|_| entries.is_empty())?;
    let text = serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
    match tag {
        "byte" => text.parse().ok().map(Value::Byte),
        "short" => text.parse().ok().map(Value::Short),
        "int" => text.parse().ok().map(Value::Int),
        "float" => text.parse().ok().map(Value::Float),
        "double" => text.parse().ok().map(Value::Double),
        "char" => text.parse().ok().map(Value::Char),
        "bytes" => BASE64.decode(text).ok().map(Value::Bytes),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn any_value() -> impl Strategy<Value = Value> {
        prop_oneof![
            Just(Value::Null),
            Just(Value::Double(f64::NAN)),
            Just(Value::Float(f32::NEG_INFINITY)),
            any::<bool>().prop_map(Value::Bool),
            any::<i8>().prop_map(Value::Byte),
            any::<i16>().prop_map(Value::Short),
            any::<i32>().prop_map(Value::Int),
            any::<i64>().prop_map(Value::Long),
            any::<f32>().prop_map(Value::Float),
            any::<f64>().prop_map(Value::Double),
            any::<i32>().prop_map(|whole| Value::Double(whole.into())),
            any::<char>().prop_map(Value::Char),
            any::<Vec<char>>().prop_map(|text| Value::String(text.into_iter().collect())),
            any::<Vec<u8>>().prop_map(Value::Bytes),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_stored_value_keeps_its_type_and_bits(value in any_value()) {
            let json = serde_json::to_string(&Typed(&value)).unwrap();
            let Typed(read) = serde_json::from_str(&json).unwrap();
            prop_assert_eq!(format!("{read:?}"), format!("{value:?}"));
        }
    }

    #[test]
    fn a_malformed_stored_value_is_an_error() {
        for json in [r#"{"int":1.5}"#, r#"{"byte":300}"#, r#"{"int":1,"short":1}"#, "{}", "[1]"] {
            assert!(serde_json::from_str::<Typed>(json).is_err(), "{json}");
        }
    }
}
