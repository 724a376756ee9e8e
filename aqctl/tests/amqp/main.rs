//! The AMQP listener, frame by frame: what no well-behaved client would show. `interop/` has the
//! tests with real clients.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

#[macro_use]
#[path = "../cli/both.rs"]
mod both;

mod access;
mod client;
mod command;
mod delivery;
mod guessing;
#[allow(dead_code, reason = "it is shared with the tests of the command line")]
#[path = "../cli/harness.rs"]
mod harness;
mod headers;
#[allow(dead_code, reason = "it is shared with the tests of the HTTP API")]
#[path = "../http/client.rs"]
mod http;
mod limits;
mod server;
mod sharing;
mod transactions;
mod ways_in;
