//! An empty database of each kind, for one test.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use aq::{PostgresStore, SqliteStore};
use aq_testkit::Fixture;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use url::Url;

pub(crate) fn micros(span: Duration) -> i64 {
    span.as_micros().try_into().unwrap()
}

pub(crate) struct Sqlite(TempDir);

impl Sqlite {
    pub(crate) fn url(&self) -> String {
        format!("sqlite:{}/test.db", self.0.path().display())
    }
}

impl Fixture for Sqlite {
    type Store = SqliteStore;

    async fn create() -> Self {
        Self(TempDir::new().unwrap())
    }

    async fn open(&self) -> SqliteStore {
        SqliteStore::connect(&self.url()).await.unwrap()
    }

    async fn advance_clock(&self, by: Duration) {
        let shift = "
            BEGIN IMMEDIATE;
            UPDATE aq_copy SET enqueued_at = enqueued_at - ?1, due_at = due_at - ?1,
                               expires_at = expires_at - ?1, dequeued_at = dequeued_at - ?1,
                               leased_at = leased_at - ?1;
            UPDATE aq_dedup_key SET expires_at = expires_at - ?1;
            UPDATE aq_rate SET last_ticket = last_ticket - ?1;
            UPDATE aq_miss SET at = at - ?1;
            UPDATE aq_failure SET at = at - ?1;
            UPDATE aq_stretch SET counted_at = counted_at - ?1, valid_until = valid_until - ?1;
            UPDATE aq_snapshot SET at = at - ?1;
            UPDATE aq_sample SET at = at - ?1;
            COMMIT";
        let mut connection = SqliteConnection::connect(&self.url()).await.unwrap();
        sqlx::query(shift).bind(micros(by)).execute(&mut connection).await.unwrap();
    }
}

/// The statements that move PostgreSQL's clock `by` so much, to this offset.
pub(crate) fn shift_clock(offset: i64, by: Duration) -> String {
    // Heartbeats wait for the lock, and then see the new clock.
    format!(
        "LOCK aq.client;
         CREATE OR REPLACE FUNCTION aq._now() RETURNS bigint LANGUAGE sql VOLATILE
         AS 'SELECT (date_part(''epoch'', clock_timestamp()) * 1000000)::bigint + {offset}';
         UPDATE aq.client SET renewed_at = renewed_at + {}",
        micros(by)
    )
}

pub(crate) struct Postgres {
    pub(crate) url: Url,
    pub(crate) name: String,
    clock_offset: AtomicI64,
}

impl Postgres {
    fn server() -> Url {
        std::env::var("AQ_TEST_POSTGRES_URL").expect("AQ_TEST_POSTGRES_URL is set").parse().unwrap()
    }

    pub(crate) async fn connect(&self) -> PgConnection {
        PgConnection::connect(self.url.as_str()).await.unwrap()
    }

    pub(crate) async fn run_on_server(statement: String) {
        let mut connection = PgConnection::connect(Self::server().as_str()).await.unwrap();
        connection.execute(AssertSqlSafe(statement)).await.unwrap();
    }
}

impl Fixture for Postgres {
    type Store = PostgresStore;

    async fn create() -> Self {
        let name = format!("aq_test_{}", uuid::Uuid::new_v4().simple());
        Self::run_on_server(format!("CREATE DATABASE {name} TEMPLATE template0")).await;
        let mut url = Self::server();
        url.set_path(&name);
        Self { url, name, clock_offset: AtomicI64::new(0) }
    }

    async fn open(&self) -> PostgresStore {
        PostgresStore::from_url(self.url.as_str()).unwrap()
    }

    async fn advance_clock(&self, by: Duration) {
        let offset = self.clock_offset.fetch_add(micros(by), Ordering::Relaxed) + micros(by);
        self.connect().await.execute(AssertSqlSafe(shift_clock(offset, by))).await.unwrap();
    }

    async fn destroy(&self) {
        Self::run_on_server(format!("DROP DATABASE {} WITH (FORCE)", self.name)).await;
    }
}

/// PostgreSQL behind a PgBouncer of its own, in transaction mode.
pub(crate) struct Pooled {
    pub(crate) database: Postgres,
    /// Through the pooler alone, with no way to listen.
    pub(crate) url: Url,
    _pgbouncer: Child,
    _folder: TempDir,
}

impl Fixture for Pooled {
    type Store = PostgresStore;

    async fn create() -> Self {
        let database = Postgres::create().await;
        let folder = TempDir::new().unwrap();
        let (pgbouncer, port) = start_pgbouncer(&database.url, &folder).await;
        let url =
            format!("postgres://test@127.0.0.1:{port}/pooled?aq_pooler=true").parse().unwrap();
        Self { database, url, _pgbouncer: pgbouncer, _folder: folder }
    }

    async fn open(&self) -> PostgresStore {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("aq_listen_url", self.database.url.as_str());
        PostgresStore::from_url(url.as_str()).unwrap()
    }

    async fn advance_clock(&self, by: Duration) {
        self.database.advance_clock(by).await;
    }

    async fn destroy(&self) {
        self.database.destroy().await;
    }
}

async fn start_pgbouncer(server: &Url, folder: &TempDir) -> (Child, u16) {
    let program = std::env::var("AQ_TEST_PGBOUNCER").expect("AQ_TEST_PGBOUNCER names the program");
    // Another process may take the free port first.
    for _ in 0..5 {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings = folder.path().join("pgbouncer.ini");
        std::fs::write(&settings, pgbouncer_settings(server, port)).unwrap();
        let mut command = Command::new(&program);
        if folder.path().metadata().unwrap().uid() == 0 {
            // It refuses to run as root.
            std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
            command.args(["--user", "nobody"]);
        }
        let mut child =
            command.arg(settings).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        while let Some(line) = log.next_line().await.unwrap() {
            if line.contains("process up") {
                tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
                return (child, port);
            }
        }
    }
    panic!("PgBouncer does not start");
}

fn pgbouncer_settings(server: &Url, port: u16) -> String {
    let password =
        server.password().map_or(String::new(), |password| format!("password={password}"));
    format!(
        "[databases]\n\
         pooled = host={} port={} dbname={} user={} {password}\n\
         [pgbouncer]\n\
         listen_addr = 127.0.0.1\n\
         listen_port = {port}\n\
         unix_socket_dir =\n\
         auth_type = any\n\
         pool_mode = transaction\n\
         server_round_robin = 1\n\
         max_client_conn = 500\n\
         log_connections = 0\n\
         log_disconnections = 0\n",
        server.host_str().unwrap(),
        server.port().unwrap_or(5432),
        &server.path()[1..],
        server.username(),
    )
}
