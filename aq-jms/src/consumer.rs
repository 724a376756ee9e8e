use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use aq_core::{Acknowledge, Incoming, MessageConsumer, Received, Wait};
use async_trait::async_trait;
use futures::{FutureExt, Stream};

use crate::source::{Parked, Source};
use crate::work::{Held, Work};
use crate::{
    Destination, FromMessage, Listener, Message, ReceivedMessage, Result, SessionMode, opaque_debug,
};

/// How often in a row `receive_body` may fail on a message before that counts as an attempt.
const FREE_REFUSALS: u32 = 4;

/// Receives from a queue or a subscription: by its methods, as a `Stream`, or through a listener.
///
/// The stream ends when the session is closed, and after an error. Dropping the consumer closes it
/// in the background.
///
/// Cancelling: every receive is [cancel safe](aq_core::Aq#cancelling), in any mode.
pub struct Consumer {
    next: Arc<Parked>,
    has_ended: bool,
    source: Arc<Source>,
}

opaque_debug!(Consumer);

impl Consumer {
    pub(crate) fn new(source: Arc<Source>) -> Self {
        Self { next: source.parking(), has_ended: false, source }
    }

    /// The queue or topic that it reads.
    pub fn destination(&self) -> &Destination {
        &self.source.destination
    }

    /// Waits for the next message. `None` means that the session was closed meanwhile.
    ///
    /// ```
    /// # use aq_jms::*;
    /// # async fn example(session: Session) -> Result<()> {
    /// let mut consumer = session.create_consumer(&Queue::new("jobs")).selector("urgent").await?;
    /// while let Some(job) = consumer.receive().await? {
    ///     println!("{}", job.text()?);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn receive(&mut self) -> Result<Option<ReceivedMessage>> {
        self.source().receive(Wait::Forever).await
    }

    /// The next message, or `None` if none comes in time. Unlike in Java, zero does not wait.
    pub async fn receive_timeout(&mut self, timeout: Duration) -> Result<Option<ReceivedMessage>> {
        self.source().receive(timeout.into()).await
    }

    /// The next message, if one is ready.
    pub async fn receive_no_wait(&mut self) -> Result<Option<ReceivedMessage>> {
        self.source().receive(Wait::No).await
    }

    /// As [`receive`](Self::receive), but gives only the body, as [`FromMessage`] describes.
    ///
    /// A body of another type is a [`MessageFormat`](crate::ErrorKind::MessageFormat) error. In the
    /// automatic modes that message then comes next again, unchanged, to be read another way. A
    /// fifth failure in a row, or closing the consumer, counts as a failed attempt, so a body that
    /// nobody can read ends in the exception queue. In the other modes it counts as received.
    pub async fn receive_body<T: FromMessage>(&mut self) -> Result<Option<T>> {
        self.body(Wait::Forever).await
    }

    /// As [`receive_body`](Self::receive_body), or `None` if no message comes in time.
    pub async fn receive_body_timeout<T: FromMessage>(
        &mut self,
        timeout: Duration,
    ) -> Result<Option<T>> {
        self.body(timeout.into()).await
    }

    /// As [`receive_body`](Self::receive_body), if a message is ready.
    pub async fn receive_body_no_wait<T: FromMessage>(&mut self) -> Result<Option<T>> {
        self.body(Wait::No).await
    }

    /// Java's `setMessageListener`: calls `handler` with each message, in a task of its own. The
    /// listeners of one session take turns.
    ///
    /// In the automatic modes, `Ok` acknowledges the message, and an error or a panic has it
    /// delivered again at once. In the other modes the session settles it, whatever the result.
    ///
    /// ```
    /// # use aq_jms::*;
    /// # async fn example(context: Context) -> Result<()> {
    /// let consumer = context.create_consumer(&Queue::new("jobs")).await?;
    /// let listener = consumer.listen(async |job: ReceivedMessage| {
    ///     println!("{}", job.text()?);
    ///     Ok::<(), Error>(())
    /// })?;
    /// // …
    /// listener.close().await
    /// # }
    /// ```
    pub fn listen<H, F, E>(self, handler: H) -> Result<Listener>
    where
        H: FnOnce(ReceivedMessage) -> F + Clone + Send + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        drop(self.next);
        Listener::start(self.source, handler)
    }

    /// Waits for automatic acknowledgements to be stored, and leaves its subscription. Messages
    /// that are unacknowledged or uncommitted stay with the session.
    pub async fn close(mut self) -> Result<()> {
        self.source().shut();
        self.source.session.settlements.finish().await
    }

    async fn body<T: FromMessage>(&mut self, wait: Wait) -> Result<Option<T>> {
        let source = self.source();
        let Some(mut held) = source.take(wait).await? else { return Ok(None) };
        match Message::from_native(&held.delivery).to::<T>() {
            Err(error) if source.session.is_automatic() => {
                held.refusals += 1;
                if held.refusals > FREE_REFUSALS {
                    source.session.give_back(held.delivery.nack(&error).into_future());
                } else {
                    source.put_back(held);
                }
                Err(error)
            }
            body => source.session.accept(held).ok().map(|()| body).transpose(),
        }
    }

    /// Ends the stream's pending receive, which holds the supply.
    fn source(&mut self) -> &Source {
        *self.next.lock() = None;
        &self.source
    }
}

impl Stream for Consumer {
    type Item = Result<ReceivedMessage>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.has_ended {
            return Poll::Ready(None);
        }
        let mut parked = this.next.lock();
        let next = parked.get_or_insert_with(|| {
            let source = this.source.clone();
            async move { source.receive(Wait::Forever).await }.boxed()
        });
        let received = ready!(next.poll_unpin(cx));
        *parked = None;
        this.has_ended = !matches!(received, Ok(Some(_)));
        Poll::Ready(match received {
            Err(error) if error.is_closed() => None,
            received => received.transpose(),
        })
    }
}

/// As on a native queue, whatever the session's mode: each message is settled by itself, and one
/// that is nacked or dropped waits for the queue's retry delay. A group's next member comes once
/// the one before is acknowledged. In a transacted session an `ack` takes effect with the commit, as
/// the session's sends do.
#[async_trait]
impl MessageConsumer for Consumer {
    async fn receive(&mut self, wait: Wait) -> aq_core::Result<Option<Incoming>> {
        let source = self.source();
        Ok(source.take(wait).await?.map(|held| {
            // It may be handed back by itself, and must then come before the rest of its group.
            held.delivery.block_group(true);
            let received = Received::clone(&held.delivery);
            Incoming::new(received, Unsettled { held, session: source.session.clone() })
        }))
    }
}

struct Unsettled {
    held: Held,
    session: Arc<Work>,
}

#[async_trait]
impl Acknowledge for Unsettled {
    async fn ack(self: Box<Self>) -> aq_core::Result<()> {
        match self.session.mode {
            SessionMode::Transacted => {
                self.held.delivery.block_group(false);
                Ok(self.session.hold(self.held)?)
            }
            _ => self.held.delivery.ack().await,
        }
    }

    async fn nack(self: Box<Self>, reason: &str) -> aq_core::Result<()> {
        let returned = self.held.delivery.nack(reason).await;
        self.session.note_recovery();
        returned
    }

    async fn release(self: Box<Self>, _: &str) -> aq_core::Result<()> {
        let returned = self.held.delivery.release().await;
        self.session.note_recovery();
        returned
    }
}
