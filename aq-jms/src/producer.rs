use std::sync::Arc;
use std::time::Duration;

use aq_core::{MessageId, MessageProducer};
use async_trait::async_trait;

use crate::outgoing::{Settings, jms_id};
use crate::work::Work;
use crate::{DeliveryMode, Destination, IntoMessage, Result, opaque_debug};

/// The receipt for one send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    message_id: String,
}

impl Sent {
    /// The `JMSMessageID` that receivers will see.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }
}

macro_rules! settings_methods {
    ($($settings:ident).+) => {
        /// Sets the priority, from 0 to 9, the most urgent. The default is 4.
        #[must_use]
        pub fn with_priority(mut self, priority: u8) -> Self {
            self.$($settings).+.priority = Some(priority);
            self
        }

        /// Moves messages to the exception queue if they are still unread this long after their
        /// send. Zero, the default, is never.
        #[must_use]
        pub fn with_time_to_live(mut self, time_to_live: Duration) -> Self {
            self.$($settings).+.time_to_live = Some(time_to_live).filter(|time| !time.is_zero());
            self
        }

        /// Hides messages for this long after their send.
        #[must_use]
        pub fn with_delivery_delay(mut self, delay: Duration) -> Self {
            self.$($settings).+.delivery_delay = Some(delay);
            self
        }

        /// Sets the delivery mode that receivers see.
        #[must_use]
        pub fn with_delivery_mode(mut self, mode: DeliveryMode) -> Self {
            self.$($settings).+.delivery_mode = mode;
            self
        }
    };
}

/// The producer of a [`Context`](crate::Context), which takes the destination on each send.
#[derive(Clone)]
pub struct ContextProducer {
    session: Arc<Work>,
    settings: Settings,
}

opaque_debug!(ContextProducer);

impl ContextProducer {
    pub(crate) fn new(session: Arc<Work>) -> Self {
        Self { session, settings: Settings::default() }
    }

    settings_methods!(settings);

    /// Sends a message. It is durable on return or, in a transacted session, after the commit.
    pub async fn send(
        &self,
        destination: impl Into<Destination>,
        message: impl IntoMessage,
    ) -> Result<Sent> {
        let (destination, message) = (destination.into(), message.into_message()?.into_native());
        Ok(Sent { message_id: jms_id(self.send_native(&destination, message).await?) })
    }

    async fn send_native(&self, to: &Destination, message: aq_core::Message) -> Result<MessageId> {
        self.session.send(to, self.settings.apply(message)?).await
    }
}

/// Sends to one destination. Clones are cheap, and each has its own settings.
#[derive(Clone)]
pub struct Producer {
    inner: ContextProducer,
    destination: Destination,
}

opaque_debug!(Producer);

impl Producer {
    pub(crate) fn new(session: Arc<Work>, destination: Destination) -> Self {
        Self { inner: ContextProducer::new(session), destination }
    }

    settings_methods!(inner.settings);

    /// Where it sends.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Sends a message. It is durable on return or, in a transacted session, after the commit.
    pub async fn send(&self, message: impl IntoMessage) -> Result<Sent> {
        self.inner.send(&self.destination, message).await
    }
}

/// A message keeps its own priority, delay and expiration unless the producer sets them. In a
/// transacted session the id is the one in `JMSMessageID`; the queue gives its own at the commit.
#[async_trait]
impl MessageProducer for Producer {
    async fn send(&self, message: aq_core::Message) -> aq_core::Result<MessageId> {
        Ok(self.inner.send_native(&self.destination, message).await?)
    }
}
