use std::fmt::Write;
use std::time::Duration;

use aq_core::store::{self, Format};
use aq_core::{Error, ErrorKind, Result};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Executor, PgConnection, PgPool, Postgres, Row, SqlSafeStr,
    Transaction,
};

use crate::addresses::label;
use crate::calls::Function;
use crate::connections::{READ_COMMITTED, send_without_waiting};
use crate::error::{failed, silent};

/// The text of one or more files under `sql/`, end to end.
macro_rules! sql {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("../sql/", $file, ".sql")), "\n"),+)
    };
}

/// Each entry takes the format one version further. A released one never changes, and any change
/// to the functions below needs a new one.
const MIGRATIONS: &[&str] = &[sql!("migrations/0001_tables")];

const FUNCTIONS: &str = sql!(
    "shared/basics",
    "shared/horizon",
    "shared/signals",
    "shared/catalog",
    "shared/checkpoints",
    "shared/counts",
    "shared/time_manager",
    "shared/monitoring",
    "shared/health"
);

/// The functions and views that are for people and other languages.
const INTERFACE: &str = sql!(
    "interface/checks",
    "interface/payloads",
    "interface/enqueue",
    "interface/copies",
    "interface/dequeue",
    "interface/queues",
    "interface/subscribers",
    "interface/grants",
    "interface/views",
    "interface/runner_views",
    "interface/monitoring_views"
);

/// What each queue table gets for itself.
const TEMPLATES: [(&str, &str); 2] = [
    ("tables", sql!("storage/tables")),
    (
        "functions",
        sql!(
            "storage/lookups",
            "storage/enqueue",
            "storage/marks",
            "storage/floors",
            "storage/claim",
            "storage/choose",
            "storage/consume",
            "storage/settle",
            "storage/scan",
            "storage/transfer",
            "storage/stats",
            "storage/groups",
            "storage/maintain"
        ),
    ),
];

/// The SQL that installs AQ in a database that does not have it, for a DBA to review and apply.
///
/// The role that runs it owns the queues.
pub fn install_sql() -> String {
    format!("BEGIN;\n\n{}{}COMMIT;\n", sql!("migrations/lock"), script(0))
}

fn script(from_format: usize) -> String {
    let mut script = MIGRATIONS.iter().skip(from_format).copied().collect::<String>() + FUNCTIONS;
    script.push_str(INTERFACE);
    script.push_str("DELETE FROM aq.template;\n");
    for (name, template) in TEMPLATES {
        writeln!(
            script,
            "INSERT INTO aq.template VALUES ('{name}', $template$\n{template}$template$);\n"
        )
        .ok();
    }
    script
        + sql!("migrations/renew_storage")
        + &format!("UPDATE aq.state SET format = {};\n\n", MIGRATIONS.len())
}

/// Behind a pooler only simple queries are used.
pub(crate) async fn install(pool: &PgPool, patience: Duration, has_pooler: bool) -> Result<()> {
    let mut tx = begin(pool, patience).await?;
    if format(&mut tx).await? < MIGRATIONS.len() {
        tx.execute(sql!("migrations/lock")).await.map_err(failed)?;
        let format = format(&mut tx).await?;
        if format < MIGRATIONS.len() {
            check_server(&mut tx).await?;
            let installed = tx.execute(AssertSqlSafe(script(format))).await;
            installed.map_err(|error| failed(error).context("cannot install AQ's schema"))?;
        }
    }
    check_driver(&mut tx, has_pooler).await?;
    tx.commit().await.map_err(failed)
}

async fn begin(pool: &PgPool, patience: Duration) -> Result<Transaction<'static, Postgres>> {
    // A pool keeps trying a server that is down, and then does not say why it gave up.
    let options = pool.connect_options();
    let probe = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        match tokio::time::timeout(patience, options.connect()).await {
            Ok(Ok(_)) => None,
            Ok(Err(error)) => Some(failed(error)),
            Err(_) => Some(silent()),
        }
    };
    // What was installed while this waited for the lock must be visible afterwards.
    let begun = tokio::select! {
        begun = pool.begin_with(READ_COMMITTED) => begun.map_err(failed),
        Some(error) = probe => Err(error),
    };
    begun.map_err(|error| error.context(format!("cannot connect to {}", label(&options))))
}

pub(crate) async fn read_format(pool: &PgPool, patience: Duration) -> Result<Format> {
    let mut tx = begin(pool, patience).await?;
    let format = stored_format(&mut tx).await?;
    tx.commit().await.map_err(failed).map(|()| format)
}

async fn stored_format(connection: &mut PgConnection) -> Result<Format> {
    let found: i32 = match value(connection, sql!("migrations/is_installed")).await? {
        true => value(connection, "SELECT aq.format()").await?,
        false => 0,
    };
    Ok(Format { found: found.into(), known: MIGRATIONS.len().try_into().unwrap_or(i64::MAX) })
}

/// The number of migrations that have run.
async fn format(connection: &mut PgConnection) -> Result<usize> {
    let Format { found, known } = stored_format(connection).await?;
    let count = usize::try_from(found).ok().filter(|_| found <= known);
    count.ok_or_else(|| store::newer_format(found, known))
}

async fn check_server(connection: &mut PgConnection) -> Result<()> {
    if connection.server_version_num().is_some_and(|version| version < 130_000) {
        return Err(Error::new(ErrorKind::Unsupported, "AQ needs PostgreSQL 13 or later"));
    }
    // Any other encoding refuses some headers, and some reasons for a failure.
    match value::<String>(connection, "SHOW server_encoding").await?.as_str() {
        "UTF8" | "SQL_ASCII" => Ok(()),
        other => Err(Error::new(
            ErrorKind::Unsupported,
            format!("AQ needs a database encoded in UTF8, not {other}"),
        )),
    }
}

/// Were a later sqlx to behave otherwise, messages would be handed out and not removed.
async fn check_driver(connection: &mut PgConnection, has_pooler: bool) -> Result<()> {
    const IS_MARKED: &str =
        "SELECT current_setting('aq.driver_check', true) IS NOT DISTINCT FROM 'on'";
    if !has_pooler {
        // With a statement in the cache, the prepared form is the one that is tried.
        connection.prepare(IS_MARKED.into_sql_str()).await.map_err(failed)?;
    }
    let mark = Function::open("mark_driver_check").arg(&["on"][..]).arg(&[0_i64][..]).reading()?;
    let as_text = || "SELECT aq.mark_driver_check('{on}', '{0}')".to_owned();
    send_without_waiting(connection, has_pooler, mark, as_text).await.map_err(failed)?;
    if value(connection, IS_MARKED).await? {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Unsupported,
        "this version of sqlx does not send statements as AQ needs; use 0.9.1",
    ))
}

async fn value<T>(connection: &mut PgConnection, query: &'static str) -> Result<T>
where
    T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres>,
{
    connection.fetch_one(query).await.and_then(|row| row.try_get(0)).map_err(failed)
}
