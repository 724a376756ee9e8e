//! Tells the store that this client lives, and which consumers it has. It starts when first needed.

use std::sync::{Arc, Once};
use std::time::Duration;

use aq_model::Result;
use aq_store::{ClientId, Outage, Store, closed, random_id};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::base::{Base, storable};
use super::roster::{Listing, Register};

const LONGEST_LABEL: usize = 200;

pub(crate) struct Heartbeat {
    base: Arc<Base>,
    pulse: Arc<Pulse>,
    started: Once,
    /// Consumers that start together need only one heartbeat.
    resuming: tokio::sync::Mutex<()>,
}

/// What the background task holds.
struct Pulse {
    store: Arc<dyn Store>,
    client: ClientId,
    ttl: Duration,
    last_sent: Mutex<Option<Instant>>,
    register: Arc<Register>,
    outage: Arc<Outage>,
}

impl Pulse {
    async fn send(&self) -> Result<()> {
        let sent = Instant::now();
        let roster = self.register.roster(self.ttl);
        let beat = self.store.clients().heartbeat(self.client, self.ttl, Some(&roster));
        self.outage.watch(&*self.store, beat).await?;
        *self.last_sent.lock() = Some(sent);
        Ok(())
    }

    fn is_overdue(&self) -> bool {
        self.last_sent.lock().is_none_or(|sent| sent.elapsed() > self.ttl / 2)
    }
}

impl Heartbeat {
    pub(super) fn new(base: &Arc<Base>, outage: &Arc<Outage>) -> Arc<Self> {
        let pulse = Arc::new(Pulse {
            store: base.store.clone(),
            client: ClientId(random_id()),
            ttl: base.config.ttl(),
            last_sent: Mutex::default(),
            register: Arc::default(),
            outage: outage.clone(),
        });
        Arc::new(Self {
            base: base.clone(),
            pulse,
            started: Once::new(),
            resuming: Default::default(),
        })
    }

    pub(crate) fn client(&self) -> ClientId {
        self.pulse.client
    }

    /// Returns once the store counts this client as alive, which it must before a lease is taken:
    /// at first, and again after a gap in the heartbeats.
    pub(crate) async fn ensure(self: &Arc<Self>) -> Result<()> {
        if !self.pulse.is_overdue() {
            return Ok(());
        }
        // In a task, or a fetch that nobody polls could keep the lock from all the others.
        let heartbeat = self.clone();
        let resuming = async move {
            let _lock = heartbeat.resuming.lock().await;
            if heartbeat.pulse.is_overdue() {
                heartbeat.pulse.send().await?;
            }
            heartbeat.start();
            Ok(())
        };
        self.base.spawn_write(resuming).await.map_err(|_| closed())?
    }

    /// Lists a long-lived consumer in the roster.
    pub(crate) fn list_consumer(
        &self,
        queue: &str,
        consumer: Option<&str>,
        label: Option<&str>,
    ) -> Listing {
        let label = label.map(|label| storable(label).chars().take(LONGEST_LABEL).collect());
        self.pulse.register.list(queue, consumer, label, false, || self.start())
    }

    /// Lists one dequeue. Only the first in a while brings a heartbeat forward.
    pub(super) fn list_call(&self, queue: &str, consumer: Option<&str>) -> Listing {
        self.pulse.register.list(queue, consumer, None, true, || self.start())
    }

    fn start(&self) {
        self.started.call_once(|| {
            let (pulse, gathering) = (self.pulse.clone(), self.base.config.tick() / 2);
            self.base.spawn_background(async move {
                loop {
                    // Consumers that come and go together cost one early heartbeat.
                    let changed = async {
                        pulse.register.changed.notified().await;
                        sleep(gathering).await;
                    };
                    tokio::time::timeout(pulse.ttl / 5, changed).await.ok();
                    if let Err(error) = pulse.send().await {
                        tracing::warn!(%error, "could not renew this client's leases");
                        // Soon, so that the end of an outage is reported before anyone else acts.
                        while pulse.send().await.is_err() {
                            sleep(gathering / 2).await;
                        }
                    }
                }
            });
        });
    }

    pub(super) async fn sign_off(&self) {
        if self.started.is_completed()
            && let Err(error) = self.base.store.clients().leave(self.client()).await
        {
            tracing::warn!(%error, "could not sign off");
        }
    }
}
