//! All that a session sends, done in order: messages, and the steps of its transactions.

use std::sync::Arc;

use aq_jms::gateway::{InUse, Route};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::client::Client;
use super::storing::Batch;
use super::transaction::Transactions;
use super::wire::Token;
use crate::protocol::{Arrival, LinkId, Verdict};

const LONGEST_BATCH: usize = 500;

/// A permit is the room that a message takes while it waits.
pub(super) enum Work {
    /// With its link's route, if that has one.
    Send(Arrival, Option<Route>, OwnedSemaphorePermit),
    /// A message to the coordinator.
    Control(Arrival, OwnedSemaphorePermit),
    /// With the subscription that must last until the transaction ends.
    Enlist(Verdict<Token>, Option<Arc<InUse>>),
    Leave(LinkId, oneshot::Sender<()>),
}

pub(super) struct Intake {
    work: mpsc::UnboundedSender<Work>,
    task: JoinHandle<()>,
}

impl Intake {
    pub(super) fn start(client: Arc<Client>) -> Self {
        let (work, queue) = mpsc::unbounded_channel();
        Self { work, task: tokio::spawn(run(client, queue)) }
    }

    pub(super) fn push(&self, work: Work) {
        // The task ends only after `finish`.
        self.work.send(work).ok();
    }

    /// Waits for the work so far, and rolls back what was declared on this link.
    pub(super) async fn leave(&self, link: LinkId) {
        let (done, waiting) = oneshot::channel();
        self.push(Work::Leave(link, done));
        waiting.await.ok();
    }

    /// Waits for the work so far, and rolls back all that is open.
    pub(super) async fn finish(self) {
        drop(self.work);
        self.task.await.ok();
    }
}

async fn run(client: Arc<Client>, mut queue: mpsc::UnboundedReceiver<Work>) {
    let (mut batch, mut transactions) = (Batch::new(&client), Transactions::new(&client));
    let mut taken = Vec::new();
    while queue.recv_many(&mut taken, LONGEST_BATCH).await > 0 {
        for work in std::mem::take(&mut taken) {
            match work {
                Work::Send(arrival, route, room) if arrival.transaction.is_none() => {
                    batch.add(arrival, route, room).await;
                }
                Work::Send(arrival, route, _room) => transactions.send(arrival, route).await,
                Work::Enlist(verdict, in_use) => transactions.enlist(verdict, in_use).await,
                Work::Control(arrival, _room) => {
                    batch.store().await;
                    transactions.control(arrival).await;
                }
                Work::Leave(link, done) => {
                    batch.store().await;
                    transactions.roll_back(|declared_on| declared_on == link).await;
                    done.send(()).ok();
                }
            }
        }
        batch.store().await;
    }
    transactions.roll_back(|_| true).await;
}
