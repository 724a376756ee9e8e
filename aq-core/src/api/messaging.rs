//! Sending and receiving without knowing what is behind: a queue, a JMS destination or a broker.

use std::ops::Deref;

use aq_model::ext::message_mut;
use aq_model::{Body, Message, MessageId, Received, Result, opaque_debug};
use aq_store::Outcome;
use async_trait::async_trait;

use super::consumer::Consumer;
use super::queue::Queue;
use crate::engine::lease::Lease;
use crate::engine::send::Enqueued;
use crate::wait::Wait;

/// Something that messages can be sent to.
///
/// Cancelling: `send` is [all or nothing](crate::Aq#cancelling).
#[async_trait]
pub trait MessageProducer: Send + Sync {
    /// Sends one message, and gives its id.
    async fn send(&self, message: Message) -> Result<MessageId>;

    /// Sends the messages in order. Unless the producer says otherwise, those before a failure
    /// stay sent.
    async fn send_all(&self, messages: Vec<Message>) -> Result<Vec<MessageId>> {
        let mut ids = Vec::with_capacity(messages.len());
        for message in messages {
            ids.push(self.send(message).await?);
        }
        Ok(ids)
    }
}

/// Something that messages can be received from.
///
/// Cancelling: `receive` must be [cancel safe](crate::Aq#cancelling).
///
/// ```
/// # use aq_core::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// # let aq = Aq::new(MemoryStore::new()).await?;
/// # aq.admin().ensure_queue("jobs").await?;
/// # let jobs = aq.queue("jobs");
/// # jobs.enqueue("sweep").await?;
/// # aq.admin().ensure_queue("done").await?;
/// async fn pass_on(from: &mut dyn MessageConsumer, to: &dyn MessageProducer) -> Result<()> {
///     while let Some(incoming) = from.receive(Wait::No).await? {
///         to.send(incoming.clone().into_message()).await?;
///         incoming.ack().await?;
///     }
///     Ok(())
/// }
/// # pass_on(&mut jobs.consumer(None), &aq.queue("done")).await?;
/// # assert_eq!(aq.admin().stats("done").await?.total.ready, 1);
/// # Ok(()) }
/// ```
#[async_trait]
pub trait MessageConsumer: Send {
    /// The next message, or `None` if none comes within `wait`.
    async fn receive(&mut self, wait: Wait) -> Result<Option<Incoming>>;
}

/// How the source of an [`Incoming`] message hears what became of it. Dropping it unused must
/// hand the message back.
#[async_trait]
pub trait Acknowledge: Send + Sync {
    /// The message is done.
    async fn ack(self: Box<Self>) -> Result<()>;

    /// The message failed, and should come again.
    async fn nack(self: Box<Self>, reason: &str) -> Result<()>;

    /// The message should come again, through no fault of its own. A source that counts attempts
    /// should not count this one.
    async fn release(self: Box<Self>, reason: &str) -> Result<()> {
        self.nack(reason).await
    }
}

/// A message from any [`MessageConsumer`]. It dereferences to the [`Received`] message.
#[must_use = "a message that is dropped counts as a failed attempt"]
pub struct Incoming {
    received: Received,
    source: Box<dyn Acknowledge>,
}

impl Incoming {
    /// For those who write a [`MessageConsumer`].
    pub fn new(received: Received, source: impl Acknowledge + 'static) -> Self {
        Self { received, source: Box::new(source) }
    }

    /// Consumes the message.
    pub async fn ack(self) -> Result<()> {
        self.source.ack().await
    }

    /// Hands the message back as a failed attempt.
    pub async fn nack(self, reason: &str) -> Result<()> {
        self.source.nack(reason).await
    }

    /// Hands the message back through no fault of its own. AQ's queues count no attempt.
    pub async fn release(self, reason: &str) -> Result<()> {
        self.source.release(reason).await
    }

    pub(crate) fn with_message(mut self, message: Message) -> Self {
        *message_mut(&mut self.received) = message;
        self
    }
}

impl Deref for Incoming {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.received
    }
}

opaque_debug!(Incoming(received));

/// `send_all` sends all or none.
#[async_trait]
impl<C: ?Sized + 'static> MessageProducer for Queue<Body, C> {
    async fn send(&self, message: Message) -> Result<MessageId> {
        Ok(self.enqueue(message).await?.id())
    }

    async fn send_all(&self, messages: Vec<Message>) -> Result<Vec<MessageId>> {
        Ok(self.enqueue_all(messages).await?.iter().map(Enqueued::id).collect())
    }
}

#[async_trait]
impl<C: ?Sized> MessageConsumer for Consumer<Body, C> {
    async fn receive(&mut self, wait: Wait) -> Result<Option<Incoming>> {
        let parts = Self::receive(self, wait).await?.map(super::delivery::Delivery::into_parts);
        Ok(parts.map(|(received, lease)| Incoming::new(received, lease)))
    }
}

#[async_trait]
impl Acknowledge for Lease {
    async fn ack(self: Box<Self>) -> Result<()> {
        self.leases.base.check_can_write()?;
        self.settle(Outcome::Consumed).await
    }

    async fn nack(self: Box<Self>, reason: &str) -> Result<()> {
        self.leases.base.check_can_write()?;
        self.fail(reason, None).await
    }

    async fn release(self: Box<Self>, _: &str) -> Result<()> {
        self.leases.base.check_can_write()?;
        self.settle(Outcome::Release).await
    }
}
