//! Heartbeats. They have a file of their own, because the main file's one write lock may be held
//! by an application for longer than any lease.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aq_model::time::saturating_micros;
use aq_model::{Error, Result};
use aq_store::{ClientId, ClientRecord, Micros, Roster};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{Executor, SqlitePool, query, query_as, query_scalar};
use tokio::sync::OnceCell;

use crate::clock::machine_time;
use crate::connections::Connections;
use crate::error::{OrAq, damaged};
use crate::{BUSY_TIMEOUT, to_json};

#[derive(Debug, Default)]
pub(crate) struct Clients(OnceCell<SideFile>);

#[derive(Debug)]
struct SideFile {
    path: PathBuf,
    pool: SqlitePool,
}

impl Clients {
    pub(crate) async fn heartbeat(
        &self,
        connections: &Connections,
        client: ClientId,
        ttl: Option<Duration>,
        roster: Option<&Roster>,
    ) -> Result<()> {
        let file = self.file(connections).await?;
        let now = machine_time();
        let lapses_at = ttl.map_or(0, |ttl| now.saturating_add(saturating_micros(ttl)));
        let heartbeat = query(sql!("clients/heartbeat")).bind(client).bind(lapses_at).bind(now);
        let heartbeat = heartbeat.bind(roster.map(to_json).transpose()?);
        file.named(heartbeat.execute(&file.pool).await).map(drop)
    }

    pub(crate) async fn prolong(
        &self,
        connections: &Connections,
        client: ClientId,
        ttl: Duration,
    ) -> Result<bool> {
        let file = self.file(connections).await?;
        let mut connection = file.named(file.pool.acquire().await)?;
        let now = machine_time();
        let prolong = query(sql!("clients/prolong")).bind(client);
        let prolong = prolong.bind(now.saturating_add(saturating_micros(ttl))).bind(now);
        Ok(file.named(prolong.execute(&mut *connection).await)?.rows_affected() > 0)
    }

    pub(crate) async fn excuse(&self, connections: &Connections, outage: Duration) -> Result<()> {
        let file = self.file(connections).await?;
        let excuse =
            query(sql!("clients/excuse")).bind(saturating_micros(outage)).bind(machine_time());
        file.named(excuse.execute(&file.pool).await).map(drop)
    }

    pub(crate) async fn live(
        &self,
        connections: &Connections,
    ) -> Result<HashMap<i64, ClientRecord>> {
        let ahead = connections.clock.ahead().await?;
        let read = |(id, renewed_at, roster): (i64, Micros, String)| {
            let client = ClientRecord {
                roster: serde_json::from_str(&roster).map_err(damaged)?,
                renewed_at: renewed_at + ahead,
                ..ClientRecord::default()
            };
            Ok((id, client))
        };
        let file = self.file(connections).await?;
        let live = query_as(sql!("clients/live")).bind(machine_time()).fetch_all(&file.pool).await;
        file.named(live)?.into_iter().map(read).collect()
    }

    pub(crate) async fn dead_among(
        &self,
        connections: &Connections,
        clients: &[ClientId],
    ) -> Result<Vec<ClientId>> {
        if clients.is_empty() {
            return Ok(Vec::new());
        }
        let file = self.file(connections).await?;
        let dead = query_scalar(sql!("clients/dead")).bind(to_json(&clients)?).bind(machine_time());
        file.named(dead.fetch_all(&file.pool).await)
    }

    pub(crate) async fn close(&self) {
        if let Some(file) = self.0.get() {
            file.pool.close().await;
        }
    }

    async fn file(&self, connections: &Connections) -> Result<&SideFile> {
        let open = async || {
            let main_file = connections.main_file().await?;
            let mut path = main_file.clone().into_os_string();
            path.push("-aq-clients");
            // If this fails, the file exists already or SQLite is about to say why it cannot.
            create_like(&main_file, path.as_ref()).ok();
            let options = SqliteConnectOptions::new()
                .filename(&path)
                .create_if_missing(true)
                .busy_timeout(BUSY_TIMEOUT);
            let pool = SqlitePoolOptions::new().max_connections(1).connect_lazy_with(options);
            let file = SideFile { path: path.into(), pool };
            file.named(file.pool.execute(sql!("clients/install")).await)?;
            Ok::<_, Error>(file)
        };
        self.0.get_or_try_init(open).await
    }
}

impl SideFile {
    fn named<T>(&self, result: sqlx::Result<T>) -> Result<T> {
        result.or_aq().map_err(|error| {
            let path = &self.path;
            error.context(format!("cannot use {path:?}, which every client must be able to write"))
        })
    }
}

/// Creates an empty file with the mode, group and owner of `model`, as SQLite does for its own side
/// files. Otherwise one command by root would lock the service out.
#[cfg(unix)]
fn create_like(model: &Path, path: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    let model = model.metadata()?;
    let file = crate::new_file::private().create_new(true).open(path)?;
    file.set_permissions(model.permissions())?;
    // Any member of the group may give the file to the group, but only root to its owner.
    fchown(&file, None, Some(model.gid()))?;
    fchown(&file, Some(model.uid()), None)
}

/// A new file inherits its folder's permissions there.
#[cfg(not(unix))]
fn create_like(_: &Path, _: &Path) -> std::io::Result<()> {
    Ok(())
}
