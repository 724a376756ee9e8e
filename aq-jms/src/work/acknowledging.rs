//! What becomes of the messages that a session has received.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use aq_core::{Batch, Delivery, ErrorKind as Native, Reservation};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Work;
use crate::{Error, ErrorKind, Result, SessionMode, connection_state};

/// A message that was fetched for a consumer.
pub(crate) struct Held {
    pub(crate) delivery: Delivery,
    /// Keeps its subscription in use, even if the consumer is closed.
    pub(crate) subscription: Option<Arc<Reservation>>,
    /// The session's count of recoveries when it was fetched.
    pub(crate) recoveries: u64,
    /// How often `receive_body` could not read it.
    pub(crate) refusals: u32,
}

#[derive(Default)]
pub(super) struct Unsettled {
    pub(super) deliveries: Vec<Delivery>,
    pub(super) subscriptions: Vec<Arc<Reservation>>,
}

impl Unsettled {
    fn add(&mut self, held: Held) {
        let is_new = |new: &_| !self.subscriptions.iter().any(|known| Arc::ptr_eq(known, new));
        let subscription = held.subscription.filter(is_new);
        self.subscriptions.extend(subscription);
        self.deliveries.push(held.delivery);
    }
}

/// Ends this process's use of those subscriptions that nothing else is using.
pub(crate) async fn let_go(subscriptions: Vec<Arc<Reservation>>) {
    for subscription in subscriptions {
        if let Some(last) = Arc::into_inner(subscription) {
            connection_state::release(&last).await;
        }
    }
}

impl Work {
    pub(crate) fn is_automatic(&self) -> bool {
        matches!(self.mode, SessionMode::AutoAcknowledge | SessionMode::DupsOkAcknowledge)
    }

    /// Takes charge of a message that a receive is about to return. Nothing is awaited here: a
    /// receive that was cancelled while it waited for its acknowledgement would lose the message.
    pub(crate) fn accept(&self, held: Held) -> Result<()> {
        // Under the lock, so that a close in another task waits for this acknowledgement.
        if self.is_automatic()
            && let Ok(_open) = self.open()
        {
            self.acknowledge_automatically(held.delivery);
            return Ok(());
        }
        self.hold(held)
    }

    /// Keeps a message until it is acknowledged, committed or handed back.
    pub(crate) fn hold(&self, held: Held) -> Result<()> {
        match self.open() {
            Ok(mut open) => open.received.add(held),
            Err(closed) => {
                self.give_back(held.delivery.release());
                return Err(closed);
            }
        }
        Ok(())
    }

    /// Settles what a listener was given, unless the listener has recovered it.
    pub(crate) fn after_listener(&self, failure: Option<String>) {
        if !self.is_automatic() {
            return;
        }
        let received = std::mem::take(&mut self.open.lock().received);
        match failure {
            Some(reason) => self.hand_back(received, &reason),
            None => received.deliveries.into_iter().for_each(|d| self.acknowledge_automatically(d)),
        }
    }

    fn acknowledge_automatically(&self, delivery: Delivery) {
        // The next of a group cannot be fetched until this is stored.
        if delivery.group_key().is_none() {
            self.settlements.start_lazily(delivery.ack().into_future());
        } else {
            self.settlements.start(delivery.ack().into_future());
        }
    }

    /// In `AutoAcknowledge` mode the next message may be fetched, but not delivered, while the last
    /// one's acknowledgement is on its way.
    pub(crate) async fn ready_to_deliver(&self) -> Result<()> {
        if self.mode == SessionMode::AutoAcknowledge {
            self.settlements.make_all_urgent();
        }
        self.settlements.catch_up().await
    }

    pub(crate) async fn acknowledge(&self) -> Result<()> {
        self.check_open()?;
        if self.mode != SessionMode::ClientAcknowledge {
            return self.settlements.finish().await;
        }
        let Unsettled { deliveries, subscriptions } = std::mem::take(&mut self.open()?.received);
        // The result is for this caller, not for whichever receive waits for the settlement too.
        let (promise, outcome) = self.link.exceptions.promise();
        let acknowledgement = async {
            promise.keep(Batch::from_iter(deliveries).ack().await.map_err(Error::from));
            Ok(())
        };
        self.settle(acknowledgement.boxed(), subscriptions);
        self.settlements.so_far().await;
        outcome.await
    }

    pub(crate) async fn recover(&self) -> Result<()> {
        let received = {
            let mut open = self.open()?;
            if self.mode == SessionMode::Transacted {
                let text = "a transacted session cannot recover; roll it back";
                return Err(Error::new(ErrorKind::IllegalState, text));
            }
            std::mem::take(&mut open.received)
        };
        self.hand_back(received, "the JMS session was recovered");
        self.settlements.finish().await
    }

    /// Counts an attempt for each, and has them come again before anything else.
    pub(super) fn hand_back(&self, received: Unsettled, reason: &str) {
        let Unsettled { deliveries, subscriptions } = received;
        let returned = Batch::from_iter(deliveries);
        let is_any = !returned.is_empty();
        self.settle(forgiving(returned.nack(reason).retry_promptly().into_future()), subscriptions);
        if is_any {
            self.note_recovery();
        }
    }

    /// Call it once the return is among the settlements, so that whoever sees it waits for that.
    pub(crate) fn note_recovery(&self) {
        self.recoveries.fetch_add(1, Ordering::Release);
    }

    /// Sets the return of messages going.
    pub(crate) fn give_back(&self, returned: BoxFuture<'static, aq_core::Result<()>>) {
        self.settlements.start(forgiving(returned));
    }

    pub(super) fn settle(
        &self,
        settlement: BoxFuture<'static, aq_core::Result<()>>,
        subscriptions: Vec<Arc<Reservation>>,
    ) {
        if subscriptions.is_empty() {
            return self.settlements.start(settlement);
        }
        self.settlements.track(self.link.detach(async {
            let settled = settlement.await;
            let_go(subscriptions).await;
            settled
        }));
    }
}

/// A message that was reclaimed, or whose client has closed, is back already.
fn forgiving(
    returned: BoxFuture<'static, aq_core::Result<()>>,
) -> BoxFuture<'static, aq_core::Result<()>> {
    let is_back =
        |error: &aq_core::Error| matches!(error.kind(), Native::LeaseLost | Native::Closed);
    returned
        .map(move |result| result.or_else(|e| if is_back(&e) { Ok(()) } else { Err(e) }))
        .boxed()
}
