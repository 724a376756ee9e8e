//! AQ's queues in a PostgreSQL database, version 13 or later. It needs no extension and no superuser.
//!
//! Everything lives in the schema `aq`. Its tables are private: clients call functions, which check
//! the caller's privileges. On a Citus cluster, each queue table can have a node of its own. TLS needs the feature `tls`, which `aq-sdk` has by default.

mod abandoned;
mod addresses;
mod calls;
mod checkpoints;
mod clock;
mod cluster;
mod connections;
mod counts;
mod drivers;
mod error;
mod failover;
mod floors;
mod functions;
mod health;
mod home;
mod install;
mod misses;
mod monitoring;
mod parameters;
mod pools;
mod procedures;
mod recurring;
mod removal;
mod rows;
mod searches;
mod store;
mod time_manager;
mod tls;
mod transactions;
mod transfer;
mod unchecked;
mod warm;
mod watch;

use std::time::Duration;

use aq_model::{Result, opaque_debug};
use aq_store::AnyConnection;
use sqlx::PgPool;
use sqlx::postgres::PgConnectOptions;

use addresses::{Addresses, bad_url, bad_value, positive};
use connections::{ANSWER_TIMEOUT, Connections, TIME_LIMIT};
use drivers::Joined;
use failover::Failover;
use watch::Wakeups;

pub use install::install_sql;

/// The store for `postgres://` URLs.
///
/// ```no_run
/// # use aq_core::Aq;
/// # use aq_postgres::PostgresStore;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = sqlx::PgPool::connect("postgres://localhost/shop").await?;
/// let aq = Aq::new(PostgresStore::new(pool.clone())).await?;
/// aq.admin().ensure_queue("orders").await?;
///
/// let mut tx = pool.begin().await?;
/// aq.queue("orders").enqueue("one teapot").in_tx(&mut tx).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
pub struct PostgresStore {
    /// Set by the start of a client, if the database is a Citus cluster.
    cluster: tokio::sync::OnceCell<cluster::Cluster>,
    connections: Connections,
    connect_timeout: Duration,
    failover: Option<Failover>,
    floors: floors::Floors,
    own_place: drivers::OwnPlace,
    time_manager: time_manager::TimeManager,
    /// The one that it was made from, if any.
    url: Option<String>,
    wakeups: Wakeups,
}

// The options hold a password.
opaque_debug!(PostgresStore);

impl PostgresStore {
    /// A store on the application's own pool.
    ///
    /// AQ opens up to two more connections with the same options: one for heartbeats and timed
    /// work, which a busy pool must not hold up, and one to listen while a consumer waits.
    /// Transformations that call stored functions get up to four more, notifications up to 16, and
    /// the statistics of more than 64 queue tables one.
    pub fn new(pool: PgPool) -> Self {
        Self::on(Connections::new(pool))
    }

    fn on(connections: Connections) -> Self {
        Self {
            cluster: Default::default(),
            connections,
            connect_timeout: TIME_LIMIT,
            failover: None,
            floors: floors::Floors::default(),
            own_place: drivers::OwnPlace::default(),
            time_manager: time_manager::TimeManager::default(),
            url: None,
            wakeups: Wakeups::Listen(None),
        }
    }

