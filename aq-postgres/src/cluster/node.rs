//! One server of the cluster, with the store that speaks to it.

use std::sync::Arc;
use std::time::Duration;

use aq_model::{Error, ErrorKind, Result};
use aq_store::{Outage, Store, random_id};
use parking_lot::Mutex;
use sqlx::{Connection, Executor, Row};
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::gate::Gate;
use crate::addresses::label;
use crate::connections::{Call, Connections};
use crate::error::{failed, has_too_many_connections, silent};
use crate::pools::connect_directly;
use crate::watch::Wakeups;
use crate::{PostgresStore, install};

pub(super) const COORDINATOR: i32 = 0;
const PROBE_TIME_LIMIT: Duration = Duration::from_secs(3);

pub(super) struct Node {
    /// Its number in Citus.
    pub(super) group: i32,
    pub(super) address: String,
    pub(super) store: Arc<PostgresStore>,
    /// The role that owns the queues, if this client may install AQ in its name.
    installer: Option<String>,
    opened: OnceCell<()>,
    standing: Mutex<Standing>,
    pub(super) outage: Outage,
    pub(super) last_heartbeat: Mutex<Option<Instant>>,
    pub(super) timed_work: tokio::sync::Mutex<()>,
    pub(super) awaited_grew: Notify,
    pub(super) closed: CancellationToken,
}

#[derive(Default)]
struct Standing {
    is_enlisted: bool,
    tables: i64,
    enlisting_failure: Option<String>,
    is_failing: bool,
}

impl Node {
    /// It shares the connections of the store that found the cluster, which has made the start-up checks.
    pub(super) async fn coordinator(first: &PostgresStore) -> Result<Arc<Self>> {
        let pool = first.connections.pools().main.clone();
        let found = pool.fetch_one(include_str!("../../sql/cluster/find_coordinator.sql")).await;
        let found = found.map_err(failed)?;
        let address = found.try_get::<Option<String>, _>("address").map_err(failed)?;
        if !found.try_get("is_coordinator").map_err(failed)? {
            let coordinator = address.map(|address| format!(", {address}")).unwrap_or_default();
            return Err(Error::invalid(format!(
                "this is a worker of a Citus cluster; give AQ the URL of its coordinator{coordinator}"
            )));
        }
        let gate = Gate { node: COORDINATOR, sender: random_id() };
        let mut store = first.like(first.connections.through(gate, &first.connections));
        store.url.clone_from(&first.url);
        store.time_manager.await_reports_with(&first.time_manager);
        let address = address.unwrap_or_else(|| label(&pool.connect_options()));
        let node =
            Self::new(COORDINATOR, address, store, found.try_get("installer").map_err(failed)?);
        node.opened.set(()).ok();
        node.note_listing(true, 0);
        Ok(node)
    }

    /// A worker that is reached as this coordinator is, but never through a pooler.
    pub(super) fn worker(&self, group: i32, host: &str, port: u16) -> Result<Arc<Self>> {
        let first = &self.store;
        let own = match &first.url {
            Some(url) => {
                PostgresStore::from_url(&crate::addresses::with_server(url, host, port)?)?
                    .connections
            }
            None => {
                let options = first.pool().connect_options().as_ref().clone().host(host).port(port);
                let pool = first.pool().options().clone().min_connections(0);
                Connections::of_own_pool(pool.connect_lazy_with(options))
            }
        };
        let gate = Gate { node: group, sender: first.connections.sender().unwrap_or_default() };
        let mut store = first.like(own.through(gate, &first.connections));
        // A transaction that is passed for its queues may come through the coordinator's pooler.
        store.connections.has_pooler = first.connections.has_pooler;
        if first.connections.has_pooler || matches!(store.wakeups, Wakeups::Listen(_)) {
            store.wakeups = Wakeups::Listen(None);
        }
        Ok(Self::new(group, format!("{host}:{port}"), store, self.installer.clone()))
    }

