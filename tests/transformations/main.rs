//! Real pipelines on queues. Each behaviour is written once, and run on every store.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

/// Makes three tests of each function that takes a [`Db`](support::Db).
macro_rules! on_every_store {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::support::Db;

            #[tokio::test]
            async fn in_memory() {
                Db::memory().run(super::$name).await;
            }

            #[tokio::test]
            async fn on_sqlite() {
                Db::sqlite().await.run(super::$name).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL: run scripts/test"]
            async fn on_postgres() {
                Db::postgres().await.run(super::$name).await;
            }
        }
    )*};
}

#[allow(dead_code, reason = "only some of the fixtures are needed")]
#[path = "../stores/fixtures.rs"]
mod fixtures;
mod queues;
mod stored_functions;
mod stylesheets;
mod support;
mod wrappers;
