//! Edits map and stream bodies, which are flat and typed. A value of `None` removes.

use std::collections::BTreeMap;

use aq_core::ext::{FieldPath, PathStep};
use aq_core::{Result, Value};

use crate::failure;

pub(super) fn edit_map(
    entries: &mut BTreeMap<String, Value>,
    path: &FieldPath,
    value: Option<Value>,
) -> Result<()> {
    match (path.steps(), value) {
        ([PathStep::Field(name)], value) => {
            let existing = name.select(entries.keys().map(|key| (key, key.as_str())));
            let key = existing.unwrap_or(name.as_str()).to_owned();
            match value {
                Some(value) => assign(entries.entry(key).or_insert(Value::Null), value),
                None => drop(entries.remove(&key)),
            }
        }
        (_, Some(_)) => return Err(failure("a map body has only single values under plain names")),
        (_, None) => {}
    }
    Ok(())
}

pub(super) fn edit_stream(
    items: &mut Vec<Value>,
    path: &FieldPath,
    value: Option<Value>,
) -> Result<()> {
    match (path.steps(), value) {
        (&[PathStep::Index(at)], Some(value)) => {
            let length = items.len();
            items.extend((at == length).then_some(Value::Null));
            let gap = || failure(format!("index {at} would leave a gap after {length} items"));
            assign(items.get_mut(at).ok_or_else(gap)?, value);
        }
        (&[PathStep::Index(at)], None) if at < items.len() => drop(items.remove(at)),
        ([PathStep::Each], None) => items.clear(),
        (_, Some(_)) => return Err(failure("a stream body has only single values at [0], [1]…")),
        (_, None) => {}
    }
    Ok(())
}

/// A number takes the type of the one that it replaces, if it fits, because a JMS reader that asks
/// for an int or a double is refused a long.
fn assign(slot: &mut Value, value: Value) {
    let is_number = value.as_i64().is_some() || value.as_f64().is_some();
    let same_type = is_number.then(|| value.to_string()).and_then(|text| {
        let converted = match slot {
            Value::Byte(_) => Value::Byte(text.parse().ok()?),
            Value::Short(_) => Value::Short(text.parse().ok()?),
            Value::Int(_) => Value::Int(text.parse().ok()?),
            Value::Long(_) => Value::Long(text.parse().ok()?),
            Value::Float(_) => Value::Float(text.parse().ok()?),
            Value::Double(_) => Value::Double(text.parse().ok()?),
            _ => return None,
        };
        (converted.to_string() == text).then_some(converted)
    });
    *slot = same_type.unwrap_or(value);
}
