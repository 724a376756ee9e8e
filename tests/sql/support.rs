//! Sessions whose answers are plain text, and databases with roles of their own.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use aq::{Aq, Config, Received};
use aq_testkit::Fixture;
use futures::{FutureExt, TryStreamExt};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row, SqliteConnection};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;
use url::Url;

use crate::fixtures::{Postgres, Sqlite};

pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

/// Tests that each get an empty PostgreSQL database.
macro_rules! on_postgres {
    ($(async fn $name:ident($db:ident) $body:block)*) => {$(
        #[tokio::test]
        #[ignore = "needs PostgreSQL: run scripts/test"]
        async fn $name() {
            crate::support::Database::with(async |$db| $body).await;
        }
    )*};
}

pub(crate) struct Database {
    pub(crate) fixture: Postgres,
    roles: Mutex<Vec<String>>,
}

pub(crate) struct Role {
    pub(crate) name: String,
    pub(crate) url: Url,
}

impl Database {
    pub(crate) async fn with(test: impl AsyncFnOnce(&Self)) {
        let database = Self { fixture: Postgres::create().await, roles: Mutex::default() };
        let outcome = AssertUnwindSafe(timeout(PATIENCE * 6, test(&database))).catch_unwind().await;
        database.fixture.destroy().await;
        for role in database.roles.into_inner().unwrap() {
            Postgres::run_on_server(format!("DROP ROLE IF EXISTS {role}")).await;
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).expect("the test ends in time");
    }

    /// Installs AQ, and connects to it from Rust and from SQL as its owner.
    pub(crate) async fn open(&self) -> (Aq, Session) {
        (connect(self.fixture.url.as_str()).await, self.session().await)
    }

    pub(crate) async fn session(&self) -> Session {
        Session::Postgres(self.fixture.connect().await)
    }

    /// A name that no role has. If the test creates that role, it is dropped afterwards.
    pub(crate) fn name_for_a_role(&self) -> String {
        let name = format!("aq_test_{}", uuid::Uuid::new_v4().simple());
        self.roles.lock().unwrap().push(name.clone());
        name
    }

    /// A new role that can log in, with these further options.
    pub(crate) async fn role(&self, options: &str) -> Role {
        let name = self.name_for_a_role();
        let password = uuid::Uuid::new_v4().to_string();
        Postgres::run_on_server(format!(
            "CREATE ROLE {name} LOGIN PASSWORD '{password}' {options}"
        ))
        .await;
        let mut url = self.fixture.url.clone();
        url.set_username(&name).unwrap();
        url.set_password(Some(&password)).unwrap();
        Role { name, url }
    }
}

impl Role {
    pub(crate) async fn open(&self) -> (Aq, Session) {
        (connect(self.url.as_str()).await, self.session().await)
    }

    pub(crate) async fn session(&self) -> Session {
        Session::Postgres(PgConnection::connect(self.url.as_str()).await.unwrap())
    }
}

/// A client that would not find a message by polling before a test gives up, and that leaves
/// unchecked copies to its consumers.
pub(crate) async fn connect(url: &str) -> Aq {
    aq_core::ext::without_judge(Config::default())
        .poll_interval(PATIENCE * 10)
        .connect(url)
        .await
        .unwrap()
}

pub(crate) async fn open_sqlite(file: &Sqlite) -> (Aq, Session) {
    (connect(&file.url()).await, Session::on_sqlite(file).await)
}

pub(crate) enum Session {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

impl Session {
    pub(crate) async fn on_sqlite(file: &Sqlite) -> Self {
        Self::Sqlite(SqliteConnection::connect(&file.url()).await.unwrap())
    }

    /// Each row as its values with `|` between them. NULL is empty.
    pub(crate) async fn try_rows(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        macro_rules! fetch {
            ($connection:expr) => {{
                let rows = $connection.fetch_all(AssertSqlSafe(sql.to_owned())).await?;
                let lines = rows.iter().map(|row| {
                    let value = |i| row.get_unchecked::<Option<String>, _>(i).unwrap_or_default();
                    (0..row.len()).map(value).collect::<Vec<_>>().join("|")
                });
                Ok(lines.collect())
            }};
        }
        match self {
            Self::Postgres(connection) => fetch!(connection),
            Self::Sqlite(connection) => fetch!(connection),
        }
    }

