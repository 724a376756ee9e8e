//! The state behind a session, which its producers, consumers and messages share.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use aq_core::{AnyConnection, Aq, Batch, Delivery, MessageId};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::sync::watch;

use crate::consumer::Supply;
use crate::outgoing::Uncommitted;
use crate::{Destination, Error, ErrorKind, Result, SessionMode, lock};

/// How many acknowledgements a `DupsOkAcknowledge` session may have on their way.
const LAZY_ACKNOWLEDGEMENTS: usize = 256;

/// Whether a session's consumers may deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Stopped,
    Started,
    Closed,
}

type Settlement = Shared<BoxFuture<'static, aq_core::Result<()>>>;

pub(crate) struct Work {
    pub(crate) aq: Aq,
    pub(crate) mode: SessionMode,
    pub(crate) phase: watch::Sender<Phase>,
    open: Mutex<Open>,
    /// Acknowledgements and returns on their way to the database, oldest first.
    settlements: Mutex<VecDeque<Settlement>>,
    checked_destinations: Mutex<HashSet<Destination>>,
    supplies: Mutex<Vec<Weak<tokio::sync::Mutex<Supply>>>>,
}

/// What the next commit, rollback, acknowledgement or recovery covers.
#[derive(Default)]
struct Open {
    sent: Vec<Uncommitted>,
    received: Vec<Delivery>,
    /// How often messages were handed back, so that a consumer can tell that its fetch is stale.
    recoveries: u64,
}

impl Work {
    pub(crate) fn new(aq: Aq, mode: SessionMode, phase: Phase) -> Arc<Self> {
        Arc::new(Self {
            aq,
            mode,
            phase: watch::Sender::new(phase),
            open: Mutex::default(),
            settlements: Mutex::default(),
            checked_destinations: Mutex::default(),
            supplies: Mutex::default(),
        })
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.open().map(drop)
    }

