//! An empty database on every node of the cluster that `scripts/with-citus` has started.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use aq::PostgresStore;
use aq_testkit::Fixture;
use futures::future::join_all;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use url::Url;

use crate::fixtures::{micros, shift_clock};

/// Installing Citus takes far longer than copying a database that has it.
const TEMPLATE: &str = "aq_template";

pub(crate) struct Citus {
    /// The coordinator's comes first.
    pub(crate) urls: Vec<Url>,
    clock_offset: AtomicI64,
}

pub(crate) async fn run(url: &Url, statements: impl Into<String>) {
    let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
    connection.execute(AssertSqlSafe(statements.into())).await.unwrap();
}

pub(crate) fn address(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap(), url.port().unwrap())
}

fn with_database(server: &Url, name: &str) -> Url {
    let mut url = server.clone();
    url.set_path(name);
    url
}

/// The servers, which all have the template by then.
async fn servers() -> Vec<Url> {
    let first: Url =
        std::env::var("AQ_TEST_CITUS_URL").expect("AQ_TEST_CITUS_URL is set").parse().unwrap();
    let mut connection = PgConnection::connect(first.as_str()).await.unwrap();
    connection.execute("SELECT pg_advisory_lock(1)").await.unwrap();
    let ports = sqlx::query_scalar::<_, i32>("SELECT nodeport FROM pg_dist_node ORDER BY groupid");
    let servers =
        Vec::from_iter(ports.fetch_all(&mut connection).await.unwrap().into_iter().map(|port| {
            let mut url = first.clone();
            url.set_port(port.try_into().ok()).unwrap();
            url
        }));
    let existing = sqlx::query("SELECT FROM pg_database WHERE datname = $1").bind(TEMPLATE);
    if existing.fetch_optional(&mut connection).await.unwrap().is_none() {
        make_template(&servers).await;
    }
    servers
}

async fn make_template(servers: &[Url]) {
    for server in servers {
        run(server, format!("CREATE DATABASE {TEMPLATE} TEMPLATE template0")).await;
        run(&with_database(server, TEMPLATE), "CREATE EXTENSION citus").await;
    }
    for (index, server) in servers.iter().enumerate() {
        let function = if index == 0 { "citus_set_coordinator_host" } else { "citus_add_node" };
        let (host, port) = (server.host_str().unwrap(), server.port().unwrap());
        run(&with_database(&servers[0], TEMPLATE), format!("SELECT {function}('{host}', {port})"))
            .await;
    }
    for server in servers {
        // Citus keeps a daemon connected to each of its databases.
        run(server, format!("ALTER DATABASE {TEMPLATE} ALLOW_CONNECTIONS false")).await;
        run(server, format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{TEMPLATE}'")).await;
    }
}

impl Citus {
    /// Runs a statement, in which `{}` stands for this database's name, on each server.
    pub(crate) async fn run_on_servers(&self, statement: &str) {
        let run_on = async |url: &Url| {
            run(&with_database(url, "postgres"), statement.replace("{}", &url.path()[1..])).await
        };
        join_all(self.urls.iter().map(run_on)).await;
    }
}

impl Fixture for Citus {
    type Store = PostgresStore;

    async fn create() -> Self {
        let name = format!("aq_test_{}", uuid::Uuid::new_v4().simple());
        let urls = servers().await.iter().map(|server| with_database(server, &name)).collect();
        let cluster = Self { urls, clock_offset: AtomicI64::new(0) };
        cluster.run_on_servers(&format!("CREATE DATABASE {{}} TEMPLATE {TEMPLATE}")).await;
        cluster
    }

    async fn open(&self) -> PostgresStore {
        PostgresStore::from_url(self.urls[0].as_str()).unwrap()
    }

    async fn advance_clock(&self, by: Duration) {
        let offset = self.clock_offset.fetch_add(micros(by), Ordering::Relaxed) + micros(by);
        let shift = format!("SET citus.enable_ddl_propagation = off; {}", shift_clock(offset, by));
        join_all(self.urls.iter().map(|url| run(url, &shift))).await;
    }

    async fn destroy(&self) {
        self.run_on_servers("DROP DATABASE {} WITH (FORCE)").await;
    }
}
