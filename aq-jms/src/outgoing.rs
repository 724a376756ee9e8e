//! What a send adds to a message.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aq_core::ext::jms::{self, from_millis, span_millis, to_millis};
use aq_core::{Message, MessageId};

use crate::destination::Destination;
use crate::error::{Error, ErrorKind, Result};

/// Whether a message must survive a crash. A database stores both kinds persistently, and keeps
/// the label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryMode {
    /// It must.
    #[default]
    Persistent,
    /// It need not.
    NonPersistent,
}

impl DeliveryMode {
    pub(crate) fn of(message: &Message) -> Self {
        match jms::stored_text(message, jms::DELIVERY_MODE) {
            Some(jms::NON_PERSISTENT) => Self::NonPersistent,
            _ => Self::Persistent,
        }
    }
}

/// A producer's settings. What is unset leaves a native message's own header alone.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) priority: Option<u8>,
    pub(crate) time_to_live: Option<Duration>,
    pub(crate) delivery_delay: Option<Duration>,
    pub(crate) delivery_mode: DeliveryMode,
    pub(crate) transform: Option<Arc<str>>,
}

/// A message in its native form, with the settings for its send.
pub(crate) struct Outgoing {
    pub(crate) message: Message,
    pub(crate) settings: Settings,
}

impl Settings {
    pub(crate) fn prepare(&self, message: crate::message::Message) -> Result<Outgoing> {
        let (native, uncounted) = message.into_outgoing()?;
        let mut settings = self.clone();
        if self.delivery_delay.is_none() {
            settings.time_to_live = self.time_to_live.map(|life| life.saturating_add(uncounted));
        }
        Ok(Outgoing { message: native, settings })
    }

    /// Gives a message these settings. Its times are stored as annotations too, so that the sender
    /// and the receiver see the same numbers.
    pub(crate) fn apply(&self, mut message: Message) -> Result<(Message, Stamp)> {
        if let Some(priority) = self.priority {
            if priority > jms::HIGHEST_PRIORITY {
                let text = format!("the priority is {priority}; it must be from 0 to 9");
                return Err(Error::new(ErrorKind::IllegalArgument, text));
            }
            message = message.with_priority(jms::native_priority(priority));
        }
        if self.delivery_mode == DeliveryMode::NonPersistent {
            message = message.with_annotation(jms::DELIVERY_MODE, jms::NON_PERSISTENT);
        }
        let delay = self.delivery_delay.unwrap_or_else(|| aq_core::ext::wait_from_now(&message));
        let life = self.time_to_live.or(message.expiration().map(|own| own.saturating_add(delay)));
        let now = to_millis(SystemTime::now());
        let after = |span: Duration| now.saturating_add(span_millis(span));
        let stamp = Stamp {
            timestamp: now,
            delivery_time: after(delay),
            expiration: life.map(after),
            priority: jms::priority(message.priority()),
            delivery_mode: DeliveryMode::of(&message),
        };
        if !message.annotations().contains_key(jms::TIMESTAMP) {
            message = message.with_annotation(jms::TIMESTAMP, now);
        }
        message = message.with_delay(delay);
        if !delay.is_zero() {
            message = message.with_annotation(jms::DELIVERY_TIME, stamp.delivery_time);
        }
        if let Some(life) = life {
            // AQ counts the expiration from the end of the delay.
            let delay = delay.min(life);
            message = message.with_delay(delay).with_expiration(life - delay);
            message = message.with_annotation(jms::EXPIRATION, after(life));
        }
        Ok((message, stamp))
    }
}

/// The headers that a send gives a message; times are in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    timestamp: i64,
    delivery_time: i64,
    expiration: Option<i64>,
    priority: u8,
    delivery_mode: DeliveryMode,
}

/// The receipt for one send, with the headers that Java would write into the sender's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    pub(crate) id: MessageId,
    pub(crate) destination: Destination,
    pub(crate) stamp: Stamp,
}

impl Sent {
    /// `JMSMessageID`: `ID:` and the digits of the native id.
    pub fn message_id(&self) -> String {
        jms::message_id(self.id)
    }

    /// The id by which the native API and SQL know the message.
    pub fn native_id(&self) -> MessageId {
        self.id
    }

    /// Where it went.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// When it was sent, by this machine's clock.
    pub fn timestamp(&self) -> SystemTime {
        from_millis(self.stamp.timestamp).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// When its delivery delay ends.
    pub fn delivery_time(&self) -> SystemTime {
        from_millis(self.stamp.delivery_time).unwrap_or(self.timestamp())
    }

    /// When its time to live ends; `None` is never.
    pub fn expiration(&self) -> Option<SystemTime> {
        self.stamp.expiration.and_then(from_millis)
    }

    /// From 0 to 9, the most urgent.
    pub fn priority(&self) -> u8 {
        self.stamp.priority
    }

    /// The mode that receivers see.
    pub fn delivery_mode(&self) -> DeliveryMode {
        self.stamp.delivery_mode
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_too_long_to_count_ends_at_the_last_time() -> Result<()> {
        let endless = Some(Duration::MAX);
        let settings =
            Settings { time_to_live: endless, delivery_delay: endless, ..Settings::default() };
        let (_, stamp) = settings.apply(Message::empty())?;
        assert_eq!((stamp.delivery_time, stamp.expiration), (i64::MAX, Some(i64::MAX)));
        Ok(())
    }
}
