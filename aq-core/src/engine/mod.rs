//! The policy that every store shares, behind the public handles of `api` and `admin`.
//!
//! Each part owns its state and its methods, and holds only parts that [`Engine::open`] has made
//! before it. Only a dequeue (`take/`), a scan and the judge get the whole engine.

pub(crate) mod base;
pub(crate) mod filter;
pub(crate) mod heartbeat;
pub(crate) mod holder;
pub(crate) mod judge;
pub(crate) mod lease;
pub(crate) mod members;
pub(crate) mod merger;
pub(crate) mod presence;
pub(crate) mod queues;
pub(crate) mod roster;
pub(crate) mod routing;
pub(crate) mod scan;
pub(crate) mod send;
pub(crate) mod sieve;
pub(crate) mod spans;
pub(crate) mod take;
pub(crate) mod time_manager;
pub(crate) mod transactions;
pub(crate) mod transforms;
pub(crate) mod wait;

use std::ops::Deref;
use std::sync::Arc;

use aq_model::Result;
use aq_store::Store;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use base::Base;
pub(crate) use base::{is_transient, is_worth_retrying};
use heartbeat::Heartbeat;
use holder::Holder;
use lease::Leases;
use presence::Presence;
use queues::Queues;
use send::Sender;
use time_manager::TimeManager;
use transforms::Transforms;
use wait::Waiters;

/// One client of a store. It dereferences to the [`Base`] that its parts share.
pub(crate) struct Engine {
    base: Arc<Base>,
    pub(crate) transforms: Arc<Transforms>,
    pub(crate) queues: Arc<Queues>,
    pub(crate) heartbeat: Arc<Heartbeat>,
    pub(crate) leases: Arc<Leases>,
    pub(crate) sender: Arc<Sender>,
    pub(crate) waiters: Waiters,
    pub(crate) time_manager: TimeManager,
    pub(crate) presence: Arc<Presence>,
    /// This process, as the holder of its consumers' leases.
    pub(crate) holder: Holder,
    /// Worker loops, which may finish their handlers after `closing`.
    pub(crate) workers: TaskTracker,
    /// Serialises this process's changes to the catalog, which would otherwise undo each other's reads.
    pub(crate) admin_lock: tokio::sync::Mutex<()>,
    closed: tokio::sync::OnceCell<()>,
}

impl Engine {
    /// Starts no background work, so it expires no message and ends no lease of others.
    pub(crate) async fn open(store: Arc<dyn Store>, config: Config) -> Result<Arc<Self>> {
        config.check()?;
        let base = Arc::new(Base::new(store, config)?);
        base.store.install().await?;
        let outage = Arc::default();
        let transforms = Transforms::new(&base);
        let queues = Queues::new(&base, &transforms);
        let heartbeat = Heartbeat::new(&base, &outage);
        let leases = Leases::new(&base, &queues, &heartbeat);
        Ok(Arc::new(Self {
            sender: Sender::new(&base, &queues, &leases),
            waiters: Waiters::new(&base),
            time_manager: TimeManager::new(&base, &outage),
            presence: Arc::default(),
            holder: Holder::default(),
            workers: TaskTracker::new(),
            admin_lock: tokio::sync::Mutex::default(),
            closed: tokio::sync::OnceCell::new(),
            base,
            transforms,
            queues,
            heartbeat,
            leases,
        }))
    }

    /// Stops fetching, lets the workers finish, hands back what is still held, and closes the store.
    /// `last_write` runs once the workers have finished.
    pub(crate) async fn close(self: &Arc<Self>, last_write: impl Future<Output = ()>) {
        let close = async || {
            self.closing.cancel();
            self.workers.close();
            self.workers.wait().await;
            last_write.await;
            self.writes.close();
            self.writes.wait().await;
            self.leases.return_all().await;
            self.stop_background().await;
            self.heartbeat.sign_off().await;
            self.store.close().await;
        };
        self.closed.get_or_init(close).await;
    }
}

impl Deref for Engine {
    type Target = Base;

    fn deref(&self) -> &Base {
        &self.base
    }
}
