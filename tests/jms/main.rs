//! The JMS API, in memory, on SQLite and on PostgreSQL.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "only some of the fixtures are needed")]
#[path = "../stores/fixtures.rs"]
mod fixtures;
#[path = "../stores/own_server.rs"]
mod own_server;
#[macro_use]
mod support;

mod acknowledgement;
mod bodies;
mod bridging;
mod connections;
mod consumers;
mod contexts;
mod corpus;
mod extensions;
mod headers;
mod kills;
mod listeners;
mod outages;
mod privileges;
mod properties;
mod selectors;
mod sending;
mod subscriptions;
mod temporaries;
mod traits;
mod transactions;