    pub(crate) async fn run(&mut self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub(crate) async fn value(&mut self, sql: &str) -> String {
        self.run(sql).await.concat()
    }

    pub(crate) async fn gives(&mut self, sql: &str, rows: &[&str]) {
        assert_eq!(self.run(sql).await, rows, "{sql}");
    }

    /// Repeats the query without a pause, so that it sees even a row that soon changes again.
    pub(crate) async fn until(&mut self, sql: &str, row: &str) {
        let shown = async { while self.value(sql).await != row {} };
        assert!(timeout(PATIENCE, shown).await.is_ok(), "{sql}: {row:?} does not come");
    }

    /// The statement must fail, with `text` somewhere in `CODE: message`.
    pub(crate) async fn refuses(&mut self, sql: &str, text: &str) {
        let error = self.try_rows(sql).await.expect_err(sql).into_database_error().unwrap();
        let said = format!("{}: {}", error.code().unwrap(), error.message());
        assert!(said.contains(text), "{sql}: expected {text:?} in {said:?}");
    }

    /// Returns once another session of this database waits for that event.
    pub(crate) async fn sees_waiting_for(&mut self, event: &str) {
        let look = format!(
            "SELECT pg_stat_clear_snapshot();
             SELECT 'waiting' FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event = '{event}'"
        );
        while self.value(&look).await.is_empty() {}
    }
}

/// Runs a script through the real client, and gives what it prints.
pub(crate) async fn psql(url: &Url, script: &str) -> String {
    let finder = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/find-program");
    let path = Command::new(finder).args(["psql", "postgresql"]).output().await.unwrap().stdout;
    let mut child = Command::new(String::from_utf8(path).unwrap().trim())
        .args(["--no-psqlrc", "-Atq", "-v", "ON_ERROR_STOP=1", url.as_str()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let feed = async move { input.write_all(script.as_bytes()).await };
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Takes all that is ready, and gives the bodies.
pub(crate) async fn drain(aq: &Aq, queue: &str, consumer: Option<&str>) -> Vec<String> {
    let mut bodies = Vec::new();
    while let Some(delivery) = aq.queue(queue).dequeue().consumer(consumer).await.unwrap() {
        bodies.push(String::from_utf8_lossy(delivery.body().as_bytes()).into_owned());
        delivery.ack().await.unwrap();
    }
    bodies
}

pub(crate) async fn browse(aq: &Aq, queue: &str) -> Vec<Received> {
    aq.queue(queue).browse().try_collect().await.unwrap()
}

/// For a table `sales (item)` whose trigger sends each item to the queue `sales`.
pub(crate) async fn check_that_only_a_committed_sale_wakes(aq: &Aq, sql: &mut Session) {
    let mut waiting = aq.queue("sales").dequeue().wait(PATIENCE * 5).into_future();
    sql.run("BEGIN; INSERT INTO sales VALUES ('undone'); ROLLBACK").await;
    sql.run("BEGIN; INSERT INTO sales VALUES ('teapot')").await;
    assert!(timeout(Duration::from_millis(500), &mut waiting).await.is_err());
    sql.run("COMMIT").await;
    let delivery = timeout(PATIENCE, waiting).await.unwrap().unwrap().unwrap();
    assert_eq!(delivery.body().decode::<serde_json::Value>().unwrap()["item"], "teapot");
    delivery.ack().await.unwrap();
    assert_eq!(aq.admin().stats("sales").await.unwrap().total.enqueued, 1);
}

/// The code blocks of the SQL manual that open with this fence.
pub(crate) fn manual_examples(fence: &str) -> Vec<&'static str> {
    let blocks = include_str!("../../docs/sql.md").split(fence).skip(1);
    blocks.map(|block| block.split_once("```").unwrap().0).collect()
}
