//! AQ's queues in a PostgreSQL database, version 13 or later. It needs no extension and no superuser.
//!
//! Everything lives in the schema `aq`. Its tables are private: clients call functions, which check
//! the caller's privileges. To use TLS, switch on one of sqlx's `tls-` features in your program.

mod calls;
mod checkpoints;
mod connections;
mod counts;
mod error;
mod floors;
mod functions;
mod health;
mod install;
mod monitoring;
mod procedures;
mod rows;
mod store;
mod transfer;
mod warm;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aq_core::{Error, ErrorKind, Result};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgPool};
use url::Url;

use connections::Connections;
pub use install::install_sql;
use watch::Wakeups;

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
    connections: Connections,
    counter: counts::Counter,
    floors: floors::Floors,
    functions: functions::Functions,
    procedures: procedures::Procedures,
    wakeups: Wakeups,
    owns_pool: bool,
}

impl std::fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The options hold a password.
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}

impl PostgresStore {
    /// A store on the application's own pool.
    ///
    /// AQ opens up to two more connections with the same options: one for heartbeats and timed
    /// work, which a busy pool must not hold up, and one to listen while a consumer waits.
    /// Transformations that call stored functions get up to four more, notifications up to 16, and
    /// the statistics of more than 64 queue tables one.
    pub fn new(pool: PgPool) -> Self {
        Self {
            functions: functions::Functions::default(),
            procedures: procedures::Procedures::default(),
            counter: counts::Counter::new(&pool),
            connections: Connections::new(pool),
            floors: floors::Floors::default(),
            wakeups: Wakeups::Listen(None),
            owns_pool: false,
        }
    }

    /// A store with a pool of its own, which connects when it is first used.
    ///
    /// Beside sqlx's parameters, the URL may have `aq_pool_size` (20 by default), `aq_pooler=true`
    /// for [`behind_pooler`](Self::behind_pooler), `aq_listen_url` for
    /// [`listen_on`](Self::listen_on) and `aq_poll_ms` for [`poll_every`](Self::poll_every).
    pub fn from_url(url: &str) -> Result<Self> {
        let mut url = parse_url(url)?;
        let (ours, theirs): (Vec<_>, Vec<_>) =
            url.query_pairs().into_owned().partition(|(name, _)| name.starts_with("aq_"));
        if !ours.is_empty() {
            url.query_pairs_mut().clear().extend_pairs(theirs);
        }
        let (mut size, mut has_pooler, mut wakeups) = (20, false, None);
        for (name, value) in ours {
            let bad_value = || bad_url(format!("the value of {name} is not valid"));
            let positive = || {
                value
                    .parse::<u32>()
                    .ok()
                    .filter(|n| (1..=1 << 20).contains(n))
                    .ok_or_else(bad_value)
            };
            match name.as_str() {
                "aq_pool_size" => size = positive()?,
                "aq_pooler" => has_pooler = value.parse().map_err(|_| bad_value())?,
                "aq_poll_ms" => {
                    wakeups = Some(Wakeups::Poll(Duration::from_millis(positive()?.into())))
                }
                "aq_listen_url" => {
                    wakeups = Some(Wakeups::Listen(Some(Box::new(options(&parse_url(&value)?)?))))
                }
                _ => return Err(bad_url(format!("it has the unknown parameter {name:?}"))),
            }
        }
        let pool = PgPoolOptions::new()
            .max_connections(size)
            .idle_timeout(Duration::from_secs(30))
            .test_before_acquire(false)
            // Only a connection that has been lying about is worth the round trip of a test.
            .before_acquire(|connection, age| {
                Box::pin(async move {
                    Ok(age.idle_for < Duration::from_secs(1) || connection.ping().await.is_ok())
                })
            })
            .connect_lazy_with(options(&url)?);
        let mut store = Self { owns_pool: true, ..Self::new(pool) };
        if has_pooler {
            store = store.behind_pooler();
        }
        store.wakeups = wakeups.unwrap_or(store.wakeups);
        Ok(store)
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
        self.wakeups = Wakeups::Listen(Some(Box::new(options)));
        self
    }

    /// Never listens: waiting consumers look at their queues this often. Producers send
    /// notifications only for those who listen.
    #[must_use]
    pub fn poll_every(mut self, interval: Duration) -> Self {
        self.wakeups = Wakeups::Poll(interval);
        self
    }

    /// The pool, for the application's own statements.
    pub fn pool(&self) -> &PgPool {
        &self.connections.pool
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn parse_url(url: &str) -> Result<Url> {
    url.parse().map_err(bad_url)
}

fn options(url: &Url) -> Result<PgConnectOptions> {
    // Poolers refuse this start-up parameter, and AQ reads no floats.
    Ok(PgConnectOptions::from_url(url).map_err(bad_url)?.extra_float_digits(None))
}

fn bad_url(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("bad PostgreSQL URL: {cause}"))
}
