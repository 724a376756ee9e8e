//! The time manager, which every client runs, and the heartbeat and the change watcher, which start
//! when they are first needed.
//!
//! They hold the engine weakly or not at all, so that they end with its last handle.

use std::sync::{Arc, Once};
use std::time::Duration;

use aq_model::Result;
use aq_store::{Maintain, Store, closed};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Engine;
use super::outage::Outage;
use super::queues::QueueState;
use super::roster::Register;
use super::wait::Backoff;

pub(super) struct Background {
    stop: CancellationToken,
    tasks: TaskTracker,
    heartbeat: Once,
    /// Consumers that start together need only one heartbeat.
    heartbeat_turn: tokio::sync::Mutex<()>,
    last_heartbeat: Arc<Mutex<Option<Instant>>>,
    watcher: Once,
}

impl Default for Background {
    fn default() -> Self {
        Self {
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            heartbeat: Once::new(),
            heartbeat_turn: tokio::sync::Mutex::default(),
            last_heartbeat: Arc::default(),
            watcher: Once::new(),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

struct Heartbeat {
    store: Arc<dyn Store>,
    client: i64,
    ttl: Duration,
    last_sent: Arc<Mutex<Option<Instant>>>,
    register: Arc<Register>,
    outage: Arc<Outage>,
}

impl Heartbeat {
    async fn send(&self) -> Result<()> {
        let sent = Instant::now();
        let roster = self.register.roster(self.ttl);
        let beat = self.store.clients().heartbeat(self.client, self.ttl, Some(&roster));
        self.outage.watch(&*self.store, beat).await?;
        *self.last_sent.lock() = Some(sent);
        Ok(())
    }
}

impl Engine {
    pub(crate) fn spawn_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.background.stop.clone().run_until_cancelled_owned(task);
        self.background.tasks.spawn_on(task, &self.runtime);
    }

    pub(crate) fn start_time_manager(self: &Arc<Self>) {
        let (weak, tick) = (Arc::downgrade(self), self.config.tick());
        self.spawn_background(async move {
            let mut share = Maintain::From(0);
            while let Some(engine) = weak.upgrade() {
                let started = Instant::now();
                let maintained = engine.maintain(share).await;
                engine.presence.note_contact(maintained.as_ref().err());
                let next = maintained.unwrap_or_else(|error| {
                    tracing::warn!(%error, "the time manager failed, and will try again");
                    None
                });
                if next.is_none()
                    && let Err(error) = engine.return_abandoned_leases().await
                {
                    tracing::warn!(%error, "could not return abandoned messages yet");
                }
                drop(engine);
                // An old snapshot makes even a pass with nothing to do slow.
                let rest = (started.elapsed() * 10).clamp(tick, tick * 2);
                sleep(if next.is_some() { tick / 100 } else { rest }).await;
                share = next.unwrap_or(Maintain::From(0));
            }
        });
    }

    async fn maintain(&self, share: Maintain) -> Result<Option<Maintain>> {
        self.outage.watch(&*self.store, self.store.messages().maintain(share)).await
    }

    /// Those of the clients whose heartbeat has lapsed, other than by an outage.
    pub(crate) async fn dead_clients(&self, clients: &[i64]) -> Result<Vec<i64>> {
        self.outage.watch(&*self.store, self.store.clients().dead_clients(clients)).await
    }

    /// Does the timed work of one queue now, for a process that may not live to the next tick.
    pub(crate) async fn tidy(&self, queue: &QueueState) -> Result<()> {
        let mut share = Some(Maintain::Table(queue.record.table.id));
        while let Some(now) = share {
            share = self.maintain(now).await?;
        }
        Ok(())
    }

    /// Returns once the store counts this client as alive, which it must before a lease is taken:
    /// at first, and again after a gap in the heartbeats.
    pub(crate) async fn ensure_heartbeat(self: &Arc<Self>) -> Result<()> {
        if !self.is_heartbeat_overdue() {
            return Ok(());
        }
        // In a task, or a fetch that nobody polls could keep the turn from all the others.
        let engine = self.clone();
        self.spawn_write(async move { engine.resume_heartbeat().await })
            .await
            .map_err(|_| closed())?
    }

    /// The rest of the lease time is for some time manager to notice.
    fn heartbeat_ttl(&self) -> Duration {
        self.config.lease_time * 4 / 5
    }

    fn is_heartbeat_overdue(&self) -> bool {
        let last_sent = *self.background.last_heartbeat.lock();
        last_sent.is_none_or(|sent| sent.elapsed() > self.heartbeat_ttl() / 2)
    }

    fn heartbeat(&self) -> Heartbeat {
        Heartbeat {
            store: self.store.clone(),
            client: self.leases.client,
            ttl: self.heartbeat_ttl(),
            last_sent: self.background.last_heartbeat.clone(),
            register: self.register.clone(),
            outage: self.outage.clone(),
        }
    }

    async fn resume_heartbeat(&self) -> Result<()> {
        let _turn = self.background.heartbeat_turn.lock().await;
        if self.is_heartbeat_overdue() {
            self.heartbeat().send().await?;
        }
        self.start_heartbeat();
        Ok(())
    }

    pub(super) fn start_heartbeat(&self) {
        self.background.heartbeat.call_once(|| {
            let (heartbeat, gathering) = (self.heartbeat(), self.config.tick() / 2);
            self.spawn_background(async move {
                loop {
                    // Consumers that come and go together cost one early heartbeat.
                    let changed = async {
                        heartbeat.register.changed.notified().await;
                        sleep(gathering).await;
                    };
                    tokio::time::timeout(heartbeat.ttl / 5, changed).await.ok();
                    if let Err(error) = heartbeat.send().await {
                        tracing::warn!(%error, "could not renew this client's leases");
                        // Soon, so that the end of an outage is reported before anyone else acts.
                        while heartbeat.send().await.is_err() {
                            sleep(gathering / 2).await;
                        }
                    }
                }
            });
        });
    }

    pub(super) fn start_watcher(&self) {
        self.background.watcher.call_once(|| {
            let (store, signals) = (self.store.clone(), self.signals.clone());
            self.spawn_background(async move {
                let mut backoff = Backoff::default();
                loop {
                    let started = Instant::now();
                    if let Err(error) = store.messages().watch(&signals).await {
                        tracing::warn!(%error, "lost the watch on the queues, and will renew it");
                    }
                    if started.elapsed() > Duration::from_secs(5) {
                        backoff = Backoff::default();
                    }
                    sleep(backoff.next_pause()).await;
                }
            });
        });
    }

    pub(super) async fn stop_background(&self) {
        self.background.stop.cancel();
        self.background.tasks.close();
        self.background.tasks.wait().await;
        if self.background.heartbeat.is_completed()
            && let Err(error) = self.store.clients().leave(self.leases.client).await
        {
            tracing::warn!(%error, "could not sign off");
        }
    }
}
