//! The application's own tables, and what the run reads of AQ's, on either database.

use aq::AnyConnection;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row, SqliteConnection};

use crate::Result;
use crate::topology::{BROKER, RELAY};
use crate::workload::Queue;

/// Runs a statement on a connection of either kind. Only numbers are ever written into one.
pub(crate) async fn execute(connection: &mut AnyConnection, sql: String) -> Result {
    let sql = AssertSqlSafe(sql);
    if let Some(postgres) = connection.downcast_mut::<PgConnection>() {
        postgres.execute(sql).await?;
    } else {
        let sqlite = connection.downcast_mut::<SqliteConnection>();
        sqlite.ok_or("not a connection")?.execute(sql).await?;
    }
    Ok(())
}

/// It keeps no connection, which on SQLite would spare the clients a recovery.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Database {
    pub(crate) url: String,
    /// Their URLs, if this is the coordinator of a [cluster](crate::cluster).
    pub(crate) workers: Vec<String>,
}

impl Database {
    pub(crate) fn at(url: &str) -> Self {
        Self { url: url.to_owned(), workers: Vec::new() }
    }

    pub(crate) fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    /// Another database on the same server or disk, so that the same faults hit it.
    pub(crate) fn sibling(&self, name: &str) -> Result<Self> {
        if !self.is_postgres() {
            return Ok(Self::at(&format!("{}.{name}", self.url)));
        }
        let mut url: url::Url = self.url.parse()?;
        url.set_path(name);
        Ok(Self::at(url.as_str()))
    }

    pub(crate) async fn create_sibling(&self, name: &str) -> Result<Self> {
        if self.is_postgres() {
            self.rows::<0>(&format!("CREATE DATABASE {name}")).await?;
        }
        self.sibling(name)
    }

    /// The tables have no unique key, which would hide a double.
    pub(crate) async fn create_tables(&self) -> Result {
        let serial = if self.is_postgres() { "bigserial" } else { "INTEGER PRIMARY KEY" };
        let columns = "send bigint, place bigint, queue bigint, way bigint, is_intact bigint,
                       group_key bigint, turn bigint, seen bigint";
        self.rows::<0>(&format!("CREATE TABLE effect (serial {serial}, {columns})")).await?;
        self.rows::<0>("CREATE TABLE ledger (send bigint)").await?;
        if self.is_cluster() {
            self.distribute("effect").await?;
            return self.distribute("ledger").await;
        }
        let index = "CREATE INDEX by_group ON effect (group_key, serial) WHERE group_key >= 0";
        self.rows::<0>(index).await.map(drop)
    }

    async fn connect(&self) -> Result<Session> {
        Ok(if self.is_postgres() {
            Session::Postgres(PgConnection::connect(&self.url).await?)
        } else {
            let options: SqliteConnectOptions = self.url.parse()?;
            Session::Sqlite(SqliteConnection::connect_with(&options).await?)
        })
    }

    /// The rows of a query whose columns are all `bigint`.
    pub(crate) async fn rows<const N: usize>(&self, sql: &str) -> Result<Vec<[i64; N]>> {
        let mut session = self.connect().await?;
        let rows = session.rows(sql).await;
        session.close().await?;
        rows
    }

    /// How many rows of messages and of copies each queue has, with orphans but without dead letters.
    /// What waits at the broker counts for the outbox.
    pub(crate) async fn stored(&self) -> Result<[(Queue, i64); 6]> {
        let mut counts = [0; Queue::ALL.len()];
        for node in self.nodes() {
            let found = node.count_rows(Queue::ALL.map(Queue::name)).await?;
            counts.iter_mut().zip(found).for_each(|(count, rows)| *count += rows);
        }
        // In the direction of the flow, or a message could slip between the two counts.
        let [relayed] = self.sibling(BROKER)?.count_rows([RELAY]).await?;
        counts[Queue::Outbox as usize] += relayed;
        Ok(Queue::ALL.map(|queue| (queue, counts[queue as usize])))
    }

