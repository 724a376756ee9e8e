//! Opening a consumer.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::filter::{Filter, filter_methods};
use crate::source::{Source, Standing};
use crate::subscription::{Subscription, check_recipient};
use crate::work::Work;
use crate::{Consumer, Destination, Error, ErrorKind, Result};

/// Marks the [`CreateConsumer`] of a queue, an unshared subscription or a recipient.
#[derive(Debug)]
pub enum Unshared {}

/// Marks the [`CreateConsumer`] of a shared subscription, which cannot be `no_local`.
#[derive(Debug)]
pub enum Shared {}

/// Whose messages a consumer reads.
pub(crate) enum Reader {
    Queue,
    Recipient(String),
    Subscription(Subscription),
}

/// Gives a [`Consumer`] when it is awaited.
///
/// On a queue, messages that its selector passes over stay for other consumers. A subscription
/// never gets them.
#[must_use = "no consumer is created until this is awaited"]
pub struct CreateConsumer<S = Unshared> {
    session: Arc<Work>,
    destination: Destination,
    reader: Reader,
    filter: Filter,
    no_local: bool,
    transform: Option<String>,
    prefetch: usize,
    starts_connection: bool,
    sharing: PhantomData<fn() -> S>,
}

impl<S> std::fmt::Debug for CreateConsumer<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CreateConsumer").finish_non_exhaustive()
    }
}

impl<S> CreateConsumer<S> {
    pub(crate) fn new(
        session: Arc<Work>,
        destination: Destination,
        reader: Reader,
        starts_connection: bool,
    ) -> Self {
        Self {
            session,
            destination,
            reader,
            filter: Filter::default(),
            no_local: false,
            transform: None,
            prefetch: 0,
            starts_connection,
            sharing: PhantomData,
        }
    }

    filter_methods!();

    /// Applies a stored transformation to each message, instead of the subscriber's own. A message
    /// on which it fails counts an attempt and is passed over.
    pub fn transform(mut self, name: impl Into<String>) -> Self {
        self.transform = Some(name.into());
        self
    }

    /// Claims up to this many messages ahead; none by default. It saves round trips, but other
    /// consumers cannot have them, and after a crash they come marked as redelivered.
    pub fn prefetch(mut self, count: usize) -> Self {
        self.prefetch = count;
        self
    }

    async fn create(self) -> Result<Consumer> {
        let Self { session, destination, reader, mut filter, .. } = self;
        let link = &session.link;
        session.check_open()?;
        let mut rule = filter.parse(link.aq.limits())?;
        if self.no_local {
            if !matches!(reader, Reader::Subscription(_)) {
                let text = "no_local is only for a subscription to a topic";
                return Err(Error::new(ErrorKind::IllegalArgument, text));
            }
            link.marks_origin.store(true, Ordering::Relaxed);
            filter = filter.without_origin(&link.origin);
        }
        let mut standing = Standing::default();
        standing.seats.extend(link.seat_at(&destination)?);
        let queue = link.look_up(&destination).await?;
        if let Some(name) = &self.transform {
            link.aq.admin().transform(name).await?;
        }
        let native = link.aq.queue(&queue.name);
        let mut native = match reader {
            Reader::Queue => native.consumer(None),
            Reader::Recipient(name) => {
                check_recipient(&name)?;
                native.consumer(name.as_str()).allow_unsubscribed()
            }
            Reader::Subscription(subscription) => {
                rule = None;
                // A consumer that was just dropped may still be leaving it.
                session.settlements.so_far().await;
                let name = subscription.join(link, &destination, &queue, &filter, &mut standing);
                native.consumer(name.await?.as_str())
            }
        };
        if !session.is_automatic() {
            native = native.follow_groups();
        }
        if let Some(rule) = rule {
            native = native.matching(rule);
        }
        if let Some(name) = self.transform {
            native = native.transform(name);
        }
        let source = Source::open(session, destination, native.prefetch(self.prefetch), standing)?;
        if self.starts_connection {
            source.session.link.start()?;
        }
        Ok(Consumer::new(source))
    }
}

impl CreateConsumer<Unshared> {
    /// Keeps out of a subscription what this connection publishes, and what any other with its
    /// client id does.
    pub fn no_local(mut self) -> Self {
        self.no_local = true;
        self
    }
}

impl<S: 'static> IntoFuture for CreateConsumer<S> {
    type Output = Result<Consumer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.create().boxed()
    }
}
