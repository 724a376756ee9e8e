//! Looking at messages without consuming them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use aq_core::{MessageId, State};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

use crate::filter::{Filter, filter_methods};
use crate::work::Work;
use crate::{Destination, ReceivedMessage, Result, opaque_debug, subscription};

/// Gives a [`Browser`] when it is awaited.
#[must_use = "no browser is created until this is awaited"]
pub struct CreateBrowser {
    session: Arc<Work>,
    destination: Destination,
    reader: Option<String>,
    filter: Filter,
    transform: Option<String>,
}

opaque_debug!(CreateBrowser);

impl CreateBrowser {
    pub(crate) fn new(session: Arc<Work>, destination: Destination, reader: Option<&str>) -> Self {
        let reader = reader.map(str::to_owned);
        Self { session, destination, reader, filter: Filter::default(), transform: None }
    }

    filter_methods!();

    /// Shows each message through a stored transformation, instead of the subscriber's own.
    pub fn transform(mut self, name: impl Into<String>) -> Self {
        self.transform = Some(name.into());
        self
    }

    async fn create(self) -> Result<Browser> {
        let Self { session, destination, reader, filter, transform } = self;
        let link = &session.link;
        session.check_open()?;
        let rule = filter.parse(link.aq.limits())?;
        link.seat_at(&destination)?;
        let queue = link.look_up(&destination).await?;
        let reader = match reader {
            Some(name) => Some(subscription::reader_name(link, &queue, &name).await?),
            None => None,
        };
        let mut native = link.aq.queue(queue.name).browse().consumer(reader.as_deref());
        if let Some(rule) = rule {
            native = native.matching(rule);
        }
        if let Some(name) = transform {
            native = native.transform(name);
        }
        Ok(Browser { session, destination, reader, native: Some(native), seen: Vec::new() })
    }
}

impl IntoFuture for CreateBrowser {
    type Output = Result<Browser>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.create().boxed()
    }
}

/// A `Stream` of the messages that are ready, in the order of delivery. It consumes none, is no
/// snapshot, and works while the connection is stopped.
pub struct Browser {
    session: Arc<Work>,
    destination: Destination,
    reader: Option<String>,
    /// `None` once the session is found closed.
    native: Option<aq_core::Browser>,
    seen: Vec<MessageId>,
}

opaque_debug!(Browser);

impl Browser {
    /// Oracle's `purgeSeen`: deletes the messages that it has shown, at once and whatever the
    /// session's mode, and gives their number. Those that a consumer holds by now are left to it.
    pub async fn purge_seen(&mut self) -> Result<u64> {
        self.session.check_open()?;
        let (admin, mut purged) = (self.session.link.aq.admin(), 0);
        while let Some(&id) = self.seen.last() {
            let purge = admin.purge(self.destination.name()).consumer(self.reader.as_deref());
            purged += purge.id(id).await?;
            self.seen.pop();
        }
        Ok(purged)
    }
}

impl Stream for Browser {
    type Item = Result<ReceivedMessage>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let Some(native) = &mut this.native else { return Poll::Ready(None) };
        if let Err(closed) = this.session.check_open() {
            this.native = None;
            return Poll::Ready(Some(Err(closed)));
        }
        let received = loop {
            match ready!(native.poll_next_unpin(cx)) {
                Some(Ok(received)) if received.state() == State::InFlight => {}
                Some(received) => break received?,
                None => return Poll::Ready(None),
            }
        };
        this.seen.push(received.id());
        let (destination, session) = (this.destination.clone(), Arc::downgrade(&this.session));
        Poll::Ready(Some(Ok(ReceivedMessage::new(received, destination, session))))
    }
}
