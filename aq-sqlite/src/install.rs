use std::path::Path;
use std::time::{Duration, Instant};

use aq_model::{Error, ErrorKind, Result};
use aq_store::Format;
use sqlx::{AssertSqlSafe, Executor, SqliteConnection, query, query_scalar};

use crate::connections::{Connections, Durability};
use crate::error::OrAq;
use crate::home;

/// Each entry takes the format one version further. A released one never changes.
const MIGRATIONS: &[&str] = &[
    sql!("migrations/0001_tables"),
    sql!(
        "migrations/0002_losses_and_home",
        "migrations/0002_misses",
        "migrations/0002_labels",
        "migrations/0002_delivery_limits",
        "migrations/0002_group_lanes",
        "migrations/0002_scheduling",
        "migrations/0002_unchecked",
        "migrations/0002_retrying"
    ),
];

/// Earlier formats do not say which file is the original, so the one that is upgraded is.
const FIRST_WITH_HOME: usize = 2;

/// The views, and the triggers on them, which an upgrade replaces.
const INTERFACE: &str =
    concat!(sql!("interface/views", "interface/runner_views"), sql!("interface/enqueue"));

/// Rises with each release that changes the interface.
const EDITION: i64 = 1;

pub(crate) async fn install(connections: &Connections) -> Result<()> {
    let mut reader = connections.reader().await?;
    let is_installed = is_current(&mut reader).await?;
    switch_to_wal(&mut reader, connections.busy_timeout).await?;
    if is_installed {
        return Ok(());
    }
    let is_usable = format(&mut reader).await? == MIGRATIONS.len();
    drop(reader);
    let file = connections.main_file().await?;
    let mut write = match connections.write(None, Durability::Synced).await {
        // The edition that is there will do.
        Err(error) if is_usable && error.kind() == ErrorKind::Busy => return Ok(()),
        write => write?,
    };
    let from_format = format(&mut write).await?;
    if !is_current(&mut write).await? {
        upgrade(&mut write, from_format, &file).await?;
    }
    write.finish().await?;
    if (1..MIGRATIONS.len()).contains(&from_format) {
        tracing::warn!("{}", aq_store::upgraded(file.display(), from_format, MIGRATIONS.len()));
    }
    Ok(())
}

async fn is_current(connection: &mut SqliteConnection) -> Result<bool> {
    if format(connection).await? < MIGRATIONS.len() {
        return Ok(false);
    }
    let edition = query_scalar::<_, i64>(sql!("migrations/edition")).fetch_one(connection);
    Ok(edition.await.or_aq()? >= EDITION)
}

async fn upgrade(connection: &mut SqliteConnection, from_format: usize, file: &Path) -> Result<()> {
    for migration in MIGRATIONS.iter().skip(from_format) {
        connection.execute(*migration).await.or_aq()?;
    }
    if from_format < FIRST_WITH_HOME {
        home::adopt(connection, file).await?;
    }
    for view in INTERFACE.split("CREATE VIEW ").skip(1).filter_map(|rest| rest.split(' ').next()) {
        connection.execute(AssertSqlSafe(format!("DROP VIEW IF EXISTS {view}"))).await.or_aq()?;
    }
    connection.execute(INTERFACE).await.or_aq()?;
    let finish = query(sql!("migrations/set_format")).bind(known_format()).bind(EDITION);
    finish.execute(connection).await.or_aq().map(drop)
}

pub(crate) fn known_format() -> i64 {
    MIGRATIONS.len().try_into().unwrap_or(i64::MAX)
}

pub(crate) async fn read_format(connections: &Connections, file: Option<&Path>) -> Result<Format> {
    let options = connections.pool.connect_options();
    // Connecting would create the file. A URI whose file is not known is left to SQLite.
    let file = file.unwrap_or(options.get_filename());
    let found = match file.exists() || file.to_string_lossy().starts_with("file:") {
        true => stored_format(&mut *connections.reader().await?).await?,
        false => 0,
    };
    Ok(Format::new(found, known_format()))
}

async fn stored_format(connection: &mut SqliteConnection) -> Result<i64> {
    if !query_scalar(sql!("migrations/is_installed")).fetch_one(&mut *connection).await.or_aq()? {
        return Ok(0);
    }
    query_scalar(sql!("migrations/format")).fetch_one(connection).await.or_aq()
}

/// The number of migrations that have run.
pub(crate) async fn format(connection: &mut SqliteConnection) -> Result<usize> {
    check_format(stored_format(connection).await?)
}

/// Blames a failure on a newer format, if there is one: its tables and settings may be anything.
pub(crate) async fn explain(connection: &mut SqliteConnection, error: Error) -> Error {
    match format(connection).await {
        Err(newer) if newer.kind() == ErrorKind::IncompatibleFormat => newer,
        _ => error,
    }
}

pub(crate) fn check_format(found: i64) -> Result<usize> {
    Format::new(found, known_format()).check()
}

async fn switch_to_wal(connection: &mut SqliteConnection, time_limit: Duration) -> Result<()> {
    let started = Instant::now();
    loop {
        let mode =
            query_scalar::<_, String>("PRAGMA journal_mode = WAL").fetch_all(&mut *connection);
        match mode.await.or_aq() {
            Ok(mode) if mode == ["wal"] => return Ok(()),
            Ok(_) => {
                let text = "AQ needs a SQLite file that can be in WAL mode; for a database in memory use the URL memory:";
                return Err(Error::new(ErrorKind::InvalidInput, text));
            }
            // The switch does not wait for locks as other statements do.
            Err(error) if error.kind() == ErrorKind::Busy && started.elapsed() < time_limit => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Err(error) => return Err(error),
        }
    }
}