    async fn count_rows<const N: usize>(&self, queues: [&str; N]) -> Result<[i64; N]> {
        let rows = self.in_every_table(|prefix| {
            format!(
                "SELECT queue_id FROM {prefix}_copy WHERE dead_reason IS NULL UNION ALL
                 SELECT queue_id FROM {prefix}_message
                 WHERE seq NOT IN (SELECT seq FROM {prefix}_copy WHERE dead_reason IS NOT NULL)"
            )
        });
        let counts =
            queues.map(|queue| format!("count(*) FILTER (WHERE queue_id = {})", self.id_of(queue)));
        let sql = format!("SELECT {} FROM ({}) AS stored", counts.join(", "), rows.await?);
        Ok(self.rows(&sql).await?.pop().ok_or("a count gave no row")?)
    }

    /// Whether a message that is still in the queue has been lost twice while it was all that its holder had.
    pub(crate) async fn has_one_lost_twice_alone(&self, queue: &str) -> Result<bool> {
        let (node, id) = (self.home_of(queue).await?, self.id_of(queue));
        let copies = node.in_every_table(|prefix| {
            format!(
                "SELECT seq FROM {prefix}_copy WHERE location = {id} AND attempts - shared_losses >= 2"
            )
        });
        Ok(!node.rows::<1>(&copies.await?).await?.is_empty())
    }

    pub(crate) async fn watch_leases(&self, queue: &str) -> Result<LeaseWatch> {
        let (node, id) = (self.home_of(queue).await?, self.id_of(queue));
        let leases = node.in_every_table(|prefix| {
            format!(
                "SELECT token, seq FROM {prefix}_copy WHERE location = {id} AND state = 'in_flight'"
            )
        });
        let sql = format!("{} ORDER BY seq LIMIT 1", leases.await?);
        Ok(LeaseWatch { session: node.connect().await?, sql })
    }

    fn id_of(&self, queue: &str) -> String {
        let queues = if self.is_postgres() { "aq.queue" } else { "aq_queue" };
        format!("(SELECT id FROM {queues} WHERE name = '{queue}')")
    }

    /// The union of a query over all queue tables, given how their tables' names start.
    async fn in_every_table(&self, query: impl Fn(&str) -> String) -> Result<String> {
        if !self.is_postgres() {
            return Ok(query("aq"));
        }
        let ids = self.rows("SELECT id::bigint FROM aq.queue_table").await?;
        let queries = ids.iter().map(|[id]| query(&format!("aq.t{id}")));
        Ok(queries.collect::<Vec<_>>().join(" UNION ALL "))
    }
}

/// Keeps its connection, since on a busy machine a new one can take longer than a lease lasts.
pub(crate) struct LeaseWatch {
    session: Session,
    sql: String,
}

impl LeaseWatch {
    /// The token of the lease on the queue's first copy that has one.
    pub(crate) async fn first(&mut self) -> Result<Option<i64>> {
        Ok(self.session.rows(&self.sql).await?.pop().map(|[token]| token))
    }
}

enum Session {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

impl Session {
    async fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[i64; N]>> {
        let sql = AssertSqlSafe(sql.to_owned());
        Ok(match self {
            Self::Postgres(connection) => {
                let query = sqlx::query(sql)
                    .map(|row: sqlx::postgres::PgRow| std::array::from_fn(|i| row.get(i)));
                query.fetch_all(connection).await?
            }
            Self::Sqlite(connection) => {
                let query = sqlx::query(sql)
                    .map(|row: sqlx::sqlite::SqliteRow| std::array::from_fn(|i| row.get(i)));
                query.fetch_all(connection).await?
            }
        })
    }

    async fn close(self) -> Result {
        match self {
            Self::Postgres(connection) => Ok(connection.close().await?),
            Self::Sqlite(connection) => Ok(connection.close().await?),
        }
    }
}