    fn new(
        group: i32,
        address: String,
        store: PostgresStore,
        installer: Option<String>,
    ) -> Arc<Self> {
        Arc::new(Self {
            group,
            address,
            store: store.into(),
            installer,
            opened: OnceCell::new(),
            standing: Mutex::default(),
            outage: Outage::default(),
            last_heartbeat: Mutex::default(),
            timed_work: Default::default(),
            awaited_grew: Notify::new(),
            closed: CancellationToken::new(),
        })
    }

    /// Its store. A node that has been failing is first asked whether it is up.
    pub(super) async fn open(&self) -> Result<&Arc<PostgresStore>> {
        if self.is_failing() {
            self.try_to_connect().await.map_err(|error| self.blame(error))?;
        }
        self.open_for_routine().await
    }

    /// Its store, for heartbeats and timed work, which must see each outage themselves and need no new connection.
    pub(super) async fn open_for_routine(&self) -> Result<&Arc<PostgresStore>> {
        self.start().await.map(|()| &self.store).map_err(|error| self.blame(error))
    }

    async fn try_to_connect(&self) -> Result<()> {
        let pools = self.store.connections.pools();
        match connect_directly(&pools.main, PROBE_TIME_LIMIT).await {
            Ok(connection) => connection.close().await.map_err(failed),
            // The server is up, and the connections that this client has may well work.
            Err(error) if has_too_many_connections(&error) => Ok(()),
            Err(error) => Err(failed(error)),
        }
    }

    /// Gives the node AQ's current schema, once.
    async fn start(&self) -> Result<()> {
        let opening = async || {
            let (pool, time_limit) = (self.store.pool(), self.store.connect_timeout);
            install::install_on_worker(pool, time_limit, self.installer.as_deref()).await?;
            self.store.install_alone().await.map(drop)
        };
        self.opened.get_or_try_init(opening).await.copied()
    }

    pub(super) async fn close(&self) {
        self.closed.cancel();
        self.store.close().await;
    }

    /// Names this node in an error that says that a server is out of reach.
    pub(super) fn blame(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Unavailable | ErrorKind::Busy => {
                error.context(format!("node {}", self.address))
            }
            _ => error,
        }
    }

    pub(super) fn note_listing(&self, is_enlisted: bool, tables: i64) {
        let mut standing = self.standing.lock();
        (standing.is_enlisted, standing.tables) = (is_enlisted, tables);
    }

    pub(super) fn note_enlisting(&self, failure: Option<&Error>) {
        self.standing.lock().enlisting_failure = failure.map(Error::to_string);
    }

    /// Takes note of how routine work went. Only the first of a run of failures is logged.
    pub(super) fn note_contact(&self, failure: Option<&Error>) {
        let was_failing =
            std::mem::replace(&mut self.standing.lock().is_failing, failure.is_some());
        if let Some(error) = failure.filter(|_| !was_failing) {
            tracing::warn!(%error, node = self.address, "a node has failed, and will be tried again");
        }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.standing.lock().is_failing
    }

    pub(super) fn tables(&self) -> i64 {
        self.standing.lock().tables
    }

    /// Why it cannot be used now, if it cannot.
    pub(super) async fn trouble(&self) -> Option<String> {
        let pinging = async {
            self.start().await?;
            self.store
                .connections
                .run_as_service(Call::reading("SELECT".to_owned()))
                .await
                .map(drop)
        };
        // The usual connection may only be busy.
        let connecting = async {
            tokio::time::sleep(Duration::from_millis(if self.is_failing() { 0 } else { 200 }))
                .await;
            self.try_to_connect().await?;
            self.start().await
        };
        let asking = async {
            tokio::select! {
                Ok(()) = pinging => Ok(()),
                connected = connecting => connected,
            }
        };
        if let Err(error) =
            timeout(PROBE_TIME_LIMIT, asking).await.unwrap_or_else(|_| Err(silent()))
        {
            return Some(error.to_string());
        }
        let standing = self.standing.lock();
        let cause = standing.enlisting_failure.as_deref().unwrap_or(
            "it needs a start of AQ by the owner of the queues, and the node property shouldhaveshards",
        );
        (!standing.is_enlisted).then(|| format!("it is not ready for queues: {cause}"))
    }
}
