//! The supply of messages behind a consumer or a listener.

use std::sync::{Arc, Weak};

use aq_core::{Received, Reservation, Wait};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::connection_state::{Phase, Seat};
use crate::work::{Held, Work, let_go};
use crate::{Destination, Error, ReceivedMessage, Result};

const UNREADABLE: &str = "receive_body could not read the body as the type asked for";

/// The receive of a consumer's stream, kept between polls.
pub(crate) type Parked = Mutex<Option<BoxFuture<'static, Result<Option<ReceivedMessage>>>>>;

pub(crate) struct Source {
    pub(crate) session: Arc<Work>,
    pub(crate) destination: Destination,
    supply: tokio::sync::Mutex<Supply>,
    /// Apart from the supply, so that closing need not wait for a receive that nobody polls.
    standing: Mutex<Standing>,
    parked: Mutex<Weak<Parked>>,
}

/// What an open consumer keeps in use.
#[derive(Default)]
pub(crate) struct Standing {
    pub(crate) seats: Vec<Seat>,
    pub(crate) subscription: Option<Arc<Reservation>>,
}

struct Supply {
    /// `None` once the consumer is closed.
    native: Option<aq_core::Consumer>,
    /// A message that was fetched but not delivered, and comes next.
    put_back: Option<Held>,
    /// The session's count of recoveries when the native consumer last held nothing.
    recoveries: u64,
    /// Whether the native consumer has the fetch of a receive that was dropped.
    is_fetching: bool,
}

impl Supply {
    fn give_back(&mut self, session: &Work) {
        if let Some(held) = self.put_back.take() {
            give_back(session, held);
        }
        if let Some(native) = &mut self.native {
            session.give_back(native.release_prefetched());
        }
    }

    fn close(&mut self, session: &Work) {
        self.give_back(session);
        self.native = None;
    }

    /// The next message that no recovered one should come before.
    async fn fetch(&mut self, session: &Work, deadline: Deadline) -> Result<Option<Held>> {
        loop {
            let recoveries = session.recoveries();
            session.settlements.catch_up().await?;
            if self.recoveries != recoveries && !self.is_fetching {
                self.recoveries = recoveries;
                self.give_back(session);
                continue;
            }
            if self.put_back.is_none() {
                let native = self.native.as_mut().ok_or_else(|| Error::closed("consumer"))?;
                self.is_fetching = true;
                let fetched = native.receive(deadline.remaining()).await;
                self.is_fetching = false;
                let recoveries = self.recoveries;
                self.put_back = fetched?.map(|delivery| Held {
                    delivery,
                    subscription: None,
                    recoveries,
                    refusals: 0,
                });
            }
            session.ready_to_deliver().await?;
            if self.recoveries == session.recoveries() {
                return Ok(self.put_back.take());
            }
        }
    }
}

/// One that could not be read counts an attempt, or a program that gives up on it each time it is
/// started would never get past it.
fn give_back(session: &Work, held: Held) {
    session.give_back(match held.refusals {
        0 => held.delivery.release(),
        _ => held.delivery.nack(UNREADABLE).into_future(),
    });
}

impl Source {
    pub(crate) fn open(
        session: Arc<Work>,
        destination: Destination,
        native: aq_core::Consumer,
        standing: Standing,
    ) -> Result<Arc<Self>> {
        let recoveries = session.recoveries();
        let supply =
            Supply { native: Some(native), put_back: None, recoveries, is_fetching: false };
        let (supply, standing) = (supply.into(), standing.into());
        let source =
            Arc::new(Self { session, destination, supply, standing, parked: Mutex::default() });
        source.session.adopt(&source).map(|()| source)
    }

    /// A place for the stream's receive, where closing can end it.
    pub(crate) fn parking(&self) -> Arc<Parked> {
        let parked = Arc::default();
        *self.parked.lock() = Arc::downgrade(&parked);
        parked
    }

    pub(crate) async fn receive(&self, wait: Wait) -> Result<Option<ReceivedMessage>> {
        let Some(held) = self.take(wait).await? else { return Ok(None) };
        let message = self.message(&held);
        Ok(self.session.accept(held).ok().map(|()| message))
    }

    pub(crate) fn message(&self, held: &Held) -> ReceivedMessage {
        let (native, session) = (Received::clone(&held.delivery), Arc::downgrade(&self.session));
        ReceivedMessage::new(native, self.destination.clone(), session)
    }

    /// Waits for the connection to be started, and then for a message.
    pub(crate) async fn take(&self, wait: Wait) -> Result<Option<Held>> {
        self.session.check_open()?;
        let deadline = Deadline::after(wait);
        let mut supply = self.supply.lock().await;
        let mut phases = self.session.phases.subscribe();
        let fetched = loop {
            let phase = *phases.borrow_and_update();
            match phase {
                Phase::Closing | Phase::Closed => {
                    supply.close(&self.session);
                    return Ok(None);
                }
                Phase::Stopped => tokio::select! {
                    _ = phases.changed() => {}
                    () = deadline.passed() => return Ok(None),
                },
                Phase::Started => tokio::select! {
                    biased;
                    _ = phases.changed() => {}
                    fetched = supply.fetch(&self.session, deadline) => break fetched?,
                },
            }
        };
        let subscription = || self.standing.lock().subscription.clone();
        Ok(fetched.map(|held| Held { subscription: subscription(), ..held }))
    }

    /// Has a message that was not delivered come next.
    pub(crate) fn put_back(&self, mut held: Held) {
        held.subscription = None;
        // Only a close can hold the supply now.
        match self.supply.try_lock() {
            Ok(mut supply) if supply.native.is_some() => supply.put_back = Some(held),
            _ => give_back(&self.session, held),
        }
    }

    /// The part of closing that waits for nothing; the session's settlements are the rest.
    pub(crate) fn shut(&self) {
        // A stream may never be polled again, and would keep the supply with all that is in it.
        let parked = self.parked.lock().upgrade();
        drop(parked.and_then(|parked| parked.try_lock()?.take()));
        // Any other receive that holds the supply has just been woken, and lets go by itself.
        if let Ok(mut supply) = self.supply.try_lock() {
            supply.close(&self.session);
        }
        let standing = std::mem::take(&mut *self.standing.lock());
        if let Some(subscription) = standing.subscription {
            let (session, earlier) = (&self.session, self.session.settlements.so_far());
            session.settlements.track(session.link.detach(async {
                earlier.await;
                let_go(vec![subscription]).await;
                Ok(())
            }));
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.shut();
    }
}

/// The end of a wait.
#[derive(Clone, Copy)]
enum Deadline {
    Now,
    At(Instant),
    Never,
}

impl Deadline {
    fn after(wait: Wait) -> Self {
        match wait {
            Wait::No => Self::Now,
            Wait::For(span) => Instant::now().checked_add(span).map_or(Self::Never, Self::At),
            Wait::Forever => Self::Never,
        }
    }

    fn remaining(self) -> Wait {
        match self {
            Self::Now => Wait::No,
            Self::At(end) => end.saturating_duration_since(Instant::now()).into(),
            Self::Never => Wait::Forever,
        }
    }

    async fn passed(self) {
        match self {
            Self::Now => {}
            Self::At(end) => tokio::time::sleep_until(end).await,
            Self::Never => std::future::pending().await,
        }
    }
}
