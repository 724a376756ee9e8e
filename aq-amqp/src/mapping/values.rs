//! AMQP values as native ones.

use aq_core::{Message, Value};
use uuid::Uuid;

use super::guard::check_value;
use super::reader::{Item, Items};

/// The same value, if it is of a type that JMS has.
pub(super) fn exact(item: Item<'_>) -> Option<Value> {
    Some(match item.code {
        0x40 => Value::Null,
        0x41 | 0x42 | 0x56 => item.boolean()?.into(),
        0x51 => item.byte()?.into(),
        0x61 => i16::from_be_bytes(item.fixed(0x61)?).into(),
        0x54 | 0x71 => i32::try_from(item.signed()?).ok()?.into(),
        0x55 | 0x81 => item.signed()?.into(),
        0x72 => f32::from_be_bytes(item.fixed(0x72)?).into(),
        0x82 => f64::from_be_bytes(item.fixed(0x82)?).into(),
        0x73 => char::from_u32(u32::from_be_bytes(item.fixed(0x73)?))?.into(),
        0xa0 | 0xb0 => item.data.to_vec().into(),
        _ => item.string()?.into(),
    })
}

/// What rules and native consumers see of a value that is not [`exact`]: a number or a string if
/// one can stand for it, and otherwise its encoding.
pub(super) fn nearest(item: Item<'_>) -> Value {
    if let Some(number) = item.unsigned() {
        return i64::try_from(number).map_or_else(|_| number.to_string().into(), Value::Long);
    }
    (item.signed().map(Value::Long))
        .or_else(|| Some(Uuid::from_bytes(item.fixed(0x98)?).to_string().into()))
        .or_else(|| item.text().map(Value::from))
        .unwrap_or_else(|| item.raw.to_vec().into())
}

pub(super) fn stored_bytes<'a>(message: &'a Message, annotation: &str) -> Option<&'a [u8]> {
    match message.annotations().get(annotation)? {
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

/// The encoded value in an annotation. It is checked, since any sender can write annotations.
pub(super) fn stored_item<'a>(message: &'a Message, annotation: &str) -> Option<Item<'a>> {
    let encoded = stored_bytes(message, annotation)?;
    (check_value(encoded).ok()? == encoded.len()).then(|| Items(encoded).next())?
}
