//! Heartbeats. They have a file of their own, because the main file's one write lock may be held
//! by an application for longer than any lease.

use std::collections::HashMap;
use std::time::Duration;

use aq_core::Result;
use aq_core::store::{ClientRecord, Micros, Roster};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{Executor, SqlitePool, query, query_as, query_scalar};
use tokio::sync::OnceCell;

use crate::connections::Connections;
use crate::error::{OrAq, damaged};
use crate::{BUSY_TIMEOUT, micros, now, to_json};

#[derive(Debug, Default)]
pub(crate) struct Clients(OnceCell<SqlitePool>);

impl Clients {
    pub(crate) async fn heartbeat(
        &self,
        connections: &Connections,
        client: i64,
        ttl: Option<Duration>,
        roster: Option<&Roster>,
    ) -> Result<()> {
        let pool = self.pool(connections).await?;
        let now = now();
        let lapses_at = ttl.map_or(0, |ttl| now.saturating_add(micros(ttl)));
        query(sql!("clients/heartbeat"))
            .bind(client)
            .bind(lapses_at)
            .bind(now)
            .bind(roster.map(to_json).transpose()?)
            .execute(pool)
            .await
            .or_aq()
            .map(drop)
    }

    pub(crate) async fn prolong(
        &self,
        connections: &Connections,
        client: i64,
        ttl: Duration,
    ) -> Result<bool> {
        let mut connection = self.pool(connections).await?.acquire().await.or_aq()?;
        let now = now();
        let prolong = query(sql!("clients/prolong")).bind(client);
        let prolong = prolong.bind(now.saturating_add(micros(ttl))).bind(now);
        Ok(prolong.execute(&mut *connection).await.or_aq()?.rows_affected() > 0)
    }

    pub(crate) async fn live(
        &self,
        connections: &Connections,
    ) -> Result<HashMap<i64, ClientRecord>> {
        let read = |(id, renewed_at, roster): (i64, Micros, String)| {
            let mut client = ClientRecord::default();
            client.roster = serde_json::from_str(&roster).map_err(damaged)?;
            client.renewed_at = renewed_at;
            Ok((id, client))
        };
        let live = query_as(sql!("clients/live")).bind(now());
        live.fetch_all(self.pool(connections).await?).await.or_aq()?.into_iter().map(read).collect()
    }

    pub(crate) async fn dead_among(
        &self,
        connections: &Connections,
        clients: &[i64],
    ) -> Result<Vec<i64>> {
        if clients.is_empty() {
            return Ok(Vec::new());
        }
        let pool = self.pool(connections).await?;
        query_scalar(sql!("clients/dead"))
            .bind(to_json(&clients)?)
            .bind(now())
            .fetch_all(pool)
            .await
            .or_aq()
    }

    pub(crate) async fn close(&self) {
        if let Some(pool) = self.0.get() {
            pool.close().await;
        }
    }

    async fn pool(&self, connections: &Connections) -> Result<&SqlitePool> {
        let open = async || {
            // SQLite's own path is the same in every process, however each spelt it.
            let main_file = query_scalar::<_, String>(sql!("clients/main_file"));
            let main_file = main_file.fetch_one(&mut *connections.reader().await?).await.or_aq()?;
            let options = SqliteConnectOptions::new()
                .filename(format!("{main_file}-aq-clients"))
                .create_if_missing(true)
                .busy_timeout(BUSY_TIMEOUT);
            let pool = SqlitePoolOptions::new().max_connections(1).connect_lazy_with(options);
            pool.execute(sql!("clients/install")).await.or_aq()?;
            Ok(pool)
        };
        self.0.get_or_try_init(open).await
    }
}
