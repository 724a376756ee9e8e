//! The application's own tables, and what the run reads of AQ's, on either database.

use aq::{AnyConnection, Aq};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row, SqliteConnection};

use crate::Result;
use crate::workload::{self, Queue};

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

/// The run's own way in, past the proxy. It keeps no connection, which on SQLite would spare the
/// clients a recovery.
#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) url: String,
}

impl Database {
    pub(crate) fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    /// The tables have no unique key, which would hide a double.
    pub(crate) async fn prepare(&self) -> Result {
        let aq: Aq = aq::connect(&self.url).await?;
        workload::define_queues(&aq).await?;
        aq.close().await;
        let serial = if self.is_postgres() { "bigserial" } else { "INTEGER PRIMARY KEY" };
        let columns = "send bigint, place bigint, queue bigint, way bigint, is_intact bigint,
                       group_key bigint, turn bigint, seen bigint";
        self.rows::<0>(&format!("CREATE TABLE effect (serial {serial}, {columns})")).await?;
        let index = "CREATE INDEX by_group ON effect (group_key, serial) WHERE group_key >= 0";
        self.rows::<0>(index).await?;
        self.rows::<0>("CREATE TABLE ledger (send bigint)").await.map(drop)
    }

    /// The rows of a query whose columns are all `bigint`.
    pub(crate) async fn rows<const N: usize>(&self, sql: &str) -> Result<Vec<[i64; N]>> {
        let sql = AssertSqlSafe(sql.to_owned());
        if self.is_postgres() {
            let mut connection = PgConnection::connect(&self.url).await?;
            let query = sqlx::query(sql)
                .map(|row: sqlx::postgres::PgRow| std::array::from_fn(|i| row.get(i)));
            let rows = query.fetch_all(&mut connection).await;
            connection.close().await?;
            Ok(rows?)
        } else {
            let options: SqliteConnectOptions = self.url.parse()?;
            let mut connection = SqliteConnection::connect_with(&options).await?;
            let query = sqlx::query(sql)
                .map(|row: sqlx::sqlite::SqliteRow| std::array::from_fn(|i| row.get(i)));
            let rows = query.fetch_all(&mut connection).await;
            connection.close().await?;
            Ok(rows?)
        }
    }

    /// How many rows of messages and of copies each queue has, dead letters and orphans included.
    pub(crate) async fn stored(&self) -> Result<[(Queue, i64); 3]> {
        let (queues, prefixes) = if self.is_postgres() {
            let ids = self.rows("SELECT id::bigint FROM aq.queue_table").await?;
            ("aq.queue", ids.iter().map(|[id]| format!("aq.t{id}")).collect())
        } else {
            ("aq_queue", vec!["aq".to_owned()])
        };
        let rows = prefixes.iter().map(|prefix| {
            format!(
                "SELECT queue_id FROM {prefix}_message UNION ALL SELECT queue_id FROM {prefix}_copy"
            )
        });
        let rows = rows.collect::<Vec<_>>().join(" UNION ALL ");
        let counts = Queue::ALL.map(|queue| {
            let id = format!("SELECT id FROM {queues} WHERE name = '{}'", queue.name());
            format!("count(*) FILTER (WHERE queue_id = ({id}))")
        });
        let sql = format!("SELECT {} FROM ({rows}) AS stored", counts.join(", "));
        let counts = self.rows::<3>(&sql).await?.pop().ok_or("a count gave no row")?;
        Ok(std::array::from_fn(|i| (Queue::ALL[i], counts[i])))
    }
}
