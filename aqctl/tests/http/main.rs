//! Talks to the real `aqctl serve --http`, on SQLite and on PostgreSQL.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

/// Makes two tests of each function that takes a [`Db`](harness::Db).
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name(&crate::harness::Db::sqlite());
            }

            #[test]
            #[ignore = "needs PostgreSQL: run scripts/test"]
            fn postgres() {
                super::$name(&crate::harness::Db::postgres());
            }
        }
    )*};
}

mod access;
mod administration;
mod client;
mod counts;
#[allow(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../cli/harness.rs"]
mod harness;
mod leases;
mod library;
mod limits;
mod messages;
mod slips;
