//! Ends a statement that the application has stopped waiting for.
//!
//! Dropping a statement's future does not stop it. It runs on, perhaps behind a lock for hours, and
//! its connection can do nothing else, not even roll back. sqlx has no call to cancel it.
//!
//! A server that checks its connections ends the statement when the socket closes, so there the
//! connection is replaced; that also frees the locks of a process that is killed. On any other, a
//! second connection cancels it, which costs each transaction a round trip to learn its backend.

use std::time::Duration;

use sqlx::{Connection, Executor, PgConnection, Row, query};
use tokio::time::timeout;

use crate::pools::{Pools, Purpose};

pub(crate) const BEGIN_WITH_CHECKS: &str =
    "BEGIN; SET LOCAL client_connection_check_interval = 250";

/// How long a statement that nobody waits for may go on.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum WayOut {
    Disconnect,
    Cancel { backend: i32 },
}

/// The transaction starts anew, since none can change its isolation level after a query.
pub(crate) async fn backend_of(connection: &mut PgConnection) -> sqlx::Result<i32> {
    let rows = connection.fetch_all("SELECT pg_backend_pid(); COMMIT AND CHAIN").await?;
    rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}

/// Waits out the grace time. The inner error is that of a statement which ended within it.
pub(crate) async fn await_idle(connection: &mut PgConnection) -> Option<sqlx::Result<()>> {
    timeout(GRACE, connection.flush()).await.ok()
}

impl WayOut {
    /// What begins another transaction on the same connection, with the same way out.
    pub(crate) fn begin(self) -> &'static str {
        match self {
            Self::Disconnect => BEGIN_WITH_CHECKS,
            Self::Cancel { .. } => "BEGIN",
        }
    }

    /// Leaves the connection in no transaction, or in one that has failed or soon will.
    pub(crate) async fn take(self, pools: &Pools, stuck: &mut PgConnection) -> sqlx::Result<()> {
        match self {
            Self::Disconnect => {
                // The server may be full, of just such statements, so an idle connection comes first.
                let options = pools.main.connect_options().as_ref().clone();
                let spare = match pools.main.try_acquire() {
                    Some(idle) => idle.detach(),
                    None => pools.sized(1).connect_lazy_with(options).acquire().await?.detach(),
                };
                // sqlx lets nobody close a transaction's connection, so another goes back to the pool.
                drop(std::mem::replace(stuck, spare));
            }
            Self::Cancel { backend } => {
                let mut tx = pools.of(Purpose::Service).begin().await?;
                let cancel = query("SELECT pg_cancel_backend($1)").bind(backend).persistent(false);
                cancel.execute(&mut *tx).await?;
                tx.commit().await?;
            }
        }
        Ok(())
    }
}
