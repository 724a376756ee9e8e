//! Bodies, values, queues and scopes, made from what a request or a command gives.

use std::collections::BTreeMap;

use aq_core::{Body, BodyKind, Error, Limits, QueueSpec, Result, Scope, Value};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::value::RawValue;

/// The types that JSON lacks, by a value's name or, in a stream, its place. A value that is not
/// named here may carry its own, as `{"int": 5}` does.
pub type Types = BTreeMap<String, String>;

/// `type_name` is for an object, and `types` for a map or a stream.
pub fn body(
    kind: BodyKind,
    json: &RawValue,
    type_name: Option<&str>,
    types: &Types,
    limits: &Limits,
) -> Result<Body> {
    let needs = |form: &str| Error::invalid(format!("a body of type {kind} must be {form}"));
    let text = || serde_json::from_str::<String>(json.get()).map_err(|_| needs("a string"));
    Ok(match kind {
        BodyKind::Json => Body::json_text(json.get())?,
        BodyKind::Text => Body::text(text()?),
        BodyKind::Xml => Body::xml_within(text()?, limits)?,
        BodyKind::Bytes => Body::bytes(BASE64.decode(text()?).map_err(|_| needs("Base64"))?),
        BodyKind::Object => {
            Body::object(type_name.ok_or_else(|| needs("given a type_name"))?, json)?
        }
        BodyKind::Map => {
            let entries: BTreeMap<String, &RawValue> =
                serde_json::from_str(json.get()).map_err(|_| needs("an object"))?;
            Body::map(values(&entries, types)?)
        }
        BodyKind::Stream => {
            let items: Vec<&RawValue> =
                serde_json::from_str(json.get()).map_err(|_| needs("an array"))?;
            let read = |(place, item): (usize, _)| value(&place.to_string(), item, types);
            Body::stream(items.into_iter().enumerate().map(read).collect::<Result<Vec<_>>>()?)
        }
        _ if json.get() == "null" => Body::empty(),
        _ => return Err(needs("null or left out")),
    })
}

pub fn values(
    entries: &BTreeMap<String, impl std::ops::Deref<Target = RawValue>>,
    types: &Types,
) -> Result<BTreeMap<String, Value>> {
    entries.iter().map(|(name, json)| Ok((name.clone(), value(name, json, types)?))).collect()
}

fn value(name: &str, json: &RawValue, types: &Types) -> Result<Value> {
    let read = match types.get(name) {
        Some(tag) => Value::from_json(&format!("{{{}:{json}}}", serde_json::Value::from(&**tag))),
        None => Value::from_json(json.get()),
    };
    read.map_err(|error| error.context(format_args!("the value of {name:?}")))
}

/// The spec of a new queue, before its settings. `None` for an exception queue with no table.
pub fn queue(name: &str, table: Option<&str>, is_exception: bool) -> Option<QueueSpec> {
    match is_exception {
        true => table.map(|table| QueueSpec::exception(name, table)),
        false => Some(crate::with_options!(QueueSpec::new(name), { table: table })),
    }
}

pub fn scope(queue: Option<&str>, link: Option<&str>) -> Result<Scope> {
    let missing = || Error::invalid("name a queue, a link or both");
    match (queue, link) {
        (Some(queue), Some(link)) => Ok(Scope::queue_over_link(queue, link)),
        _ => queue.map(Scope::queue).or(link.map(Scope::link)).ok_or_else(missing),
    }
}
