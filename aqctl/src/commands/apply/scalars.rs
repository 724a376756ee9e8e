//! Values in the file, which are written as the options of the same names take them.

use std::fmt;
use std::time::{Duration, SystemTime};

use aq::{BodyKind, Forward, Retention, RetryDelay};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use toml::{Spanned, Value};

use crate::values;

pub(super) struct Typed<T>(pub(super) T);

pub(super) trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

macro_rules! from_text {
    ($($type:ty: $parse:expr;)*) => {$(
        impl FromText for $type {
            fn from_text(text: &str) -> Result<Self, String> {
                $parse(text)
            }
        }
    )*};
}

from_text! {
    Duration: values::duration;
    Retention: values::retention;
    RetryDelay: values::retry_delay;
    SystemTime: values::time;
    // A URL in this place must not come back in the error.
    Forward: |text: &str| text.parse().map_err(|_| "not of the form QUEUE[:CONSUMER][@LINK]".into());
    Option<BodyKind>: payload;
}

fn payload(text: &str) -> Result<Option<BodyKind>, String> {
    let kind = (text != "any").then(|| text.parse()).transpose();
    kind.map_err(|error: aq::Error| format!("{error}, any"))
}

impl<'de, T: FromText> Deserialize<'de> for Typed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = as_option(&Value::deserialize(from)?);
        let text = text.ok_or_else(|| de::Error::custom("this must be a string"))?;
        T::from_text(&text).map(Self).map_err(de::Error::custom)
    }
}

fn as_option(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::Datetime(time) => Some(time.to_string()),
        Value::Array(items) => {
            Some(items.iter().map(as_option).collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

/// The strings in a table and in those inside it, under dotted keys, each with its place.
#[derive(Default)]
pub(super) struct Assignments(Vec<(usize, String, String)>);

impl Assignments {
    pub(super) fn in_the_order_written(mut self) -> Vec<(String, String)> {
        self.0.sort();
        self.0.into_iter().map(|(_, key, value)| (key, value)).collect()
    }
}

impl<'de> Deserialize<'de> for Assignments {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Node::deserialize(from)? {
            Node::Table(assignments) => Ok(assignments),
            Node::Text(_) => {
                Err(de::Error::custom("this must be a table, such as { total = \"1\" }"))
            }
        }
    }
}

enum Node {
    Text(String),
    Table(Assignments),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut all = Vec::new();
        while let Some((key, node)) = map.next_entry::<Spanned<String>, Node>()? {
            let (place, key) = (key.span().start, key.into_inner());
            match node {
                Node::Text(text) => all.push((place, key, text)),
                Node::Table(Assignments(inner)) => all.extend(
                    inner
                        .into_iter()
                        .map(|(place, rest, text)| (place, format!("{key}.{rest}"), text)),
                ),
            }
        }
        Ok(Node::Table(Assignments(all)))
    }
}
