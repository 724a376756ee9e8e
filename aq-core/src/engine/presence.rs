//! What this client knows of its own standing: its reservations, and whether it reaches the store.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use aq_model::Error;
use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Presence {
    last_ticket: AtomicI64,
    /// One for each reservation that the application has in hand. Whatever else the catalog lists
    /// for this client is abandoned.
    tickets: Mutex<HashSet<i64>>,
    has_abandoned: AtomicBool,
    is_cut_off: AtomicBool,
    /// The error with which the latest outage began.
    outage: watch::Sender<Option<Error>>,
}

impl Presence {
    pub(crate) fn issue_ticket(&self) -> i64 {
        let ticket = self.last_ticket.fetch_add(1, Ordering::Relaxed);
        self.tickets.lock().insert(ticket);
        ticket
    }

    pub(crate) fn has_ticket(&self, ticket: i64) -> bool {
        self.tickets.lock().contains(&ticket)
    }

    /// Gives whether it was still in hand.
    pub(crate) fn give_up_ticket(&self, ticket: i64) -> bool {
        self.tickets.lock().remove(&ticket)
    }

    /// Leaves a reservation that could not be released to the next sweep.
    pub(crate) fn note_abandoned(&self) {
        self.has_abandoned.store(true, Ordering::Relaxed);
    }

    /// Gives whether there is one for the sweep, and forgets that.
    pub(crate) fn take_abandoned(&self) -> bool {
        self.has_abandoned.swap(false, Ordering::Relaxed)
    }

    /// Gives whether this client has ever held a reservation.
    pub(crate) fn give_up_all_tickets(&self) -> bool {
        self.tickets.lock().clear();
        self.last_ticket.load(Ordering::Relaxed) > 0
    }

    /// Takes note of how a round of the time manager went.
    pub(super) fn note_contact(&self, failure: Option<&Error>) {
        if !self.is_cut_off.swap(failure.is_some(), Ordering::Relaxed) && failure.is_some() {
            self.outage.send_replace(failure.cloned());
        }
    }

    pub(crate) fn outages(&self) -> impl Stream<Item = Error> + Send + use<> {
        futures::stream::unfold(self.outage.subscribe(), async |mut outages| {
            outages.changed().await.ok()?;
            let error = outages.borrow_and_update().clone()?;
            Some((error, outages))
        })
    }
}
