use std::time::{Duration, Instant};

use aq_core::store::{self, Format};
use aq_core::{Error, ErrorKind, Result};
use sqlx::{Executor, SqliteConnection, query, query_scalar};

use crate::connections::{Connections, Durability};
use crate::error::OrAq;

/// Each entry takes the format one version further. A released one never changes.
const MIGRATIONS: &[&str] = &[concat!(
    sql!("migrations/0001_tables"),
    sql!("interface/views", "interface/runner_views"),
    sql!("interface/enqueue")
)];

pub(crate) async fn install(connections: &Connections) -> Result<()> {
    let mut reader = connections.reader().await?;
    let is_current = format(&mut reader).await? == MIGRATIONS.len();
    switch_to_wal(&mut reader, connections.busy_timeout).await?;
    if is_current {
        return Ok(());
    }
    let mut write = connections.write(None, Durability::Synced).await?;
    for migration in MIGRATIONS.iter().skip(format(&mut write).await?) {
        write.execute(*migration).await.or_aq()?;
    }
    query(sql!("migrations/set_format")).bind(known_format()).execute(&mut *write).await.or_aq()?;
    write.finish().await
}

fn known_format() -> i64 {
    MIGRATIONS.len().try_into().unwrap_or(i64::MAX)
}

pub(crate) async fn read_format(connections: &Connections) -> Result<Format> {
    let options = connections.pool.connect_options();
    // Connecting would create the file. A name that is a URI is left to SQLite.
    let file = options.get_filename();
    let found = match file.exists() || file.to_string_lossy().starts_with("file:") {
        true => stored_format(&mut *connections.reader().await?).await?,
        false => 0,
    };
    Ok(Format { found, known: known_format() })
}

async fn stored_format(connection: &mut SqliteConnection) -> Result<i64> {
    if !query_scalar(sql!("migrations/is_installed")).fetch_one(&mut *connection).await.or_aq()? {
        return Ok(0);
    }
    query_scalar(sql!("migrations/format")).fetch_one(connection).await.or_aq()
}

/// The number of migrations that have run.
async fn format(connection: &mut SqliteConnection) -> Result<usize> {
    let found = stored_format(connection).await?;
    let known = usize::try_from(found).ok().filter(|found| *found <= MIGRATIONS.len());
    known.ok_or_else(|| store::newer_format(found, known_format()))
}

async fn switch_to_wal(connection: &mut SqliteConnection, patience: Duration) -> Result<()> {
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
            Err(error) if error.kind() == ErrorKind::Busy && started.elapsed() < patience => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Err(error) => return Err(error),
        }
    }
}
