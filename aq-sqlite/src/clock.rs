//! The database's clock. Every process on the file shares this machine's, so that is the one.
//!
//! A test's file has a table that says how far its clock is ahead. It can get that table only while
//! it has no queue, so a client that has seen a queue and no such table never looks again.
//! Heartbeats go by the machine's clock in any file, and so no lease ends when the clock moves.

use std::sync::OnceLock;
use std::time::SystemTime;

use aq_model::Result;
use aq_model::time::saturating_micros;
use aq_store::{ClockStore, Micros};
use async_trait::async_trait;
use sqlx::{Executor, SqliteConnection, SqlitePool, query, query_as, query_scalar};

use crate::SqliteStore;
use crate::connections::Durability;
use crate::error::OrAq;

pub(crate) fn machine_time() -> Micros {
    saturating_micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

#[derive(Debug)]
pub(crate) struct Clock {
    is_movable: OnceLock<bool>,
    /// Opened only if the clock is movable. Whoever asks the time may hold any other connection.
    pub(crate) pool: SqlitePool,
}

impl Clock {
    pub(crate) fn new(pool: SqlitePool) -> Self {
        Self { is_movable: OnceLock::new(), pool }
    }

    /// Finds out whether the clock is movable. It must come before any use of a queue.
    pub(crate) async fn learn(&self, connection: &mut SqliteConnection) -> Result<()> {
        if self.is_movable.get().is_none() {
            let (is_movable, has_queue): (bool, bool) =
                query_as(sql!("clock/kind")).fetch_one(connection).await.or_aq()?;
            if is_movable || has_queue {
                self.is_movable.get_or_init(|| is_movable);
            }
        }
        Ok(())
    }

    pub(crate) async fn now(&self) -> Result<Micros> {
        Ok(self.ahead().await? + machine_time())
    }

    /// How far it is ahead of the machine's.
    pub(crate) async fn ahead(&self) -> Result<Micros> {
        match self.is_movable.get() {
            Some(true) => query_scalar(sql!("clock/ahead")).fetch_one(&self.pool).await.or_aq(),
            _ => Ok(0),
        }
    }
}

#[async_trait]
impl ClockStore for SqliteStore {
    async fn make_movable(&self) -> Result<bool> {
        let mut write = self.connections.write(None, Durability::Unsynced).await?;
        let (was_movable, _): (bool, bool) =
            query_as(sql!("clock/kind")).fetch_one(&mut *write).await.or_aq()?;
        if !was_movable {
            write.execute(sql!("clock/make_movable")).await.or_aq()?;
        }
        write.finish().await?;
        self.connections.clock.learn(&mut *self.connections.reader().await?).await?;
        Ok(!was_movable)
    }

    async fn advance(&self, by: Micros) -> Result<()> {
        let mut write = self.connections.write(None, Durability::Unsynced).await?;
        query(sql!("clock/advance")).bind(by).execute(&mut *write).await.or_aq()?;
        write.finish().await
    }
}
