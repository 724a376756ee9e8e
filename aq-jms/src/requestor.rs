use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Consumer, Destination, Error, ErrorKind, IntoMessage, Producer, ReceivedMessage, Result,
    Session, opaque_debug,
};

/// Sends requests and waits for their replies: Java's `QueueRequestor` and `TopicRequestor`.
///
/// Replies come to a temporary destination of the same kind. After a request that timed out or was
/// dropped, the next one gets a new destination, so a late reply is never taken for its answer.
///
/// Cancelling: a request's send is [all or nothing](aq_core::Aq#cancelling), and its reply is
/// discarded.
pub struct Requestor {
    session: Session,
    producer: Producer,
    replies: Option<Consumer>,
    is_unanswered: bool,
}

opaque_debug!(Requestor);

impl Requestor {
    pub(crate) async fn new(session: Session, destination: Destination) -> Result<Self> {
        session.work.check_open()?;
        if !session.work.is_automatic() {
            let text = "a requestor needs a session that acknowledges automatically";
            return Err(Error::new(ErrorKind::IllegalState, text));
        }
        let producer = session.create_producer(destination).await?;
        let mut requestor = Self { session, producer, replies: None, is_unanswered: false };
        requestor.replies = Some(requestor.open_replies().await?);
        Ok(requestor)
    }

    /// Sends the message with its `JMSReplyTo` set, and waits for the first reply.
    ///
    /// ```
    /// # use aq_jms::*;
    /// # async fn example(session: Session) -> Result<()> {
    /// let mut quotes = session.create_requestor(&Queue::new("quotes")).await?;
    /// println!("{}", quotes.request("teapot").await?.text()?);
    /// # Ok(()) }
    /// ```
    pub async fn request(&mut self, message: impl IntoMessage) -> Result<ReceivedMessage> {
        self.exchange(message.into_message()?, None).await?.ok_or_else(|| Error::closed("session"))
    }

    /// As [`request`](Self::request), or `None` if no reply comes in time.
    pub async fn request_timeout(
        &mut self,
        message: impl IntoMessage,
        timeout: Duration,
    ) -> Result<Option<ReceivedMessage>> {
        self.exchange(message.into_message()?, Some(timeout)).await
    }

    /// Deletes its temporary destination and, as in Java, closes its session.
    pub async fn close(mut self) -> Result<()> {
        let deleted = self.close_replies().await;
        self.session
            .close()
            .await
            .and(deleted.or_else(|e| if e.is_closed() { Ok(()) } else { Err(e) }))
    }

    async fn exchange(
        &mut self,
        message: crate::Message,
        timeout: Option<Duration>,
    ) -> Result<Option<ReceivedMessage>> {
        if self.is_unanswered {
            self.close_replies().await?;
        }
        let replies = match self.replies.take() {
            Some(replies) => replies,
            None => self.open_replies().await?,
        };
        let replies = self.replies.insert(replies);
        // An earlier request may have had more than one reply.
        while replies.receive_no_wait().await?.is_some() {}
        let own_correlation = message.correlation_id().map(str::to_owned);
        self.is_unanswered = true;
        let id =
            self.producer.send(message.with_reply_to(replies.destination())).await?.message_id();
        let answers_another =
            |to: &str| to.starts_with("ID:") && to != id && Some(to) != own_correlation.as_deref();
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let reply = match deadline {
                Some(end) => replies.receive_timeout(end - Instant::now()).await?,
                None => replies.receive().await?,
            };
            if !reply.as_ref().and_then(|reply| reply.correlation_id()).is_some_and(answers_another)
            {
                self.is_unanswered = reply.is_none();
                return Ok(reply);
            }
        }
    }

    async fn open_replies(&mut self) -> Result<Consumer> {
        let is_topic = self.producer.destination().is_topic();
        let name = self.session.work.link.create_temporary(is_topic).await?;
        self.session.create_consumer(Destination::named(&name, is_topic)).await
    }

    async fn close_replies(&mut self) -> Result<()> {
        let Some(replies) = self.replies.take() else { return Ok(()) };
        let destination = replies.destination().clone();
        let closed = replies.close().await;
        self.session.work.link.delete_temporary(destination.name()).await.and(closed)
    }
}
