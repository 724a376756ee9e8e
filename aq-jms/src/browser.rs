//! Looking at messages without consuming them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use aq_core::ext::{into_future, opaque_debug};
use aq_core::{MessageId, State};
use futures::{Stream, StreamExt};

use crate::destination::Destination;
use crate::error::Result;
use crate::filter::{Filter, reader_methods};
use crate::received::ReceivedMessage;
use crate::session_state::SessionState;
use crate::subscription::{self, InUse};

/// Gives a [`Browser`] when it is awaited.
#[must_use = "no browser is created until this is awaited"]
pub struct CreateBrowser {
    session: Arc<SessionState>,
    destination: Destination,
    reader: Option<String>,
    filter: Filter,
    transform: Option<String>,
}

opaque_debug!(CreateBrowser);

impl CreateBrowser {
    pub(crate) fn new(
        session: Arc<SessionState>,
        destination: Destination,
        reader: Option<&str>,
    ) -> Self {
        let reader = reader.map(str::to_owned);
        Self { session, destination, reader, filter: Filter::default(), transform: None }
    }

    reader_methods!();

    async fn create(self) -> Result<Browser> {
        let Self { session, destination, reader, filter, transform } = self;
        let connection = &session.connection;
        session.check_open()?;
        let rule = filter.parse(connection.aq.limits())?;
        let (_, queue) = InUse::open(connection, &destination).await?;
        let reader = match reader {
            Some(name) => Some(subscription::reader_name(connection, &queue, &name).await?),
            None => None,
        };
        let mut native = connection.aq.queue(queue.name).browse().consumer(reader.as_deref());
        if let Some(rule) = rule {
            native = native.matching(rule);
        }
        if let Some(name) = transform {
            native = native.transform(name);
        }
        Ok(Browser { session, destination, native: Some(native), seen: Vec::new() })
    }
}

into_future!(CreateBrowser, create -> Result<Browser>);

/// A `Stream` of the messages that are ready, in the order of delivery. It consumes none, is no
/// snapshot, and works while the connection is stopped.
pub struct Browser {
    session: Arc<SessionState>,
    destination: Destination,
    /// `None` once the session is found closed.
    native: Option<aq_core::Browser>,
    /// The copies that were shown. Each has its consumer, since an exception queue holds those of several.
    seen: Vec<(MessageId, Option<String>)>,
}

opaque_debug!(Browser);

impl Browser {
    /// Oracle's `purgeSeen`: deletes the messages that it has shown, at once and whatever the
    /// session's mode, and gives their number. Those that a consumer holds by now are left to it.
    pub async fn purge_seen(&mut self) -> Result<u64> {
        self.session.check_open()?;
        let (admin, mut purged) = (self.session.connection.aq.admin(), 0);
        while let Some((id, consumer)) = self.seen.last() {
            let purge = admin.purge(self.destination.name()).consumer(consumer.as_deref());
            purged += purge.id(*id).await?;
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
        this.seen.push((received.id(), received.consumer().map(str::to_owned)));
        let (destination, session) = (this.destination.clone(), Arc::downgrade(&this.session));
        Poll::Ready(Some(Ok(ReceivedMessage::new(received, destination, session))))
    }
}
