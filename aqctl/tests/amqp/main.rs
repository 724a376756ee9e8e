//! The AMQP listener, frame by frame: what no well-behaved client would show. `interop/` has the
//! tests with real clients.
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
mod client;
mod command;
mod delivery;
#[allow(dead_code, reason = "it is shared with the tests of the command line")]
#[path = "../cli/harness.rs"]
mod harness;
mod limits;
mod server;
mod sharing;
mod transactions;
