//! How JMS's headers are stored in a native message. The JMS API, the AMQP mapping, selectors and
//! propagation all go by this page. Messages in databases have these names, so none may change.

use std::time::{Duration, SystemTime};

use crate::{Message, MessageId};

/// Starts the name of each annotation here. A JMS send drops them all, and sets its own.
pub const ANNOTATION_PREFIX: &str = "jms.";
/// Annotation: the `JMSMessageID` that a message came with. Without it, see [`message_id`].
pub const MESSAGE_ID: &str = "jms.message_id";
/// Annotation: `JMSTimestamp`. Like the other times, it is in milliseconds since 1970.
pub const TIMESTAMP: &str = "jms.timestamp";
/// Annotation: `JMSDeliveryTime`, of a message that was delayed.
pub const DELIVERY_TIME: &str = "jms.delivery_time";
/// Annotation: `JMSExpiration`.
pub const EXPIRATION: &str = "jms.expiration";
/// Annotation: `JMSDeliveryMode`. It is stored only if it is [`NON_PERSISTENT`].
pub const DELIVERY_MODE: &str = "jms.delivery_mode";
/// The value of [`DELIVERY_MODE`].
pub const NON_PERSISTENT: &str = "NON_PERSISTENT";
/// Annotation: present if `JMSReplyTo` is a topic.
pub const REPLY_TO_TOPIC: &str = "jms.reply_to_topic";
/// Annotation: present if `JMSReplyTo` is a temporary destination of another broker.
pub const REPLY_TO_TEMPORARY: &str = "jms.reply_to_temporary";
/// Annotation: present if a body of bytes is a serialised Java object.
pub const JAVA_OBJECT: &str = "jms.java_object";
/// Annotation: the `to` address, or null, of an AMQP sender that is no JMS client. Its message is
/// given no id, time or address that it lacked.
pub const PLAIN_TO: &str = "jms.plain_to";

/// Property: stands for the group key.
pub const GROUP_ID: &str = "JMSXGroupID";
/// Property: a message's number within its group.
pub const GROUP_SEQUENCE: &str = "JMSXGroupSeq";
/// Property: stands for the count of attempts, plus one. It is never stored.
pub const DELIVERY_COUNT: &str = "JMSXDeliveryCount";
/// Property: the user who sent a message.
pub const USER: &str = "JMSXUserID";
/// Property: stands for the exception queue.
pub const EXCEPTION_QUEUE: &str = "JMS_OracleExcpQ";
/// Property: the publishing connection, by which a `no_local` subscription knows its own messages.
pub const ORIGIN: &str = "JMS_AQOrigin";

/// Starts every `JMSMessageID`.
pub const ID_PREFIX: &str = "ID:";
/// Starts each of the five prefixes below, by which JMS writes AMQP's typed ids as strings.
pub const TYPED_ID: &str = "ID:AMQP_";
/// Goes before a UUID, in lower case.
pub const UUID_ID: &str = "ID:AMQP_UUID:";
/// Goes before an unsigned number.
pub const ULONG_ID: &str = "ID:AMQP_ULONG:";
/// Goes before bytes, in upper-case hexadecimal.
pub const BINARY_ID: &str = "ID:AMQP_BINARY:";
/// Goes before a string that would otherwise look typed.
pub const STRING_ID: &str = "ID:AMQP_STRING:";
/// Goes before a message id that lacks [`ID_PREFIX`].
pub const UNPREFIXED_ID: &str = "ID:AMQP_NO_PREFIX:";

/// Starts the name of a temporary queue.
pub const TEMPORARY_QUEUE: &str = "jms$queue.";
/// Starts the name of a temporary topic.
pub const TEMPORARY_TOPIC: &str = "jms$topic.";

/// The JMS priority that is AQ's 0. The two run in opposite directions.
pub const DEFAULT_PRIORITY: i32 = 4;
/// The most urgent JMS priority.
pub const HIGHEST_PRIORITY: u8 = 9;

/// The `JMSMessageID` of a message that came with none.
pub fn message_id(id: MessageId) -> String {
    format!("{ID_PREFIX}{:032X}", u128::from_be_bytes(*id.as_bytes()))
}

/// Whether a queue's name starts with [`TEMPORARY_QUEUE`] or [`TEMPORARY_TOPIC`], as given.
pub fn has_prefix(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// `JMSPriority`. A native priority beyond JMS's range reads as its nearer end.
pub fn priority(native: i32) -> u8 {
    let priority = DEFAULT_PRIORITY.saturating_sub(native).max(0);
    u8::try_from(priority).unwrap_or(u8::MAX).min(HIGHEST_PRIORITY)
}

/// The native priority for a `JMSPriority`.
pub fn native_priority(priority: u8) -> i32 {
    DEFAULT_PRIORITY - i32::from(priority)
}

/// The text in an annotation.
pub fn stored_text<'a>(message: &'a Message, annotation: &str) -> Option<&'a str> {
    message.annotations().get(annotation)?.as_str()
}

/// The milliseconds in an annotation.
pub fn stored_time(message: &Message, annotation: &str) -> Option<i64> {
    message.annotations().get(annotation)?.as_i64()
}

/// A span in whole milliseconds.
pub fn span_millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A point in time as milliseconds since 1970.
pub fn to_millis(time: SystemTime) -> i64 {
    span_millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// The point in time for milliseconds since 1970; `None` if they are negative or too many.
pub fn from_millis(millis: i64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis.try_into().ok()?))
}
