//! A database that lasts for one test.

use aq_core::ext::opaque_debug;
use aq_core::{Error, ErrorKind, Result};

/// A new and empty database, which is deleted when this is dropped. With one for each test, tests
/// can run side by side and move their clocks apart.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> aq::Result<()> {
/// let database = aq::testing::TestDatabase::sqlite()?;
/// let aq = aq::connect(database.url()).await?;
/// let test = aq::testing::Harness::new(&aq).await?;
/// # Ok(()) }
/// ```
pub struct TestDatabase {
    url: String,
    _place: Box<dyn Send + Sync>,
}

// The URL may hold a password.
opaque_debug!(TestDatabase);

impl TestDatabase {
    /// A SQLite file in a temporary folder.
    #[cfg(feature = "sqlite")]
    pub fn sqlite() -> Result<Self> {
        let folder = tempfile::tempdir().map_err(cannot_create)?;
        let path = folder.path().join("test.db").display().to_string();
        let url = format!("sqlite:{}?mode=rwc", path.replace('%', "%25").replace('?', "%3F"));
        Ok(Self { url, _place: Box::new(folder) })
    }

    /// A database named `aq_test_…` on the server of this URL, whose role must be allowed to create
    /// one. The database that the URL names is not changed.
    #[cfg(feature = "postgres")]
    pub async fn postgres(server: &str) -> Result<Self> {
        let name = format!("aq_test_{}", aq_core::store::random_id().unsigned_abs());
        // A parameter overrides the path, for sqlx as for libpq.
        let url = format!("{server}{}dbname={name}", if server.contains('?') { '&' } else { '?' });
        let place = postgres::Database { server: server.to_owned(), name };
        postgres::run(server, format!("CREATE DATABASE {} TEMPLATE template0", place.name)).await?;
        Ok(Self { url, _place: Box::new(place) })
    }

    /// For [`connect`](crate::connect), or for a pool of sqlx.
    pub fn url(&self) -> &str {
        &self.url
    }
}

fn cannot_create(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot create a database for the test: {error}"))
}

#[cfg(feature = "postgres")]
mod postgres {
    use aq_core::Result;
    use aq_postgres::PostgresStore;
    use sqlx::{AssertSqlSafe, ConnectOptions, Executor};

    use super::cannot_create;

    pub(super) struct Database {
        pub(super) server: String,
        pub(super) name: String,
    }

    pub(super) async fn run(server: &str, statement: String) -> Result<()> {
        let store = PostgresStore::from_url(server)?;
        let mut connection =
            store.pool().connect_options().connect().await.map_err(cannot_create)?;
        connection.execute(AssertSqlSafe(statement)).await.map(drop).map_err(cannot_create)
    }

    impl Drop for Database {
        /// On a thread of its own, since the test's runtime cannot be blocked on, and may be ending.
        fn drop(&mut self) {
            let statement = format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", self.name);
            let dropping = || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.ok()?.block_on(run(&self.server, statement)).ok()
            };
            std::thread::scope(|scope| drop(scope.spawn(dropping).join()));
        }
    }
}
