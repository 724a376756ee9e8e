//! What a send adds to a message.

use std::time::{Duration, SystemTime};

use aq_core::{Message, MessageId};
use tokio::time::Instant;

use crate::message::annotation;
use crate::{DeliveryMode, Error, ErrorKind, Result};

/// The JMS priority that is AQ's 0.
pub(crate) const DEFAULT_PRIORITY: u8 = 4;
pub(crate) const HIGHEST_PRIORITY: u8 = 9;

pub(crate) fn jms_id(id: MessageId) -> String {
    format!("ID:{:032X}", u128::from_be_bytes(*id.as_bytes()))
}

/// A producer's settings. What is unset leaves a native message's own header alone.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    pub(crate) priority: Option<u8>,
    pub(crate) time_to_live: Option<Duration>,
    pub(crate) delivery_delay: Option<Duration>,
    pub(crate) delivery_mode: DeliveryMode,
}

impl Settings {
    pub(crate) fn apply(self, mut message: Message) -> Result<Message> {
        if let Some(priority) = self.priority {
            if priority > HIGHEST_PRIORITY {
                let text = format!("the priority is {priority}; it must be from 0 to 9");
                return Err(Error::new(ErrorKind::IllegalArgument, text));
            }
            message = message.with_priority(i32::from(DEFAULT_PRIORITY) - i32::from(priority));
        }
        if let Some(delay) = self.delivery_delay {
            message = message.with_delay(delay);
        }
        if let Some(time_to_live) = self.time_to_live {
            // AQ counts the expiration from the end of the delay.
            let delay = message.delay().min(time_to_live);
            message = message.with_delay(delay).with_expiration(time_to_live - delay);
        }
        if self.delivery_mode == DeliveryMode::NonPersistent {
            message =
                message.with_annotation(annotation::DELIVERY_MODE, annotation::NON_PERSISTENT);
        }
        Ok(message)
    }
}

/// A send that waits for its session's commit. Its id and its times are those of the send.
pub(crate) struct Uncommitted {
    pub(crate) queue: String,
    pub(crate) id: MessageId,
    message: Message,
    sent_at: Instant,
}

impl Uncommitted {
    pub(crate) fn new(queue: &str, message: Message) -> Self {
        let id = MessageId::from_bytes(uuid::Uuid::now_v7().into_bytes());
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let timestamp = i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX);
        let message = message
            .with_annotation(annotation::MESSAGE_ID, jms_id(id))
            .with_annotation(annotation::TIMESTAMP, timestamp);
        Self { queue: queue.to_owned(), id, message, sent_at: Instant::now() }
    }

    /// The message with what is left of its delay and its life.
    pub(crate) fn aged(&self) -> Message {
        let (age, delay) = (self.sent_at.elapsed(), self.message.delay());
        let message = self.message.clone().with_delay(delay.saturating_sub(age));
        match message.expiration() {
            Some(life) => message.with_expiration(life.saturating_sub(age.saturating_sub(delay))),
            None => message,
        }
    }
}
