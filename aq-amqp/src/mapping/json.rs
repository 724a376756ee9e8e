//! AMQP values as JSON, so that rules and consumers can read the fields of any map or list.

use aq_core::{Body, Limits, Value};

use super::reader::{DESCRIBED, Item, Items};
use super::values::{exact, nearest};

/// Gives `None` past the default limit on a body's size. `item` has been checked, which bounds
/// its nesting.
pub(super) fn to_json(item: Item<'_>) -> Option<Body> {
    let mut writer = JsonWriter { json: Vec::new(), most_bytes: Limits::default().body_bytes };
    writer.value(item)?;
    Body::json_text(String::from_utf8(writer.json).ok()?).ok()
}

struct JsonWriter {
    json: Vec<u8>,
    most_bytes: usize,
}

impl JsonWriter {
    fn value(&mut self, item: Item<'_>) -> Option<()> {
        if let Some(entries) = item.map() {
            self.each(*b"{}", entries.pairs(), |writer, (key, value)| {
                writer.scalar(&name_of(key))?;
                writer.json.push(b':');
                writer.value(value)
            })?;
        } else if let Some(items) = item.list() {
            self.each(*b"[]", items, Self::value)?;
        } else if let Some(items) = item.array() {
            self.each(*b"[]", items, Self::value)?;
        } else if item.code == DESCRIBED {
            self.value(Items(item.data).nth(1)?)?;
        } else if let Some(number) = item.unsigned() {
            self.scalar(&number)?;
        } else if let Some(number) = item.decimal() {
            self.json.extend(number.bytes());
        } else {
            self.scalar(&exact(item).unwrap_or_else(|| nearest(item)))?;
        }
        (self.json.len() <= self.most_bytes).then_some(())
    }

    fn each<T>(
        &mut self,
        [open, close]: [u8; 2],
        parts: impl Iterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Option<()>,
    ) -> Option<()> {
        self.json.push(open);
        for (index, part) in parts.enumerate() {
            if index > 0 {
                self.json.push(b',');
            }
            write(self, part)?;
        }
        self.json.push(close);
        Some(())
    }

    fn scalar(&mut self, value: &impl serde::Serialize) -> Option<()> {
        serde_json::to_writer(&mut self.json, value).ok()
    }
}

/// Python's `b"region"` is the name `region`. Other binary data is written as it is in a value.
fn name_of(key: Item<'_>) -> Value {
    match exact(key).unwrap_or_else(|| nearest(key)) {
        Value::Bytes(bytes) => {
            String::from_utf8(bytes).map_or_else(|no| no.into_bytes().into(), Value::from)
        }
        other => other.to_string().into(),
    }
}
