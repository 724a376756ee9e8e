//! The clock that tests move, by the SQL in `sql/clock`.

use aq_model::Result;
use aq_store::{ClockStore, Micros};
use async_trait::async_trait;
use sqlx::Executor;

use crate::PostgresStore;
use crate::calls::Function;
use crate::error::failed;

#[async_trait]
impl ClockStore for PostgresStore {
    async fn make_movable(&self) -> Result<bool> {
        const DUPLICATE_TABLE: &str = "42P07";
        let pool = self.connections.pools().main.clone();
        // The statements of one simple query are one transaction.
        let script = concat!(
            include_str!("../sql/migrations/lock.sql"),
            include_str!("../sql/clock/make_movable.sql")
        );
        let made = match self.cluster.get() {
            Some(cluster) => cluster.execute_everywhere(script).await,
            None => pool.execute(script).await.map(drop),
        };
        match made {
            Ok(()) => Ok(true),
            Err(sqlx::Error::Database(error))
                if error.code().as_deref() == Some(DUPLICATE_TABLE) =>
            {
                Ok(false)
            }
            Err(error) => Err(failed(error)),
        }
    }

    async fn advance(&self, by: Micros) -> Result<()> {
        let call = Function::open("test_clock_advance").arg("span", by).writing()?;
        match self.cluster.get() {
            Some(cluster) => cluster.run_everywhere(call).await,
            None => self.connections.run(None, call).await.map(drop),
        }
    }
}
