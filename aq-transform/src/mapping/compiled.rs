//! Runs a mapping on a message.

use std::collections::BTreeMap;
use std::time::Instant;

use aq_core::expr::{Expression, Subject};
use aq_core::ext::{FieldPath, JsonEditor};
use aq_core::{Body, BodyKind, Error, Message, Result, Value};

use super::typed::{edit_map, edit_stream};
use crate::stage::{Local, check_bytes, check_deadline};

/// The edits between two readings of the clock.
const CLOCK_INTERVAL: usize = 16;

pub(crate) struct Compiled {
    pub(super) reshape: bool,
    pub(super) edits: Vec<Edit>,
    pub(super) most_bytes: usize,
}

pub(super) struct Edit {
    pub(super) field: String,
    pub(super) path: FieldPath,
    /// `None` removes the field.
    pub(super) value: Option<Expression>,
}

impl Edit {
    fn blame(&self, error: Error) -> Error {
        let verb = if self.value.is_some() { "set" } else { "remove" };
        error.context(format_args!("cannot {verb} field `{}`", self.field))
    }
}

impl Local for Compiled {
    fn run(&self, message: Message, deadline: Instant) -> Result<Message> {
        let body = self.map_body(&message, deadline)?;
        Ok(message.with_body(body))
    }

    fn takes(&self, kind: BodyKind) -> bool {
        use BodyKind::{Json, Map, Object, Stream, Xml};
        matches!(kind, Json | Object | Map | Stream) || (self.reshape && kind == Xml)
    }

    fn gives(&self, kind: Option<BodyKind>) -> Option<BodyKind> {
        kind.map(|kind| if kind == BodyKind::Xml { BodyKind::Json } else { kind })
    }
}

impl Compiled {
    fn map_body(&self, message: &Message, deadline: Instant) -> Result<Body> {
        let (body, subject) = (message.body(), Subject::new(message).with_deadline(deadline));
        match body.kind() {
            BodyKind::Map => {
                let mut map = if self.reshape { BTreeMap::new() } else { body.to_map()? };
                self.map_typed(&subject, deadline, |path, value| edit_map(&mut map, path, value))?;
                Ok(Body::map(map))
            }
            BodyKind::Stream => {
                let mut items = if self.reshape { Vec::new() } else { body.to_stream()? };
                self.map_typed(&subject, deadline, |path, value| {
                    edit_stream(&mut items, path, value)
                })?;
                Ok(Body::stream(items))
            }
            _ => self.map_json(&subject, deadline),
        }
    }

    fn map_json(&self, subject: &Subject<'_>, deadline: Instant) -> Result<Body> {
        let mut editor = match self.reshape {
            true => JsonEditor::empty(subject, self.most_bytes),
            false => JsonEditor::amending(subject, self.most_bytes)?,
        };
        self.each_edit(deadline, |edit| match &edit.value {
            Some(value) => editor.set(&edit.path, value),
            None => editor.remove(&edit.path),
        })?;
        Ok(editor.finish())
    }

    fn map_typed(
        &self,
        subject: &Subject<'_>,
        deadline: Instant,
        mut apply: impl FnMut(&FieldPath, Option<Value>) -> Result<()>,
    ) -> Result<()> {
        let mut bytes = 0;
        self.each_edit(deadline, |edit| {
            let value =
                edit.value.as_ref().map(|value| value.evaluate_value(subject)).transpose()?;
            bytes += match &value {
                Some(Value::String(text)) => text.len(),
                Some(Value::Bytes(bytes)) => bytes.len(),
                _ => size_of::<i64>(),
            };
            check_bytes(bytes, self.most_bytes).and_then(|()| apply(&edit.path, value))
        })
    }

    fn each_edit<'a>(
        &'a self,
        deadline: Instant,
        mut apply: impl FnMut(&'a Edit) -> Result<()>,
    ) -> Result<()> {
        for (number, edit) in (1_usize..).zip(&self.edits) {
            apply(edit).map_err(|error| edit.blame(error))?;
            if number.is_multiple_of(CLOCK_INTERVAL) {
                check_deadline(deadline)?;
            }
        }
        Ok(())
    }
}
