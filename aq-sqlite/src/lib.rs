//! AQ's queues in a SQLite file, which any number of processes on one machine may share.
//!
//! The file is put in WAL mode, and AQ's own commits are fully synced. Its tables and views start
//! with `aq_`. Beside it, `<file>-aq-clients` holds the heartbeats of running consumers, so that a
//! long transaction cannot keep them out; that file needs no backup.

/// The text of one or more files under `sql/`, end to end.
macro_rules! sql {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("../sql/", $file, ".sql"))),+)
    };
}

mod amend;
mod catalog;
mod checkpoints;
mod clients;
mod clock;
mod connections;
mod counts;
mod delivery_limits;
mod enqueue;
mod error;
mod failed;
mod home;
mod install;
mod maintain;
mod misses;
mod monitoring;
mod new_file;
mod read;
mod recurring;
mod settle;
mod store;
mod transaction;
mod transfer;
mod unchecked;
mod watch;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Once;
use std::time::Duration;

use aq_model::{Error, ErrorKind, Result};
use aq_store::to_json;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};

use connections::Connections;

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// The store for `sqlite:` URLs.
///
/// ```
/// # use aq_core::Aq;
/// # use aq_sqlite::SqliteStore;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite:{}/shop.db?mode=rwc", folder.path().display());
/// let pool = sqlx::SqlitePool::connect(&url).await?;
/// let aq = Aq::new(SqliteStore::new(pool.clone())).await?;
/// aq.admin().ensure_queue("orders").await?;
///
/// let mut tx = pool.begin().await?;
/// aq.queue("orders").enqueue("one teapot").in_tx(&mut tx).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct SqliteStore {
    connections: Connections,
    clients: clients::Clients,
    owns_pool: bool,
    /// The file that this store creates if it is missing.
    new_file: Option<PathBuf>,
    creation: Once,
}

impl SqliteStore {
    /// A store on the application's own pool, from which handlers get their transactions.
    ///
    /// AQ opens a few more connections with the same options, so that it never waits for that pool.
    pub fn new(pool: SqlitePool) -> Self {
        Self {
            connections: Connections::new(pool),
            clients: clients::Clients::default(),
            owns_pool: false,
            new_file: None,
            creation: Once::new(),
        }
    }

    /// A store with a pool of its own, on the file that a URL such as `sqlite:shop.db` names. The
    /// file is created if need be, and then only its owner can read it.
    pub async fn connect(url: &str) -> Result<Self> {
        let store = Self::from_url(url)?;
        store.create_file();
        store.connections.reader().await?;
        Ok(store)
    }

    /// As [`connect`](Self::connect), but the file is not opened until it is first used.
    pub fn from_url(url: &str) -> Result<Self> {
        let options = SqliteConnectOptions::from_str(url)
            .map_err(|error| {
                Error::new(ErrorKind::InvalidInput, format!("bad SQLite URL: {error}"))
            })?
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(BUSY_TIMEOUT);
        let options = connections::with_true_syncs(options);
        let new_file = new_file::path(url, options.get_filename());
        let pool = SqlitePoolOptions::new().test_before_acquire(false).connect_lazy_with(options);
        Ok(Self { owns_pool: true, new_file, ..Self::new(pool) })
    }

    /// How long AQ's own writes wait for the write lock before they fail with
    /// [`ErrorKind::Busy`]: 30 s by default.
    #[must_use]
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.connections.busy_timeout = timeout;
        self
    }

    /// The pool, for the application's own statements.
    pub fn pool(&self) -> &SqlitePool {
        self.create_file();
        &self.connections.pool
    }

    /// To come before anything that can open the first connection.
    fn create_file(&self) {
        self.creation.call_once(|| self.new_file.as_deref().into_iter().for_each(new_file::create));
    }
}
