//! The heart of AQ: messages, rules, the queue engine and the contract that a store fulfils.
//!
//! Applications depend on the `aq-sdk` crate, which re-exports this and adds the databases.
//! What it does not re-export, and whatever is hidden from its documentation, may change in any release.

#[macro_use]
mod named_enum;

mod admin;
mod api;
mod bridge;
mod config;
mod engine;
mod error;
pub mod expr;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod hosts;
#[doc(hidden)]
pub mod internal;
mod limits;
mod memory;
mod message;
mod name;
pub mod notify;
mod secret;
pub mod store;
mod time;
pub mod trace;
pub mod transform;

pub use admin::monitoring;
pub use admin::{
    Admin, DeliveryModes, Direction, Grant, Privilege, QueueInfo, QueueSpec, QueueStats,
    Reservation, ReservationSpec, Retention, RetryDelay, SortOrder, Stats, Subscriber,
    SubscriberInfo, TableInfo, TableSpec, TransformInfo,
};
#[cfg(feature = "users")]
pub use admin::{Authenticator, Identity, UserInfo};
pub use admin::{
    Forward, Link, LinkInfo, PropagationState, PropagationStatus, Schedule, ScheduleInfo, Scope,
    Source, SourceStatus,
};
pub use admin::{Losses, Removal};
pub use admin::{Traffic, Transfer};
pub use api::Runner;
pub use api::{
    Acknowledge, AnyConnection, Aq, Batch, Browser, Consumer, Delivery, Enqueued, Failure,
    FailureStream, FromReceived, Heard, Incoming, Listener, MessageConsumer, MessageProducer,
    Queue, StoreConnection, Transaction, Worker,
};
pub use config::Config;
pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use hosts::one_url_per_host;
use internal::lock;
pub use limits::Limits;
pub use memory::{MemoryConnection, MemoryStore};
pub use message::{
    Body, BodyKind, ContentType, DeadLetter, DeadReason, FromBody, IntoBody, Message, MessageId,
    Received, State, Value,
};
pub use secret::Secret;
pub use time::Wait;

// Crates below version 1 whose items appear in this API.
#[doc(no_inline)]
pub use {async_trait::async_trait, futures, tracing};

/// The calls that take options before they are awaited. They are seldom named.
pub mod calls {
    pub use crate::admin::{Purge, Redrive, Replay};
    pub use crate::api::{Ack, Dequeue, DequeueInTx, Enqueue, HandledAs, Nack, SendableHandler};
}
