//! The two kinds of transaction that an application can give to `in_tx`.

use std::time::Duration;

use aq::AnyConnection;
use sqlx::{PgPool, Postgres, Sqlite, SqlitePool};

use super::Client;
use crate::Result;

/// The time limit that an application puts on its own use of a connection. What AQ does on its
/// own account gets none here, so that a hang shows.
pub(super) async fn limited<T, E>(
    work: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T>
where
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    tokio::time::timeout(Duration::from_secs(10), work).await?.map_err(Into::into)
}

#[derive(Clone)]
pub(super) enum Pool {
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

pub(super) enum Transaction {
    Aq(aq::Transaction),
    Postgres(sqlx::Transaction<'static, Postgres>),
    Sqlite(sqlx::Transaction<'static, Sqlite>),
}

impl Client {
    /// A plain transaction is sqlx's, on the pool that AQ uses too.
    pub(super) async fn begin(&self, is_plain: bool) -> Result<Transaction> {
        Ok(match &self.pool {
            _ if !is_plain => Transaction::Aq(self.aq.begin().await?),
            Pool::Postgres(pool) => Transaction::Postgres(limited(pool.begin()).await?),
            Pool::Sqlite(pool) => {
                Transaction::Sqlite(limited(pool.begin_with("BEGIN IMMEDIATE")).await?)
            }
        })
    }
}

impl Transaction {
    pub(super) fn connection(&mut self) -> &mut AnyConnection {
        match self {
            Self::Aq(tx) => &mut **tx,
            Self::Postgres(tx) => &mut **tx,
            Self::Sqlite(tx) => &mut **tx,
        }
    }

    pub(super) async fn commit(self) -> Result {
        match self {
            Self::Aq(tx) => Ok(tx.commit().await?),
            Self::Postgres(tx) => limited(tx.commit()).await,
            Self::Sqlite(tx) => limited(tx.commit()).await,
        }
    }

    pub(super) async fn rollback(self) -> Result {
        match self {
            Self::Aq(tx) => Ok(tx.rollback().await?),
            Self::Postgres(tx) => limited(tx.rollback()).await,
            Self::Sqlite(tx) => limited(tx.rollback()).await,
        }
    }
}
