//! TLS toward a real PostgreSQL, and toward others without a process-wide provider.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../cli/harness.rs"]
mod harness;
mod libpq;
mod library;
mod server;
