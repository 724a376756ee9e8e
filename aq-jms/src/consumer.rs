use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use aq_core::{Acknowledge, Delivery, Incoming, MessageConsumer, Received, Wait};
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::work::{Phase, Work};
use crate::{Destination, Error, ReceivedMessage, Result, SessionMode, opaque_debug};

/// Receives from a queue or a subscription, by its methods or as a `Stream`.
///
/// Dropping a pending receive loses nothing, in any mode. The stream ends when the session is
/// closed, and after an error.
pub struct Consumer {
    source: Source,
    /// The stream's receive, kept between polls.
    next: Option<BoxFuture<'static, Result<Option<ReceivedMessage>>>>,
    has_ended: bool,
}

opaque_debug!(Consumer);

#[derive(Clone)]
struct Source {
    session: Arc<Work>,
    destination: Destination,
    supply: Arc<Mutex<Supply>>,
}

/// The native consumer, where a closing session can reach it.
pub(crate) struct Supply {
    native: Option<aq_core::Consumer>,
    /// The session's count of recoveries when the fetch that is under way began.
    fetching_since: Option<u64>,
}

impl Supply {
    /// Whatever a cancelled receive had claimed goes back, uncounted.
    pub(crate) fn close(&mut self) {
        self.native = None;
    }

    /// The next message that no recovered one should come before.
    async fn fetch(&mut self, session: &Work, deadline: Deadline) -> Result<Option<Delivery>> {
        let native = self.native.as_mut().ok_or_else(|| Error::closed("consumer"))?;
        loop {
            let recoveries = session.recoveries();
            session.catch_up().await?;
            let began = *self.fetching_since.get_or_insert(recoveries);
            let fetched = native.receive(deadline.remaining()).await;
            self.fetching_since = None;
            match fetched? {
                fetched if began == session.recoveries() => return Ok(fetched),
                Some(overtaken) => session.start(overtaken.release()),
                None => {}
            }
        }
    }
}

/// The end of a wait; `None` never comes.
#[derive(Clone, Copy)]
struct Deadline(Option<Instant>);

impl Deadline {
    fn after(wait: Wait) -> Self {
        Self(match wait {
            Wait::No => Some(Instant::now()),
            Wait::For(span) => Instant::now().checked_add(span),
            Wait::Forever => None,
        })
    }

    fn remaining(self) -> Wait {
        self.0.map_or(Wait::Forever, |end| end.saturating_duration_since(Instant::now()).into())
    }

    async fn passed(self) {
        match self.0 {
            Some(end) => tokio::time::sleep_until(end).await,
            None => std::future::pending().await,
        }
    }
}

impl Source {
    async fn receive(&self, wait: Wait) -> Result<Option<ReceivedMessage>> {
        let Some(delivery) = self.take(wait).await? else { return Ok(None) };
        let (native, session) = (Received::clone(&delivery), Arc::downgrade(&self.session));
        let message = ReceivedMessage::new(native, self.destination.clone(), session);
        Ok(self.session.accept(delivery).ok().map(|()| message))
    }

    /// Waits for the connection to be started, and then for a message.
    async fn take(&self, wait: Wait) -> Result<Option<Delivery>> {
        self.session.check_open()?;
        let deadline = Deadline::after(wait);
        let mut supply = self.supply.lock().await;
        let mut phases = self.session.phase.subscribe();
        loop {
            let phase = *phases.borrow_and_update();
            match phase {
                Phase::Closed => {
                    supply.close();
                    return Ok(None);
                }
                Phase::Stopped => tokio::select! {
                    _ = phases.changed() => {}
                    () = deadline.passed() => return Ok(None),
                },
                Phase::Started => tokio::select! {
                    biased;
                    _ = phases.changed() => {}
                    fetched = supply.fetch(&self.session, deadline) => return fetched,
                },
            }
        }
    }
}

impl Consumer {
    pub(crate) fn new(session: Arc<Work>, from: Destination, native: aq_core::Consumer) -> Self {
        let supply = Arc::new(Mutex::new(Supply { native: Some(native), fetching_since: None }));
        session.adopt(&supply);
        Self { source: Source { session, destination: from, supply }, next: None, has_ended: false }
    }

    /// Waits for the next message. `None` means that the session was closed meanwhile.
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

    /// Waits for automatic acknowledgements to be stored. Messages that are unacknowledged or
    /// uncommitted stay with the session.
    pub async fn close(mut self) -> Result<()> {
        self.source().supply.lock().await.close();
        self.source.session.settle().await
    }

    /// Ends the stream's pending receive, which holds the supply.
    fn source(&mut self) -> &Source {
        self.next = None;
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
        let next = this.next.get_or_insert_with(|| {
            let source = this.source.clone();
            async move { source.receive(Wait::Forever).await }.boxed()
        });
        let received = ready!(next.poll_unpin(cx));
        this.next = None;
        this.has_ended = !matches!(received, Ok(Some(_)));
        Poll::Ready(match received {
            Err(error) if error.native().kind() == aq_core::ErrorKind::Closed => None,
            received => received.transpose(),
        })
    }
}

/// As on a native queue, each message is settled by its own `ack` or `nack`, whatever the session's
/// mode. In a transacted session an `ack` takes effect with the commit.
#[async_trait]
impl MessageConsumer for Consumer {
    async fn receive(&mut self, wait: Wait) -> aq_core::Result<Option<Incoming>> {
        let source = self.source();
        Ok(source.take(wait).await?.map(|delivery| {
            let received = Received::clone(&delivery);
            Incoming::new(received, Unsettled { delivery, session: source.session.clone() })
        }))
    }
}

struct Unsettled {
    delivery: Delivery,
    session: Arc<Work>,
}

#[async_trait]
impl Acknowledge for Unsettled {
    async fn ack(self: Box<Self>) -> aq_core::Result<()> {
        self.session.check_open()?;
        match self.session.mode {
            SessionMode::Transacted => Ok(self.session.accept(self.delivery)?),
            _ => self.delivery.ack().await,
        }
    }

    async fn nack(self: Box<Self>, reason: &str) -> aq_core::Result<()> {
        self.delivery.nack(reason).retry_promptly().await
    }
}
