//! The timed work that every client shares in: delays, expiry, the leases of dead clients, retention.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aq_model::Result;
use aq_store::{ClientId, Maintain, Outage, Store};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::base::Base;
use super::lease::Leases;
use super::presence::Presence;
use super::queues::QueueState;

/// On SQLite a tick may be waiting for a transaction of the very caller that waits for it.
const LONGEST_WAIT_FOR_TICKS: Duration = Duration::from_millis(500);

/// Asks for the recurring messages that are due. It is dropped once they are sent.
type TickRequest = oneshot::Sender<()>;

#[derive(Clone)]
pub(crate) struct TimeManager {
    store: Arc<dyn Store>,
    outage: Arc<Outage>,
    ticker: Arc<OnceLock<mpsc::UnboundedSender<TickRequest>>>,
    rounds: Arc<Notify>,
}

impl TimeManager {
    pub(super) fn new(base: &Base, outage: &Arc<Outage>) -> Self {
        let (ticker, rounds) = Default::default();
        Self { store: base.store.clone(), outage: outage.clone(), ticker, rounds }
    }

    /// Each round also audits this client's own leases.
    pub(crate) fn start(&self, leases: &Arc<Leases>, presence: Arc<Presence>) {
        let (manager, weak, tick) =
            (self.clone(), Arc::downgrade(leases), leases.base.config.tick());
        leases.base.spawn_background(async move {
            let mut share = Maintain::From(0);
            while let Some(leases) = weak.upgrade() {
                let started = Instant::now();
                let maintained = manager.maintain(share).await;
                presence.note_contact(maintained.as_ref().err());
                if maintained.is_ok() {
                    manager.rounds.notify_one();
                }
                let next = maintained.unwrap_or_else(|error| {
                    tracing::warn!(%error, "the time manager failed, and will try again");
                    None
                });
                if next.is_none()
                    && let Err(error) = leases.return_abandoned().await
                {
                    tracing::warn!(%error, "could not return abandoned messages yet");
                }
                drop(leases);
                // An old snapshot makes even a pass with nothing to do slow.
                let rest = (started.elapsed() * 10).clamp(tick, tick * 2);
                sleep(if next.is_some() { tick / 100 } else { rest }).await;
                share = next.unwrap_or(Maintain::From(0));
            }
        });
    }

    /// Tells one task of the end of each round.
    pub(super) fn rounds(&self) -> Arc<Notify> {
        self.rounds.clone()
    }

    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>> {
        self.outage.watch(&*self.store, self.store.messages().maintain(share)).await
    }

    /// Those of the clients whose heartbeat has lapsed, other than by an outage.
    pub(crate) async fn dead_clients(&self, clients: &[ClientId]) -> Result<Vec<ClientId>> {
        self.outage.watch(&*self.store, self.store.clients().dead_clients(clients)).await
    }

    /// For the one task that sends this client's recurring messages.
    pub(crate) fn requests_for_ticks(&self) -> mpsc::UnboundedReceiver<TickRequest> {
        let (sender, requests) = mpsc::unbounded_channel();
        self.ticker.get_or_init(|| sender);
        requests
    }

    /// Has the recurring messages sent that are due, for a consumer that is about to find nothing.
    pub(super) async fn send_ticks(&self) {
        let (request, sent) = oneshot::channel();
        if self.ticker.get().is_some_and(|ticker| ticker.send(request).is_ok()) {
            timeout(LONGEST_WAIT_FOR_TICKS, sent).await.ok();
        }
    }

    /// Does the timed work of one queue now, for a process that may not live to the next tick.
    pub(crate) async fn tidy(&self, queue: &QueueState) -> Result<()> {
        self.tidy_table(queue.record.table.id).await
    }

    /// As [`tidy`](Self::tidy), by the id of the queue's table.
    pub(crate) async fn tidy_table(&self, table: i64) -> Result<()> {
        let mut share = Some(Maintain::Table(table));
        while let Some(now) = share {
            share = self.maintain(now).await?;
        }
        Ok(())
    }
}
