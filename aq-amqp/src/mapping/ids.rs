//! Message and correlation ids, which AMQP types and JMS writes as strings.

use aq_core::ext::jms::{self, ID_PREFIX, STRING_ID, ULONG_ID, UNPREFIXED_ID, UUID_ID};
use aq_core::ext::{binary_correlation, correlation_bytes};
use aq_core::{Message, MessageId};
use uuid::Uuid;

use super::reader::Item;
use super::writer::Writer;

/// The native id for the `JMSMessageID` that a message came with: the one that [`jms::message_id`] wrote, or
/// else one that stands for it alone. A message without gets a new id.
pub(crate) fn id_of(message: &Message) -> MessageId {
    let Some(text) = jms::stored_text(message, jms::MESSAGE_ID) else {
        return MessageId::generate();
    };
    let digits = text.strip_prefix(UUID_ID).or_else(|| text.strip_prefix(ID_PREFIX));
    let id = digits.and_then(|digits| Uuid::try_parse(digits).ok());
    let id = id.unwrap_or_else(|| Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes()));
    MessageId::from_bytes(id.into_bytes())
}

pub(super) fn read_message_id(item: Item<'_>) -> Option<String> {
    match item.text() {
        Some(text) if !text.starts_with(ID_PREFIX) => Some(format!("{UNPREFIXED_ID}{text}")),
        _ => read_correlation_id(item),
    }
}

pub(super) fn read_correlation_id(item: Item<'_>) -> Option<String> {
    if let Some(text) = item.text() {
        let looks_typed = [UUID_ID, ULONG_ID, jms::BINARY_ID, STRING_ID, UNPREFIXED_ID]
            .map(|p| text.starts_with(p));
        return Some([if looks_typed.contains(&true) { STRING_ID } else { "" }, text].concat());
    }
    if let Some(bytes) = item.binary() {
        return Some(binary_correlation(bytes));
    }
    let number = item.unsigned().map(|number| format!("{ULONG_ID}{number}"));
    number.or_else(|| Some(format!("{UUID_ID}{}", Uuid::from_bytes(item.fixed(0x98)?))))
}

pub(super) fn write(out: &mut Writer, id: &str) {
    if let Some(uuid) = id.strip_prefix(UUID_ID).and_then(|text| Uuid::try_parse(text).ok()) {
        out.fixed(0x98, uuid.as_bytes());
    } else if let Some(number) = id.strip_prefix(ULONG_ID).and_then(|text| text.parse::<u64>().ok())
    {
        out.fixed(0x80, &number.to_be_bytes());
    } else if let Some(bytes) = correlation_bytes(id) {
        out.binary(&bytes);
    } else {
        out.string(
            id.strip_prefix(STRING_ID).or_else(|| id.strip_prefix(UNPREFIXED_ID)).unwrap_or(id),
        );
    }
}
