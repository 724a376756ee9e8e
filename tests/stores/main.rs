//! The behaviour suite on each real database, and what only one of them does.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod abandoned;
mod cable;
mod citus;
mod copies;
mod fixtures;
mod keeping;
mod limits;
mod own_server;
mod plain_transactions;
mod postgres;
mod postgres_clock;
mod postgres_crash;
mod postgres_failover;
mod postgres_logical;
mod postgres_manners;
mod postgres_outages;
mod postgres_plans;
mod postgres_pooler;
mod postgres_standby;
mod postgres_workers;
mod postgres_xmax;
mod replicas;
mod shop;
mod sqlite;
mod sqlite_modes;
mod this_test;
mod with_sqlx;

/// How long a test waits for something that must happen.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

/// Waits for something that must happen.
async fn until(what: &str, mut has_happened: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !has_happened().await {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE * 2, polling).await.expect(what);
}

mod on_sqlite {
    aq_testkit::behaviour_suite!(crate::fixtures::Sqlite, single_writer);
}

mod on_postgres {
    aq_testkit::behaviour_suite!(
        crate::fixtures::Postgres,
        ignore = "needs PostgreSQL: run scripts/test"
    );
}

mod through_pgbouncer {
    aq_testkit::behaviour_suite!(
        crate::fixtures::Pooled,
        ignore = "needs PgBouncer: run scripts/test"
    );
}

mod on_citus {
    aq_testkit::behaviour_suite!(
        crate::citus::fixture::Citus,
        ignore = "needs Citus: run scripts/test with AQ_CITUS_BIN"
    );
}
