//! Edits JSON text. Only the objects and arrays on the way to a change are taken apart.

use std::borrow::Cow;
use std::fmt;

use aq_core::expr::{FieldName, PathStep};
use aq_core::{Error, Result};
use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::compiled::failure;

pub(super) enum Node<'a> {
    /// Any value, as written.
    Text(&'a str),
    Object(Vec<Field<'a>>),
    Array(Vec<Node<'a>>),
}

pub(super) struct Field<'a> {
    /// The name as written, with its quotes and escapes.
    key: Cow<'a, str>,
    name: Cow<'a, str>,
    value: Node<'a>,
}

impl<'a> Node<'a> {
    pub(super) fn set(&mut self, path: &'a [PathStep], json: &'a str) -> Result<()> {
        *path.iter().try_fold(self, Self::child_or_new)? = Self::Text(json);
        Ok(())
    }

    pub(super) fn remove(&mut self, path: &[PathStep]) -> Result<()> {
        let Some((step, rest)) = path.split_first() else { return Ok(()) };
        self.open()?;
        match (self, step) {
            (Self::Object(fields), PathStep::Field(name)) => match position(fields, name) {
                Some(at) if rest.is_empty() => {
                    // A duplicate of the name would otherwise take its place.
                    let name = fields.remove(at).name;
                    fields.retain(|field| field.name != name);
                }
                Some(at) => fields[at].value.remove(rest)?,
                None => {}
            },
            (Self::Array(items), &PathStep::Index(at)) if at < items.len() => {
                if rest.is_empty() {
                    items.remove(at);
                } else {
                    items[at].remove(rest)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn child_or_new(&mut self, step: &'a PathStep) -> Result<&mut Self> {
        if matches!(self, Self::Text("null")) {
            *self = Self::Text(if matches!(step, PathStep::Index(_)) { "[]" } else { "{}" });
        }
        self.open()?;
        match (self, step) {
            (Self::Object(fields), PathStep::Field(name)) => {
                let at = position(fields, name).unwrap_or_else(|| {
                    let key = serde_json::Value::from(name.as_str()).to_string().into();
                    fields.push(Field {
                        key,
                        name: name.as_str().into(),
                        value: Self::Text("null"),
                    });
                    fields.len() - 1
                });
                Ok(&mut fields[at].value)
            }
            (Self::Array(items), &PathStep::Index(at)) => {
                item_or_new(items, at, Self::Text("null"))
            }
            (_, PathStep::Field(name)) => {
                Err(failure(format!("what should hold `{}` is not an object", name.as_str())))
            }
            _ => Err(failure("what is indexed is not an array")),
        }
    }

    /// Splits an object or array into its members.
    fn open(&mut self) -> Result<()> {
        let Self::Text(json) = *self else { return Ok(()) };
        if json.starts_with('{') {
            let mut reader = serde_json::Deserializer::from_str(json);
            *self = Self::Object(reader.deserialize_map(Fields).map_err(malformed)?);
        } else if json.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(json).map_err(malformed)?;
            *self = Self::Array(items.into_iter().map(|item| Self::Text(item.get())).collect());
        }
        Ok(())
    }

    pub(super) fn write(&self, json: &mut String) {
        match self {
            Self::Text(text) => json.push_str(text),
            Self::Object(fields) => {
                json.push('{');
                for (at, field) in fields.iter().enumerate() {
                    json.extend([if at == 0 { "" } else { "," }, &field.key, ":"]);
                    field.value.write(json);
                }
                json.push('}');
            }
            Self::Array(items) => {
                json.push('[');
                for (at, item) in items.iter().enumerate() {
                    json.push_str(if at == 0 { "" } else { "," });
                    item.write(json);
                }
                json.push(']');
            }
        }
    }
}

/// The item at an index. The index just past the end appends `new`.
pub(super) fn item_or_new<T>(items: &mut Vec<T>, index: usize, new: T) -> Result<&mut T> {
    let length = items.len();
    if index == length {
        items.push(new);
    }
    let gap = || failure(format!("index {index} would leave a gap after {length} items"));
    items.get_mut(index).ok_or_else(gap)
}

fn position(fields: &[Field<'_>], name: &FieldName) -> Option<usize> {
    name.select(fields.iter().map(|field| &field.name).zip(0..))
}

fn malformed(error: serde_json::Error) -> Error {
    failure(format!("the body is not valid JSON: {error}"))
}

/// Reads the fields of an object in order.
struct Fields;

impl<'a> Visitor<'a> for Fields {
    type Value = Vec<Field<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut fields = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let key = key.get();
            // A name with half a surrogate pair has no decoded form, and is only carried along.
            let name = (serde_json::from_str(key).map(Cow::Borrowed))
                .or_else(|_| serde_json::from_str(key).map(Cow::Owned))
                .unwrap_or(key.into());
            fields.push(Field { key: key.into(), name, value: Node::Text(value.get()) });
        }
        Ok(fields)
    }
}
