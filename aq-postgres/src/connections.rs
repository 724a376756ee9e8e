//! Which connection a call runs on, and what its failure means.

use std::time::Duration;

use aq_core::store::{self, StoreTransaction, Tx};
use aq_core::{AnyConnection, Error, ErrorKind, Result};
use async_trait::async_trait;
use futures::FutureExt;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow, PgTypeInfo};
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Postgres, SqlSafeStr, Transaction,
    query_with,
};

use crate::error::{Stakes, convert, failed, is_conflict, timed_out};
use crate::warm::{Loan, WarmConnections};

/// How long AQ's own connections may stay silent before they are replaced.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

const MOST_CONFLICTS: u32 = 50;

#[derive(Clone)]
pub(crate) struct Connections {
    pub(crate) pool: PgPool,
    pub(crate) has_pooler: bool,
    service: PgPool,
    warm: WarmConnections,
}

/// One statement with its arguments.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) sql: String,
    pub(crate) arguments: PgArguments,
    pub(crate) types: Vec<PgTypeInfo>,
    pub(crate) stakes: Stakes,
    /// Whether it can rightly take any time, so that silence says nothing about the connection.
    pub(crate) may_wait: bool,
}

impl Call {
    pub(crate) fn unhurried(self) -> Self {
        Self { may_wait: true, ..self }
    }
}

impl Connections {
    pub(crate) fn new(pool: PgPool) -> Self {
        let service = sibling(&pool, None);
        Self { pool, has_pooler: false, service, warm: WarmConnections::default() }
    }

    /// Runs a call in the caller's transaction, or by itself on the pool.
    pub(crate) async fn run(&self, tx: Tx<'_>, call: Call) -> Result<Vec<PgRow>> {
        if let Some(connection) = tx {
            return self.fetch(callers(connection)?, call).await.map_err(failed);
        }
        let patience = if call.may_wait { Duration::MAX } else { PATIENCE * 4 };
        let loan = match self.warm.take() {
            Some(loan) => loan,
            None => Loan::from(&self.pool).await.map_err(failed)?,
        };
        let (rows, loan) = self.run_alone(loan, call, patience).await?;
        self.warm.keep(&self.pool, loan);
        Ok(rows)
    }

    /// Runs a call on the connection that applications never hold.
    pub(crate) async fn run_as_service(&self, call: Call) -> Result<Vec<PgRow>> {
        self.run_on_sibling(&self.service, call).await
    }

    pub(crate) async fn run_on_sibling(&self, sibling: &PgPool, call: Call) -> Result<Vec<PgRow>> {
        if sibling.size() == 0 {
            // The application may have given its pool a new password or host.
            sibling.set_connect_options(self.pool.connect_options().as_ref().clone());
        }
        let patience = if call.may_wait { PATIENCE * 40 } else { PATIENCE };
        let loan = Loan::from(sibling).await.map_err(failed)?;
        Ok(self.run_alone(loan, call, patience).await?.0)
    }

    async fn run_alone(
        &self,
        mut loan: Loan,
        call: Call,
        patience: Duration,
    ) -> Result<(Vec<PgRow>, Loan)> {
        let stakes = call.stakes;
        let fetched = tokio::time::timeout(patience, async {
            // Where the default isolation is stricter than READ COMMITTED, calls conflict often.
            for _ in 0..MOST_CONFLICTS {
                match self.commit(&mut loan.connection, call.clone()).await {
                    Err(error) if is_conflict(&error) => {}
                    fetched => return fetched,
                }
            }
            self.commit(&mut loan.connection, call).await
        });
        let error = match fetched.await.unwrap_or_else(|_| Err(timed_out())) {
            Ok(rows) => return Ok((rows, loan)),
            Err(error) => convert(error, stakes),
        };
        if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) {
            // It may lead to a server that is no longer the primary.
            drop(loan.connection.detach());
        }
        Err(error)
    }

    async fn commit(&self, connection: &mut PgConnection, call: Call) -> sqlx::Result<Vec<PgRow>> {
        if !self.has_pooler {
            return self.fetch(connection, call).await;
        }
        // A statement is parsed and run in two exchanges, which must reach the same server.
        let mut tx = connection.begin().await?;
        let rows = self.fetch(&mut tx, call).await?;
        tx.commit().await.map(|()| rows)
    }

    async fn fetch(&self, connection: &mut PgConnection, call: Call) -> sqlx::Result<Vec<PgRow>> {
        query_with(AssertSqlSafe(call.sql), call.arguments)
            .persistent(!self.has_pooler)
            .fetch_all(connection)
            .await
    }

    pub(crate) async fn begin(&self) -> Result<OwnTransaction> {
        self.pool.begin().await.map(OwnTransaction).map_err(failed)
    }

    pub(crate) async fn close(&self) {
        while self.warm.take().is_some() {}
        tokio::time::timeout(PATIENCE, self.service.close()).await.ok();
    }
}

/// A pool of one connection, set up like the application's.
pub(crate) fn sibling(pool: &PgPool, options: Option<&PgConnectOptions>) -> PgPool {
    let options = options.cloned().unwrap_or_else(|| pool.connect_options().as_ref().clone());
    pool.options()
        .clone()
        .min_connections(0)
        .max_connections(1)
        .acquire_timeout(PATIENCE)
        .connect_lazy_with(options)
}

/// Finds the connection in whatever was passed to `in_tx`.
pub(crate) fn callers(connection: &mut AnyConnection) -> Result<&mut PgConnection> {
    let connection = if connection.is::<PgConnection>() {
        connection.downcast_mut()
    } else {
        connection.downcast_mut::<Transaction<'static, Postgres>>().map(|tx| &mut **tx)
    };
    connection
        .filter(|open| open.is_in_transaction())
        .ok_or_else(store::not_a_transaction::<PgConnection>)
}

/// Sends a statement, and returns in the same poll, so that the caller cannot be cancelled between
/// the effect and its result. If the statement fails, the connection's next one reports that.
///
/// It relies on sqlx writing a prepared statement or a simple query out in its first poll, which
/// `install` verifies. `as_text` gives the same statement for a connection that keeps none prepared.
pub(crate) async fn send_without_waiting(
    connection: &mut PgConnection,
    has_pooler: bool,
    call: Call,
    as_text: impl FnOnce() -> String,
) -> Result<()> {
    connection.flush().await.map_err(failed)?;
    let sql = AssertSqlSafe(call.sql).into_sql_str();
    if !has_pooler && connection.cached_statements_size() > 0 {
        connection.prepare_with(sql.clone(), &call.types).await.map_err(failed)?;
        connection.execute(query_with(sql, call.arguments)).now_or_never()
    } else {
        connection.execute(AssertSqlSafe(as_text())).now_or_never()
    }
    .transpose()
    .map(drop)
    .map_err(failed)
}

pub(crate) struct OwnTransaction(pub(crate) Transaction<'static, Postgres>);

#[async_trait]
impl StoreTransaction for OwnTransaction {
    fn connection(&self) -> &AnyConnection {
        &*self.0
    }

    fn connection_mut(&mut self) -> &mut AnyConnection {
        &mut *self.0
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        // PostgreSQL answers the COMMIT of a failed transaction with a silent rollback.
        if let Err(error) = self.0.execute("SELECT").await {
            self.0.rollback().await.ok();
            return Err(Error::context(failed(error), "the transaction was rolled back"));
        }
        self.0.commit().await.map_err(|error| convert(error, Stakes::MayHaveCommitted))
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        // The failure of a statement that was not waited for would take the place of the rollback.
        self.0.flush().await.ok();
        self.0.rollback().await.map_err(failed)
    }
}
