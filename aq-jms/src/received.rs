use std::ops::Deref;
use std::sync::Weak;
use std::time::{Duration, SystemTime};

use aq_core::{Received, Value};

use crate::message::annotation;
use crate::outgoing::{DEFAULT_PRIORITY, HIGHEST_PRIORITY, jms_id};
use crate::work::Work;
use crate::{DeliveryMode, Destination, Error, IntoMessage, Message, Result};

/// A message of any kind, with the headers that its send and its delivery gave it.
///
/// It dereferences to the [`Message`], where [`text`](Message::text), [`object`](Message::object)
/// and [`body`](Message::body) read it.
#[derive(Clone, Debug)]
pub struct ReceivedMessage {
    message: Message,
    native: Received,
    destination: Destination,
    session: Weak<Work>,
}

impl ReceivedMessage {
    pub(crate) fn new(native: Received, destination: Destination, session: Weak<Work>) -> Self {
        let message = Message::from_native(&native, native.attempts().saturating_add(1));
        Self { message, native, destination, session }
    }

    /// `JMSMessageID`, which starts with `ID:`.
    pub fn message_id(&self) -> String {
        let given = self.annotation(annotation::MESSAGE_ID).and_then(Value::as_str);
        given.map_or_else(|| jms_id(self.native.id()), str::to_owned)
    }

    /// The queue or topic that it was read from.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// When it was sent.
    pub fn timestamp(&self) -> SystemTime {
        let millis = self.annotation(annotation::TIMESTAMP).and_then(Value::as_i64);
        let since_epoch = millis.and_then(|ms| ms.try_into().ok()).map(Duration::from_millis);
        let sent = since_epoch.and_then(|span| SystemTime::UNIX_EPOCH.checked_add(span));
        sent.unwrap_or(self.native.enqueued_at())
    }

    /// When its delivery delay ended.
    pub fn delivery_time(&self) -> SystemTime {
        self.native.enqueued_at() + self.native.delay()
    }

    /// When its time to live ends; `None` is never.
    pub fn expiration(&self) -> Option<SystemTime> {
        self.delivery_time().checked_add(self.native.expiration()?)
    }

    /// From 0 to 9, the most urgent. A native priority beyond that range reads as its nearer end.
    pub fn priority(&self) -> u8 {
        let priority = i32::from(DEFAULT_PRIORITY).saturating_sub(self.native.priority());
        u8::try_from(priority.max(0)).unwrap_or(u8::MAX).min(HIGHEST_PRIORITY)
    }

    /// The mode that its producer asked for.
    pub fn delivery_mode(&self) -> DeliveryMode {
        match self.annotation(annotation::DELIVERY_MODE).and_then(Value::as_str) {
            Some(annotation::NON_PERSISTENT) => DeliveryMode::NonPersistent,
            _ => DeliveryMode::Persistent,
        }
    }

    /// Whether it was delivered before.
    pub fn is_redelivered(&self) -> bool {
        self.native.attempts() > 0
    }

    /// `JMSXDeliveryCount`: 1 on the first delivery.
    pub fn delivery_count(&self) -> u32 {
        self.native.attempts().saturating_add(1)
    }

    /// The same message as the native API shows it, with a dead letter's reason for instance.
    pub fn native(&self) -> &Received {
        &self.native
    }

    /// As [`Session::acknowledge`](crate::Session::acknowledge): it covers every message that the
    /// session has received, not just this one.
    pub async fn acknowledge(&self) -> Result<()> {
        self.session.upgrade().ok_or_else(|| Error::closed("session"))?.acknowledge().await
    }

    fn annotation(&self, name: &str) -> Option<&Value> {
        self.native.annotations().get(name)
    }
}

impl Deref for ReceivedMessage {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl IntoMessage for ReceivedMessage {
    fn into_message(self) -> Result<Message> {
        Ok(self.message)
    }
}
