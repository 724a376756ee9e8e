//! The JMS API, in memory, on SQLite, on PostgreSQL, and over AMQP on four brokers.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "only some of the fixtures are needed")]
#[path = "../stores/fixtures.rs"]
mod fixtures;
#[path = "../stores/own_server.rs"]
mod own_server;
#[allow(dead_code, reason = "shared with the tests of the adapter")]
#[path = "../servers/mod.rs"]
mod servers;
#[path = "../stores/this_test.rs"]
mod this_test;
#[macro_use]
mod support;

mod acknowledgement;
mod bodies;
mod bridging;
mod cancelling;
mod connections;
mod consumers;
mod contexts;
mod corpus;
mod extensions;
mod headers;
mod kills;
mod listeners;
mod order;
mod outages;
mod pipelines;
mod privileges;
mod properties;
mod reconnection;
mod selectors;
mod sending;
mod subscriptions;
mod temporaries;
mod traits;
mod transactions;
mod unsupported;
