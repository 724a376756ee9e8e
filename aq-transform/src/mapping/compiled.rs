//! Runs a mapping on a message.

use std::collections::BTreeMap;

use aq_core::expr::{Expression, FieldPath, Subject};
use aq_core::transform::Transform;
use aq_core::{Body, BodyKind, Error, ErrorKind, Message, Result, Value};
use async_trait::async_trait;
use serde_json::value::RawValue;

use super::Base;
use super::json::Node;
use super::typed::{edit_map, edit_stream};

/// The size of all the values that one run may set.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

pub(super) struct Compiled {
    pub(super) base: Base,
    pub(super) edits: Vec<Edit>,
}

pub(super) struct Edit {
    pub(super) field: String,
    pub(super) path: FieldPath,
    /// `None` removes the field.
    pub(super) value: Option<Expression>,
}

pub(super) fn failure(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::TransformFailed, cause)
}

impl Edit {
    fn blame(&self, error: Error) -> Error {
        let verb = if self.value.is_some() { "set" } else { "remove" };
        error.context(format_args!("cannot {verb} field `{}`", self.field))
    }
}

#[async_trait]
impl Transform for Compiled {
    async fn apply(&self, message: Message) -> Result<Message> {
        let body = self.map_body(&message)?;
        Ok(message.with_body(body))
    }
}

impl Compiled {
    fn map_body(&self, message: &Message) -> Result<Body> {
        let body = message.body();
        let subject = Subject::new(message);
        let amends = self.base == Base::Source;
        let unreadable = |error: Error| self.refuse(error.to_string());
        match body.kind() {
            BodyKind::Json | BodyKind::Object => {
                let source = body.as_text().map_err(unreadable)?.trim_ascii();
                let json = self.map_json(source, &subject)?;
                match body.type_name() {
                    Some(name) => Body::object(name, &raw(json)?),
                    None => Body::json_text(json),
                }
            }
            BodyKind::Map => {
                let mut map =
                    if amends { body.to_map().map_err(unreadable)? } else { BTreeMap::new() };
                self.map_typed(&subject, |path, value| edit_map(&mut map, path, value))?;
                Ok(Body::map(map))
            }
            BodyKind::Stream => {
                let mut items =
                    if amends { body.to_stream().map_err(unreadable)? } else { Vec::new() };
                self.map_typed(&subject, |path, value| edit_stream(&mut items, path, value))?;
                Ok(Body::stream(items))
            }
            kind => Err(self.refuse(format!("a body of kind {kind} has no fields"))),
        }
    }

    /// An error about the body as a whole, which stops the first edit.
    fn refuse(&self, cause: String) -> Error {
        self.edits.iter().take(1).fold(failure(cause), |error, edit| edit.blame(error))
    }

    fn map_json(&self, source: &str, subject: &Subject<'_>) -> Result<String> {
        if !source.starts_with(['{', '[']) {
            return Err(self.refuse("the body is a single value and has no fields".to_owned()));
        }
        let values = self.evaluate(|value| value.evaluate_json(subject), String::len)?;
        let mut root = Node::Text(match self.base {
            Base::Source => source,
            // The first field that is set decides between an object and an array.
            Base::Empty if values.iter().any(Option::is_some) => "null",
            Base::Empty => "{}",
        });
        for (edit, value) in self.edits.iter().zip(&values) {
            match value {
                Some(json) => root.set(edit.path.steps(), json),
                None => root.remove(edit.path.steps()),
            }
            .map_err(|error| edit.blame(error))?;
        }
        let mut json = String::with_capacity(source.len());
        root.write(&mut json);
        Ok(json)
    }

    fn map_typed(
        &self,
        subject: &Subject<'_>,
        mut apply: impl FnMut(&FieldPath, Option<Value>) -> Result<()>,
    ) -> Result<()> {
        let size = |value: &Value| match value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => size_of::<i64>(),
        };
        let values = self.evaluate(|value| value.evaluate_value(subject), size)?;
        (self.edits.iter().zip(values)).try_for_each(|(edit, value)| {
            apply(&edit.path, value).map_err(|error| edit.blame(error))
        })
    }

    /// The value of each edit that has one.
    fn evaluate<T>(
        &self,
        evaluate: impl Fn(&Expression) -> Result<T>,
        size: impl Fn(&T) -> usize,
    ) -> Result<Vec<Option<T>>> {
        let mut bytes = 0;
        let mut within_limit = |value: T| {
            bytes += size(&value);
            if bytes > MAX_OUTPUT_BYTES {
                return Err(failure(format!("the output is over {} MiB", MAX_OUTPUT_BYTES >> 20)));
            }
            Ok(value)
        };
        let value_of = |edit: &Edit| {
            let value =
                edit.value.as_ref().map(|value| evaluate(value).and_then(&mut within_limit));
            value.transpose().map_err(|error| edit.blame(error))
        };
        self.edits.iter().map(value_of).collect()
    }
}

fn raw(json: String) -> Result<Box<RawValue>> {
    RawValue::from_string(json).map_err(|error| failure(format!("the body is not JSON: {error}")))
}
