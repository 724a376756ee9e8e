use std::sync::Arc;

use aq_core::{Batch, Delivery, Message};

use super::Peer;
use crate::{Destination, Error, Result, opaque_debug, route, work};

/// A destination that was found to exist. Clones are cheap.
#[derive(Clone)]
pub struct Route(Arc<route::Route>);

opaque_debug!(Route);

impl Route {
    /// Where it leads.
    pub fn destination(&self) -> &Destination {
        &self.0.destination
    }

    /// Whether messages that are sent together would become one group.
    pub fn groups_by_transaction(&self) -> bool {
        self.0.groups_by_transaction
    }
}

/// A send that was checked, and waits for its commit.
pub struct Uncommitted(work::Uncommitted);

opaque_debug!(Uncommitted);

impl Peer {
    /// Fails unless the destination exists, or may be created.
    pub async fn route(&self, destination: &Destination) -> Result<Route> {
        self.link.route(destination).await.map(Route)
    }

    /// Stores the messages in order, all or none.
    pub async fn send(&self, Route(route): &Route, messages: Vec<Message>) -> Result<()> {
        let marked = messages.into_iter().map(|message| self.link.mark(route, message, false));
        let sent =
            route.admit(route.queue.enqueue_all(marked).relayed().sent_by_remote_client()).await;
        sent.map(drop).map_err(|error| self.link.refusal(route, error))
    }

    /// Checks a message that is sent in a transaction.
    pub async fn prepare(&self, Route(route): &Route, message: Message) -> Result<Uncommitted> {
        let enqueue = route.admit(route.queue.enqueue(self.link.mark(route, message, true)));
        let message =
            enqueue.relayed().prepare().await.map_err(|error| self.link.refusal(route, error))?;
        Ok(Uncommitted(work::Uncommitted { route: route.clone(), message }))
    }

    /// Sends and acknowledges in one database transaction. If it fails, `received` is handed back.
    pub async fn commit(&self, sent: Vec<Uncommitted>, mut received: Vec<Delivery>) -> Result<()> {
        let sent = sent.into_iter().map(|Uncommitted(send)| send).collect();
        let committed = work::commit_alone(&self.link.aq, sent, &mut received).await;
        if let Err(error) = &committed {
            let returned = Batch::from_iter(received).nack(format!("the commit failed: {error}"));
            // The commit's own failure is the one to report, and they return either way.
            returned.retry_promptly().await.ok();
        }
        committed.map_err(Error::from)
    }
}
