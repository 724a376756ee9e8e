//! Asynchronous sends, which one task stores in order and in batches.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use aq_core::ext::{Prepared, opaque_debug};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::SessionState;
use crate::error::{Error, Result};
use crate::exceptions::{Outcome, Promise};
use crate::outgoing::{Sent, Stamp};
use crate::route::Route;

/// A message takes one unit of room, and one more for each of these in its body.
const UNIT_BYTES: usize = 16 << 10;
const ROOM: u32 = 1024;

/// The end of an asynchronous send: a future that is ready once the message is as safe as after a
/// [`send`](crate::Producer::send). Those of one session are ready in the order of their sends.
///
/// The send goes on if this is dropped, and a failure then goes to the
/// [exception listener](crate::Connection::set_exception_listener).
pub struct Completion(pub(super) Outcome<Sent>);

opaque_debug!(Completion);

impl Future for Completion {
    type Output = Result<Sent>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Sent>> {
        self.0.poll_unpin(cx)
    }
}

pub(crate) struct Outbox {
    room: Arc<Semaphore>,
    /// The sends that are yet to be stored; `None` while no task is storing.
    waiting: Mutex<Option<VecDeque<Posted>>>,
}

struct Posted {
    route: Route,
    message: Prepared,
    waiter: Waiter,
}

/// What an asynchronous send needs once its message is stored.
pub(super) struct Waiter {
    pub(super) stamp: Stamp,
    pub(super) promise: Promise<Sent>,
    pub(super) _room: OwnedSemaphorePermit,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(ROOM as usize)), waiting: Mutex::default() }
    }
}

impl Outbox {
    /// Waits for the sends that are under way.
    pub(crate) async fn flush(&self) {
        if self.room.available_permits() < ROOM as usize {
            drop(self.room.acquire_many(ROOM).await);
        }
    }

    pub(super) async fn room_for(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let units = u32::try_from(1 + bytes / UNIT_BYTES).map_or(ROOM, |units| units.min(ROOM));
        self.room.clone().acquire_many_owned(units).await.map_err(|_| Error::closed("session"))
    }

    /// The first messages that can be stored in one step.
    fn next_batch(&self) -> Option<(Route, Vec<Prepared>, Vec<Waiter>)> {
        let mut waiting = self.waiting.lock();
        waiting.take_if(|waiting| waiting.is_empty());
        let waiting = waiting.as_mut()?;
        let route = waiting.front()?.route.clone();
        let alike = waiting.iter().take_while(|next| next.route.destination == route.destination);
        let count = if route.groups_by_transaction { 1 } else { alike.count() };
        let (messages, waiters) = waiting.drain(..count).map(|p| (p.message, p.waiter)).unzip();
        Some((route, messages, waiters))
    }
}

impl SessionState {
    pub(super) fn post(self: &Arc<Self>, route: Route, message: Prepared, waiter: Waiter) {
        let mut waiting = self.outbox.waiting.lock();
        let needs_task = waiting.is_none();
        waiting.get_or_insert_default().push_back(Posted { route, message, waiter });
        drop(waiting);
        if needs_task {
            self.connection.runtime.spawn(self.clone().store_posted());
        }
    }

    async fn store_posted(self: Arc<Self>) {
        while let Some((route, messages, waiters)) = self.outbox.next_batch() {
            let ids: Vec<_> = messages.iter().map(Prepared::id).collect();
            let stored = route.store(messages).await;
            let stored = stored.map_err(|error| self.connection.router.send_error(&route, error));
            for (index, (waiter, own_id)) in waiters.into_iter().zip(ids).enumerate() {
                let sent = stored.as_ref().map_err(Error::clone).map(|stored| Sent {
                    // A duplicate has the id of the first message with its key.
                    id: stored.get(index).map_or(own_id, aq_core::Enqueued::id),
                    destination: route.destination.clone(),
                    stamp: waiter.stamp,
                });
                waiter.promise.keep(sent);
            }
        }
    }
}
