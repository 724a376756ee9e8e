//! The three ways of a send: at once, in the background, or at the commit.

use std::sync::Arc;

use aq_core::Enqueued;
use aq_core::ext::prepare;

use super::outbox::Waiter;
use super::transaction::Uncommitted;
use super::{Completion, SessionMode, SessionState};
use crate::destination::Destination;
use crate::error::Result;
use crate::outgoing::{Outgoing, Sent, Stamp};
use crate::route::{Call, Route};

impl SessionState {
    pub(crate) async fn route(&self, destination: &Destination) -> Result<Route> {
        self.check_open()?;
        self.connection.router.route(destination).await
    }

    pub(crate) async fn send(&self, route: &Route, outgoing: Outgoing) -> Result<Sent> {
        let (enqueue, stamp) = self.enqueue(route, outgoing)?;
        let refused = |error| self.connection.router.send_error(route, error);
        let id = if self.mode == SessionMode::Transacted {
            // Boxed, so that the ordinary send's future stays small.
            let message = Box::pin(prepare(enqueue)).await.map_err(refused)?;
            let id = message.id();
            self.unit_of_work()?.sent.push(Uncommitted { route: route.clone(), message });
            id
        } else {
            self.outbox.flush().await;
            enqueue.await.map_err(refused)?.id()
        };
        Ok(Sent { id, destination: route.destination.clone(), stamp })
    }

    pub(crate) async fn send_async(
        self: &Arc<Self>,
        route: &Route,
        outgoing: Outgoing,
    ) -> Result<Completion> {
        let (promise, outcome) = self.connection.exceptions.promise();
        if self.mode == SessionMode::Transacted {
            promise.keep(Ok(self.send(route, outgoing).await?));
            return Ok(Completion(outcome));
        }
        let room = self.outbox.room_for(outgoing.message.body().as_bytes().len()).await?;
        // Only now is it checked that the session is open, so a close waits for this send.
        let (enqueue, stamp) = self.enqueue(route, outgoing)?;
        let message = prepare(enqueue)
            .await
            .map_err(|error| self.connection.router.send_error(route, error))?;
        self.post(route.clone(), message, Waiter { stamp, promise, _room: room });
        Ok(Completion(outcome))
    }

    fn enqueue(&self, route: &Route, outgoing: Outgoing) -> Result<(Call<Enqueued>, Stamp)> {
        self.check_open()?;
        let (message, stamp) = outgoing.settings.apply(outgoing.message)?;
        let message =
            self.connection.router.mark(route, message, self.mode == SessionMode::Transacted);
        let enqueue = route.admit(route.queue.enqueue(message));
        Ok(match &outgoing.settings.transform {
            Some(name) => (enqueue.transform(&**name), stamp),
            None => (enqueue, stamp),
        })
    }
}
