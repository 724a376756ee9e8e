//! Messages that are checked and given their ids now, and sent later.

use aq_model::ext::headers_mut;
use aq_model::{Body, Message, MessageId};
use tokio::time::Instant;

use super::enqueue::Enqueue;
use super::queue::Queue;
use crate::engine::send::Enqueued;

/// A message that its queue has accepted in principle, from [`Enqueue::prepare`]. Nothing is stored
/// until it is passed to [`Queue::enqueue_prepared`].
///
/// It cannot be cloned, so its id stays unique.
#[derive(Debug)]
#[must_use = "nothing is sent until this is passed to enqueue_prepared"]
pub struct Prepared {
    message: Message,
    id: MessageId,
    since: Instant,
}

impl Prepared {
    pub(super) fn new(message: Message) -> Self {
        Self { message, id: MessageId::generate(), since: Instant::now() }
    }

    /// The id that the message will have.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// The message with its id, and with what is left of its delay and its life.
    fn into_message(self) -> Message {
        let Self { mut message, id, since } = self;
        let (headers, age) = (headers_mut(&mut message), since.elapsed());
        let overdue = age.saturating_sub(headers.delay);
        headers.id = Some(id);
        headers.delay = headers.delay.saturating_sub(age);
        headers.expiration = headers.expiration.map(|life| life.saturating_sub(overdue));
        message
    }
}

impl<C: ?Sized> Queue<Body, C> {
    /// As [`enqueue_all`](Self::enqueue_all). The messages keep their ids, and their delays and
    /// expirations count from when they were prepared. They are checked again and routed now.
    #[doc(hidden)]
    pub fn enqueue_prepared(
        &self,
        messages: impl IntoIterator<Item = Prepared>,
    ) -> Enqueue<'static, Vec<Enqueued>, C> {
        self.enqueue_all(messages.into_iter().map(Prepared::into_message)).relayed()
    }
}
