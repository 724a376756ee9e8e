//! The three ways of a send: at once, in the background, or at the commit.

use std::sync::Arc;

use aq_core::{Enqueued, Message};

use super::transaction::Uncommitted;
use super::{Completion, Work};
use crate::outgoing::{Settings, Stamp};
use crate::route::{Call, Route};
use crate::{Destination, Result, Sent, SessionMode};

impl Work {
    pub(crate) async fn route(&self, destination: &Destination) -> Result<Arc<Route>> {
        self.check_open()?;
        self.link.route(destination).await
    }

    pub(crate) async fn send(
        &self,
        route: &Arc<Route>,
        settings: &Settings,
        message: Message,
    ) -> Result<Sent> {
        let (enqueue, stamp) = self.enqueue(route, settings, message)?;
        let refused = |error| self.link.refusal(route, error);
        let id = if self.mode == SessionMode::Transacted {
            // Boxed, so that the ordinary send's future stays small.
            let message = Box::pin(enqueue.prepare()).await.map_err(refused)?;
            let id = message.id();
            self.open()?.sent.push(Uncommitted { route: route.clone(), message });
            id
        } else {
            self.outbox.flush().await;
            enqueue.await.map_err(refused)?.id()
        };
        Ok(Sent { id, destination: route.destination.clone(), stamp })
    }

    pub(crate) async fn send_async(
        self: &Arc<Self>,
        route: &Arc<Route>,
        settings: &Settings,
        message: Message,
    ) -> Result<Completion> {
        let (promise, outcome) = self.link.exceptions.promise();
        if self.mode == SessionMode::Transacted {
            promise.keep(Ok(self.send(route, settings, message).await?));
            return Ok(Completion(outcome));
        }
        let room = self.outbox.room_for(message.body().as_bytes().len()).await?;
        // Only now is it checked that the session is open, so a close waits for this send.
        let (enqueue, stamp) = self.enqueue(route, settings, message)?;
        let message = enqueue.prepare().await.map_err(|error| self.link.refusal(route, error))?;
        self.post(route.clone(), message, super::outbox::Receipt { stamp, promise, _room: room });
        Ok(Completion(outcome))
    }

    fn enqueue(
        &self,
        route: &Route,
        settings: &Settings,
        message: Message,
    ) -> Result<(Call<Enqueued>, Stamp)> {
        self.check_open()?;
        let (message, stamp) = settings.apply(message)?;
        let message = self.link.mark(route, message, self.mode == SessionMode::Transacted);
        let enqueue = route.admit(route.queue.enqueue(message));
        Ok(match &settings.transform {
            Some(name) => (enqueue.transform(&**name), stamp),
            None => (enqueue, stamp),
        })
    }
}
