//! The clock that tests move, by the SQL in `sql/clock`.

use aq_model::Result;
use aq_store::{ClockStore, Micros};
use async_trait::async_trait;
use sqlx::Executor;

use crate::PostgresStore;
use crate::calls::Function;
use crate::error::{code, failed};

#[async_trait]
impl ClockStore for PostgresStore {
    async fn make_movable(&self) -> Result<bool> {
        const DUPLICATE_TABLE: &str = "42P07";
        // The statements of one simple query are one transaction.
        let script = concat!(
            include_str!("../sql/migrations/lock.sql"),
            include_str!("../sql/clock/make_movable.sql")
        );
        for server in self.every_server() {
            match server.pools().main.execute(script).await {
                Ok(_) => {}
                Err(error) if code(&error) == DUPLICATE_TABLE => return Ok(false),
                Err(error) => return Err(failed(error)),
            }
        }
        Ok(true)
    }

    async fn advance(&self, by: Micros) -> Result<()> {
        let call = Function::open("test_clock_advance").arg("span", by).writing()?;
        for server in self.every_server() {
            server.run(None, call.clone()).await?;
        }
        Ok(())
    }
}
