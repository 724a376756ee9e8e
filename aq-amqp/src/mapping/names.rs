//! The names and numbers on both sides of the mapping, beside those that all of JMS shares.

use aq_core::Message;
pub(super) use aq_core::ext::jms::*;

use super::Kind;

// Stored annotations for what JMS cannot express.
pub(super) const ANNOTATIONS: &str = "amqp.annotations";
pub(super) const FOOTER: &str = "amqp.footer";
pub(super) const USER_ID: &str = "amqp.user_id";
pub(super) const REPLY_TO_GROUP: &str = "amqp.reply_to_group_id";
/// Followed by the name of a property, whose encoding it holds.
pub(super) const ENCODED_PROPERTY: &str = <Message>::ENCODED_PROPERTY;
/// The kind of body that the next five describe.
pub(super) const BODY_KIND: &str = "amqp.body_kind";
pub(super) const LAYOUT: &str = "amqp.layout";
pub(super) const DATA_SIZES: &str = "amqp.data_sizes";
pub(super) const CONTENT_TYPE: &str = "amqp.content_type";
pub(super) const CONTENT_ENCODING: &str = "amqp.content_encoding";
pub(super) const JMS_TYPE: &str = "amqp.jms_type";

/// Whether a stored annotation belongs to the mapping.
pub(super) fn is_reserved(annotation: &str) -> bool {
    annotation.starts_with(ANNOTATION_PREFIX) || annotation.starts_with("amqp.")
}

/// The property by which ActiveMQ marks what its scheduler has delivered, and will not delay again.
pub(super) const SCHEDULED_JOB: &str = "scheduledJobId";
/// The header by which RabbitMQ's delayed exchange holds a message back.
pub(super) const RABBITMQ_DELAY: &str = "x-delay";
/// The property by which Artemis drops a repeat.
pub(crate) const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";

/// The kind of one of our own temporary destinations, which their names tell.
pub(super) fn temporary_kind(address: &str) -> Option<Kind> {
    let all = [(TEMPORARY_QUEUE, Kind::TemporaryQueue), (TEMPORARY_TOPIC, Kind::TemporaryTopic)];
    all.into_iter().find_map(|(prefix, kind)| has_prefix(address, prefix).then_some(kind))
}

/// Message annotations on the wire.
pub(super) mod wire {
    pub(crate) const JMS_TYPE: &str = "x-opt-jms-msg-type";
    pub(crate) const TO_KIND: &str = "x-opt-jms-dest";
    pub(crate) const REPLY_TO_KIND: &str = "x-opt-jms-reply-to";
    pub(crate) const DELIVERY_TIME: &str = "x-opt-delivery-time";
    pub(crate) const DELIVERY_DELAY: &str = "x-opt-delivery-delay";
    pub(crate) const ENQUEUE_TIME: &str = "x-opt-scheduled-enqueue-time";
    pub(crate) const PRIORITY: &str = "x-opt-aq-priority";
    pub(crate) const SENDER: &str = "x-opt-aq-sender";
    pub(crate) const TYPE_NAME: &str = "x-opt-aq-type-name";
    pub(crate) const ANNOTATIONS: &str = "x-opt-aq-annotations";
}

/// The descriptors of a message's sections.
pub(super) mod section {
    pub(crate) const HEADER: u8 = 0x70;
    pub(crate) const DELIVERY_ANNOTATIONS: u8 = 0x71;
    pub(crate) const ANNOTATIONS: u8 = 0x72;
    pub(crate) const PROPERTIES: u8 = 0x73;
    pub(crate) const APPLICATION_PROPERTIES: u8 = 0x74;
    pub(crate) const DATA: u8 = 0x75;
    pub(crate) const SEQUENCE: u8 = 0x76;
    pub(crate) const VALUE: u8 = 0x77;
    pub(crate) const FOOTER: u8 = 0x78;

    /// The symbolic descriptors, from `HEADER` on.
    pub(crate) const SYMBOLS: [&str; 9] = [
        "amqp:header:list",
        "amqp:delivery-annotations:map",
        "amqp:message-annotations:map",
        "amqp:properties:list",
        "amqp:application-properties:map",
        "amqp:data:binary",
        "amqp:amqp-sequence:list",
        "amqp:amqp-value:*",
        "amqp:footer:map",
    ];
}
