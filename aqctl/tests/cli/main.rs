//! Runs the real binary. Each behaviour is written once, and run on SQLite and on PostgreSQL.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

#[macro_use]
mod both;

mod administration;
mod bad_input;
mod bench;
mod consume;
mod endpoints;
mod files;
mod harness;
mod messages;
mod notifications;
mod processes;
mod propagation;
mod transforms;
mod users;
mod xslt;
