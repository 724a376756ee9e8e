//! Opening a consumer.

use std::marker::PhantomData;
use std::sync::Arc;

use aq_core::ext::{into_future, opaque_debug};

use crate::consumer::Consumer;
use crate::consumer_state::ConsumerState;
use crate::destination::Destination;
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Filter, reader_methods};
use crate::session_state::SessionState;
use crate::subscription::{InUse, Subscription, check_recipient};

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
    session: Arc<SessionState>,
    destination: Destination,
    reader: Reader,
    filter: Filter,
    no_local: bool,
    transform: Option<String>,
    prefetch: usize,
    starts_connection: bool,
    sharing: PhantomData<fn() -> S>,
}

opaque_debug!(CreateConsumer<S>);

impl<S> CreateConsumer<S> {
    pub(crate) fn new(
        session: Arc<SessionState>,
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

    reader_methods!();

    /// Claims up to this many messages ahead; none by default. It saves round trips, but other
    /// consumers cannot have them, and after a crash they come marked as redelivered.
    pub fn prefetch(mut self, count: usize) -> Self {
        self.prefetch = count;
        self
    }

    async fn create(self) -> Result<Consumer> {
        let Self { session, destination, reader, mut filter, .. } = self;
        let connection = &session.connection;
        session.check_open()?;
        let mut rule = filter.parse(connection.aq.limits())?;
        if self.no_local {
            if !matches!(reader, Reader::Subscription(_)) {
                let text = "no_local is only for a subscription to a topic";
                return Err(Error::new(ErrorKind::IllegalArgument, text));
            }
            filter = connection.router.no_local(filter);
        }
        let (mut in_use, queue) = InUse::open(connection, &destination).await?;
        if let Some(name) = &self.transform {
            connection.aq.admin().transform(name).await?;
        }
        let native = connection.aq.queue(&queue.name);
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
                let name =
                    subscription.join(connection, &destination, &queue, &filter, &mut in_use);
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
        let consumer =
            ConsumerState::open(session, destination, native.prefetch(self.prefetch), in_use)?;
        if self.starts_connection {
            consumer.session.connection.start()?;
        }
        Ok(Consumer::new(consumer))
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

into_future!(CreateConsumer<S>, create -> Result<Consumer>);
