//! Message and correlation ids, which AMQP types and JMS writes as strings.

use aq_core::ext::{binary_correlation, correlation_bytes};
use aq_core::{Message, MessageId};
use uuid::Uuid;

use super::names::MESSAGE_ID;
use super::reader::Item;
use super::values::stored_text;
use super::writer::Writer;

const ID: &str = "ID:";
const UUID: &str = "ID:AMQP_UUID:";
const ULONG: &str = "ID:AMQP_ULONG:";
const BINARY: &str = "ID:AMQP_BINARY:";
const STRING: &str = "ID:AMQP_STRING:";
const NO_PREFIX: &str = "ID:AMQP_NO_PREFIX:";

/// The `JMSMessageID` of a message that its sender gave none.
pub(crate) fn jms_id(id: MessageId) -> String {
    format!("{ID}{:032X}", u128::from_be_bytes(*id.as_bytes()))
}

pub(crate) fn new_id() -> MessageId {
    MessageId::from_bytes(Uuid::now_v7().into_bytes())
}

/// The native id for the `JMSMessageID` that a message came with: the one that [`jms_id`] wrote, or
/// else one that stands for it alone. A message without gets a new id.
pub(crate) fn id_of(message: &Message) -> MessageId {
    let Some(jms) = stored_text(message, MESSAGE_ID) else { return new_id() };
    let digits = jms.strip_prefix(UUID).or_else(|| jms.strip_prefix(ID));
    let id = digits.and_then(|digits| Uuid::try_parse(digits).ok());
    let id = id.unwrap_or_else(|| Uuid::new_v5(&Uuid::NAMESPACE_OID, jms.as_bytes()));
    MessageId::from_bytes(id.into_bytes())
}

pub(super) fn read_message_id(item: Item<'_>) -> Option<String> {
    match item.text() {
        Some(text) if !text.starts_with(ID) => Some(format!("{NO_PREFIX}{text}")),
        _ => read_correlation_id(item),
    }
}

pub(super) fn read_correlation_id(item: Item<'_>) -> Option<String> {
    if let Some(text) = item.text() {
        let looks_typed = [UUID, ULONG, BINARY, STRING, NO_PREFIX].map(|p| text.starts_with(p));
        return Some([if looks_typed.contains(&true) { STRING } else { "" }, text].concat());
    }
    if let Some(bytes) = item.binary() {
        return Some(binary_correlation(bytes));
    }
    let number = item.unsigned().map(|number| format!("{ULONG}{number}"));
    number.or_else(|| Some(format!("{UUID}{}", Uuid::from_bytes(item.fixed(0x98)?))))
}

pub(super) fn write(out: &mut Writer, id: &str) {
    if let Some(uuid) = id.strip_prefix(UUID).and_then(|text| Uuid::try_parse(text).ok()) {
        out.fixed(0x98, uuid.as_bytes());
    } else if let Some(number) = id.strip_prefix(ULONG).and_then(|text| text.parse::<u64>().ok()) {
        out.fixed(0x80, &number.to_be_bytes());
    } else if let Some(bytes) = correlation_bytes(id) {
        out.binary(&bytes);
    } else {
        out.string(id.strip_prefix(STRING).or_else(|| id.strip_prefix(NO_PREFIX)).unwrap_or(id));
    }
}
