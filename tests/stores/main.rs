//! The behaviour suite on each real database, and what only one of them does.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod fixtures;
mod keeping;
mod limits;
mod own_server;
mod plain_transactions;
mod postgres;
mod postgres_crash;
mod postgres_plans;
mod sqlite;

/// How long a test waits for something that must happen.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

mod on_sqlite {
    aq_testkit::behaviour_suite!(crate::fixtures::Sqlite);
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