    /// Closing empties this after it has changed the phase, so nothing can slip in behind it.
    fn open(&self) -> Result<MutexGuard<'_, Open>> {
        let open = lock(&self.open);
        if *self.phase.borrow() == Phase::Closed { Err(Error::closed("session")) } else { Ok(open) }
    }

    pub(crate) fn enter(&self, next: Phase) {
        self.phase.send_if_modified(|phase| {
            *phase != Phase::Closed && std::mem::replace(phase, next) != next
        });
    }

    pub(crate) fn recoveries(&self) -> u64 {
        lock(&self.open).recoveries
    }

    pub(crate) fn adopt(&self, supply: &Arc<tokio::sync::Mutex<Supply>>) {
        let mut supplies = lock(&self.supplies);
        supplies.retain(|supply| supply.strong_count() > 0);
        supplies.push(Arc::downgrade(supply));
    }

    pub(crate) async fn check_destination(&self, destination: &Destination) -> Result<()> {
        self.check_open()?;
        if !lock(&self.checked_destinations).contains(destination) {
            destination.look_up(&self.aq).await?;
            lock(&self.checked_destinations).insert(destination.clone());
        }
        Ok(())
    }

    pub(crate) async fn send(
        &self,
        destination: &Destination,
        message: aq_core::Message,
    ) -> Result<MessageId> {
        self.check_destination(destination).await?;
        if self.mode == SessionMode::Transacted {
            let send = Uncommitted::new(destination.name(), message);
            let id = send.id;
            self.open()?.sent.push(send);
            return Ok(id);
        }
        Ok(self.aq.queue(destination.name()).enqueue(message).allow_no_recipients().await?.id())
    }

    /// Takes charge of a message that the application is about to get. Nothing is awaited here:
    /// a receive that was cancelled while it waited for its acknowledgement would lose the message.
    pub(crate) fn accept(&self, delivery: Delivery) -> Result<()> {
        match (self.open(), self.mode) {
            (Err(closed), _) => {
                self.start(delivery.release());
                return Err(closed);
            }
            (Ok(mut open), SessionMode::ClientAcknowledge | SessionMode::Transacted) => {
                open.received.push(delivery);
            }
            (Ok(_), _) => self.start(delivery.ack()),
        }
        Ok(())
    }

    /// Sets a settlement going. The engine finishes it whether or not anybody waits.
    pub(crate) fn start(
        &self,
        settlement: impl IntoFuture<IntoFuture = BoxFuture<'static, aq_core::Result<()>>>,
    ) {
        let settlement = settlement.into_future().shared();
        settlement.clone().now_or_never();
        lock(&self.settlements).push_back(settlement);
    }

    /// Waits until the session may deliver its next message.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let is_lazy = self.mode == SessionMode::DupsOkAcknowledge;
        self.settle_down_to(if is_lazy { LAZY_ACKNOWLEDGEMENTS } else { 0 }).await
    }

    pub(crate) async fn settle(&self) -> Result<()> {
        self.settle_down_to(0).await
    }

    /// Reports each failure once, even if the wait is cancelled and begun again.
    async fn settle_down_to(&self, allowed: usize) -> Result<()> {
        loop {
            let oldest = {
                let mut settlements = lock(&self.settlements);
                while let Some(result) = settlements.front().and_then(Shared::peek).cloned() {
                    settlements.pop_front();
                    result?;
                }
                settlements.front().filter(|_| settlements.len() > allowed).cloned()
            };
            match oldest {
                Some(settlement) => drop(settlement.await),
                None => return Ok(()),
            }
        }
    }

    pub(crate) async fn acknowledge(&self) -> Result<()> {
        self.check_open()?;
        if self.mode == SessionMode::ClientAcknowledge {
            let received = std::mem::take(&mut self.open()?.received);
            self.start(Batch::from_iter(received).ack());
        }
        self.settle().await
    }

    pub(crate) async fn recover(&self) -> Result<()> {
        if self.mode == SessionMode::Transacted {
            let text = "a transacted session cannot recover; roll it back";
            return Err(Error::new(ErrorKind::IllegalState, text));
        }
        let received = std::mem::take(&mut self.open()?.received);
        self.hand_back(received, "the JMS session was recovered");
        self.settle().await
    }

    pub(crate) async fn rollback(&self) -> Result<()> {
        let (_, received) = self.end_transaction()?;
        self.hand_back(received, "the JMS session was rolled back");
        self.settle().await
    }

    pub(crate) async fn commit(&self) -> Result<()> {
        let (sent, mut received) = self.end_transaction()?;
        if sent.is_empty() && received.is_empty() {
            return Ok(());
        }
        let committed = async {
            let mut tx = self.aq.begin().await?;
            match self.write(&mut *tx, &sent, &mut received).await {
                Ok(()) => tx.commit().await,
                Err(error) => tx.rollback().await.and(Err(error)),
            }
        };
        let Err(error) = committed.await else { return Ok(()) };
        self.hand_back(received, &format!("the commit failed: {error}"));
        // The commit's own failure is the one to report, and the messages return either way.
        self.settle().await.ok();
        Err(Error::of_commit(error, "the session was rolled back"))
    }

    pub(crate) async fn commit_in(&self, tx: &mut AnyConnection) -> Result<()> {
        let (sent, mut received) = self.end_transaction()?;
        self.write(tx, &sent, &mut received).await.map_err(|error| {
            // Not awaited: on SQLite the return has to wait for the caller's transaction.
            self.hand_back(received, &format!("the commit failed: {error}"));
            Error::of_commit(error, "the session was rolled back, and your transaction must be")
        })
    }

    /// Sends come first, so that no failure leaves a message consumed without them.
    async fn write(
        &self,
        tx: &mut AnyConnection,
        sent: &[Uncommitted],
        received: &mut Vec<Delivery>,
    ) -> aq_core::Result<()> {
        for run in sent.chunk_by(|a, b| a.queue == b.queue) {
            let messages = run.iter().map(Uncommitted::aged);
            let enqueue = self.aq.queue(&run[0].queue).enqueue_all(messages);
            enqueue.allow_no_recipients().in_tx(&mut *tx).await?;
        }
        received.drain(..).collect::<Batch>().ack().in_tx(tx).await
    }

    fn end_transaction(&self) -> Result<(Vec<Uncommitted>, Vec<Delivery>)> {
        let mut open = self.open()?;
        if self.mode != SessionMode::Transacted {
            let text = format!("only a transacted session has a transaction, not {:?}", self.mode);
            return Err(Error::new(ErrorKind::IllegalState, text));
        }
        Ok((std::mem::take(&mut open.sent), std::mem::take(&mut open.received)))
    }

    fn hand_back(&self, received: Vec<Delivery>, reason: &str) {
        if received.is_empty() {
            return;
        }
        lock(&self.open).recoveries += 1;
        let returned = Batch::from_iter(received).nack(reason).retry_promptly().into_future();
        // A message that was reclaimed, or whose client has closed, is back already.
        let is_back = |error: &aq_core::Error| {
            matches!(error.kind(), aq_core::ErrorKind::LeaseLost | aq_core::ErrorKind::Closed)
        };
        let returned = returned
            .map(move |result| result.or_else(|e| if is_back(&e) { Ok(()) } else { Err(e) }));
        self.start(returned.boxed());
    }

    /// The part of closing that waits for nothing; [`settle`](Self::settle) is the rest.
    pub(crate) fn shut(&self) {
        self.enter(Phase::Closed);
        let received = std::mem::take(&mut *lock(&self.open)).received;
        self.hand_back(received, "the JMS session was closed");
        let supplies = std::mem::take(&mut *lock(&self.supplies));
        for supply in supplies.iter().filter_map(Weak::upgrade) {
            // A consumer that is receiving has just been woken, and lets go by itself.
            if let Ok(mut supply) = supply.try_lock() {
                supply.close();
            }
        }
    }
}