    /// A store with a pool of its own, which connects when it is first used.
    ///
    /// With several hosts, as in `postgres://shop@first:5432,second:5432/shop`, it finds the one
    /// that takes writes, and follows a failover.
    ///
    /// libpq's parameters and variables are honoured or refused, and an unknown parameter is refused.
    ///
    /// The URL may also have `aq_pool_size` (20 by default), `aq_pooler=true` for
    /// [`behind_pooler`](Self::behind_pooler), `aq_listen_url` for
    /// [`listen_on`](Self::listen_on), `aq_poll_ms` for [`poll_every`](Self::poll_every) and
    /// `aq_answer_timeout_ms` for [`answer_timeout`](Self::answer_timeout).
    pub fn from_url(url: &str) -> Result<Self> {
        let (addresses, ours) = Addresses::parse(url)?;
        let (mut size, mut has_pooler, mut wakeups) = (20, false, None);
        let mut answer_timeout = ANSWER_TIMEOUT;
        for (name, value) in ours {
            match name.as_str() {
                "aq_pool_size" => size = positive(&name, &value)?,
                "aq_pooler" => has_pooler = value.parse().map_err(|_| bad_value(&name))?,
                "aq_poll_ms" => {
                    let interval = Duration::from_millis(positive(&name, &value)?.into());
                    wakeups = Some(Wakeups::Poll(interval));
                }
                "aq_answer_timeout_ms" => {
                    answer_timeout = Duration::from_millis(positive(&name, &value)?.into());
                }
                "aq_listen_url" => {
                    wakeups = Some(Wakeups::Listen(Some(Addresses::parse(&value)?.0)))
                }
                _ => return Err(bad_url(format!("it has the unknown parameter {name:?}"))),
            }
        }
        let mut store = Self::on(Connections::with_own_pool(size, &addresses));
        store.connections.addresses =
            Some(addresses.all.iter().flat_map(home::addresses_of).collect());
        store.url = Some(url.to_owned());
        store.connect_timeout = addresses.connect_timeout.unwrap_or(TIME_LIMIT);
        store.failover = addresses.wants_primary.then(|| Failover::new(addresses));
        if has_pooler {
            store = store.behind_pooler();
        }
        store.wakeups = wakeups.unwrap_or(store.wakeups);
        Ok(store.answer_timeout(answer_timeout))
    }

    /// Works through a pooler in transaction mode, such as PgBouncer, by keeping no state in any
    /// session. Consumers then poll every 200 ms, unless [`listen_on`](Self::listen_on) or
    /// [`poll_every`](Self::poll_every) says otherwise.
    #[must_use]
    pub fn behind_pooler(mut self) -> Self {
        self.connections.has_pooler = true;
        if matches!(self.wakeups, Wakeups::Listen(None)) {
            self.wakeups = Wakeups::Poll(Duration::from_millis(200));
        }
        self
    }

    /// Listens for notifications on a connection with these options, which bypasses any pooler.
    #[must_use]
    pub fn listen_on(mut self, options: PgConnectOptions) -> Self {
        self.wakeups = Wakeups::Listen(Some(Addresses::one(options)));
        self
    }

    /// Never listens: waiting consumers look at their queues this often. Producers send
    /// notifications only for those who listen.
    #[must_use]
    pub fn poll_every(mut self, interval: Duration) -> Self {
        self.wakeups = Wakeups::Poll(interval);
        self
    }

    /// How long a send, a take, an acknowledgement or a commit may go unanswered before AQ gives
    /// up on its connection: 60 s by default, and for a send a second more for each 100 kB.
    ///
    /// The error is `OutcomeUnknown` if the call may have committed, and otherwise `Unavailable`.
    /// There is no limit in a transaction that the application opened itself.
    #[must_use]
    pub fn answer_timeout(mut self, timeout: Duration) -> Self {
        self.connections.answer_timeout = timeout;
        self
    }

    /// The pool, for the application's own statements. If the URL has several hosts, it leads to
    /// the primary from the time that a client is started on this store.
    pub fn pool(&self) -> &PgPool {
        &self.connections.pool
    }

    /// The transaction, if it is another driver's.
    fn joined<'a>(&'a self, tx: Option<&'a AnyConnection>) -> Option<Joined<'a>> {
        let proxy = tx?.downcast_ref()?;
        Some(Joined { proxy, connections: &self.connections, own_place: &self.own_place })
    }

    /// Starts a client on this one server, and gives whether that is a node of a cluster.
    async fn install_alone(&self) -> Result<bool> {
        let pool = self.first_contact().await?;
        let start = install::install(&pool, self.connect_timeout, &self.connections).await?;
        if start.has_overdue_clients {
            self.time_manager.await_reports();
        }
        Ok(start.is_cluster)
    }

    /// The pool for a client's first call, which has to find the primary.
    async fn first_contact(&self) -> Result<PgPool> {
        if let Some(failover) = &self.failover {
            failover.start(&self.connections).await?;
        }
        Ok(self.connections.pools().main.clone())
    }
}
