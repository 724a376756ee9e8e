//! Runs the real binary. Each behaviour is written once, and run on SQLite and on PostgreSQL.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

#[macro_use]
mod both;

mod administration;
mod apply;
mod bad_input;
mod bench;
mod certificates;
mod consume;
mod default_file;
mod delivery_limits;
mod demo;
mod endpoints;
mod files;
mod finding;
mod harness;
mod headers;
mod mail;
mod messages;
mod monitoring;
mod moving;
mod nodes;
mod notifications;
mod outcomes;
mod processes;
mod propagation;
mod recurring;
mod removal;
mod routing;
mod scheduling;
mod sql_scripts;
mod starting;
mod terminal;
mod transforms;
mod users;
mod xslt;
