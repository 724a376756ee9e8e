//! The names and numbers on both sides of the mapping.

use aq_core::Message;

use super::Kind;

// Stored annotations that `aq-jms` and selectors read too.
pub(crate) const MESSAGE_ID: &str = "jms.message_id";
pub(crate) const TIMESTAMP: &str = "jms.timestamp";
pub(super) const DELIVERY_TIME: &str = "jms.delivery_time";
pub(super) const EXPIRATION: &str = "jms.expiration";
pub(super) const DELIVERY_MODE: &str = "jms.delivery_mode";
pub(super) const NON_PERSISTENT: &str = "NON_PERSISTENT";
pub(super) const REPLY_TO_TOPIC: &str = "jms.reply_to_topic";
pub(super) const JAVA_OBJECT: &str = "jms.java_object";

// These two are `jms.` so that a JMS send, which sets those headers anew, drops them.
/// The `to` address, or null, of a sender that is no JMS client. Its message is given no id, time
/// or address that it lacked.
pub(super) const PLAIN_TO: &str = "jms.plain_to";
pub(super) const REPLY_TO_TEMPORARY: &str = "jms.reply_to_temporary";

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
    annotation.starts_with("jms.") || annotation.starts_with("amqp.")
}

// Properties that stand for headers.
pub(super) const GROUP_SEQUENCE: &str = "JMSXGroupSeq";
pub(super) const USER: &str = "JMSXUserID";
pub(super) const EXCEPTION_QUEUE: &str = "JMS_OracleExcpQ";
pub(super) const ORIGIN: &str = "JMS_AQOrigin";
/// The property by which ActiveMQ marks what its scheduler has delivered, and will not delay again.
pub(super) const SCHEDULED_JOB: &str = "scheduledJobId";
/// The header by which RabbitMQ's delayed exchange holds a message back.
pub(super) const RABBITMQ_DELAY: &str = "x-delay";
/// The property by which Artemis drops a repeat.
pub(crate) const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";

/// The kind of one of our own temporary destinations, which their names tell.
pub(super) fn temporary_kind(address: &str) -> Option<Kind> {
    let all = [("jms$queue.", Kind::TemporaryQueue), ("jms$topic.", Kind::TemporaryTopic)];
    let starts = |prefix: &str| Some(address.get(..prefix.len())?.eq_ignore_ascii_case(prefix));
    all.into_iter().find_map(|(prefix, kind)| starts(prefix)?.then_some(kind))
}

/// The JMS priority that is AQ's 0.
pub(super) const DEFAULT_PRIORITY: i32 = 4;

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
