//! Runs the real binary. Each behaviour is written once, and run on SQLite and on PostgreSQL.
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

mod administration;
mod apply;
mod bad_input;
mod bench;
mod consume;
mod demo;
mod endpoints;
mod files;
mod harness;
mod messages;
mod monitoring;
mod moving;
mod notifications;
mod processes;
mod propagation;
mod terminal;
mod transforms;
mod users;
mod xslt;
