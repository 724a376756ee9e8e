//! The heart of AQ: messages, rules, the queue engine and the contract that a store fulfils.
//!
//! Applications depend on the `aq-sdk` crate, which re-exports this and adds the databases.
//! What it does not re-export, and whatever is hidden from its documentation, may change in any release.

mod admin;
mod api;
mod bridge;
mod config;
mod engine;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
#[doc(hidden)]
pub mod internal;
pub mod notify;
mod panic;
mod secret;
pub mod trace;
pub mod transform;
mod wait;

pub use admin::monitoring;
pub use admin::{
    Admin, QueueInfo, QueueSpec, QueueStats, Reservation, ReservationSpec, Retention, RetryDelay,
    Subscriber, SubscriberInfo, TableInfo, TableSpec, TransformInfo,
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
    Acknowledge, Aq, Batch, Browser, Consumer, Delivery, Enqueued, Failure, FailureStream, Heard,
    Incoming, Listener, MessageConsumer, MessageProducer, Queue, StoreConnection, Transaction,
    Worker,
};
pub use aq_memory::{MemoryConnection, MemoryStore};
pub use aq_model::{
    Body, BodyKind, ContentType, DeadLetter, DeadReason, Error, ErrorKind, FromBody, FromReceived,
    IntoBody, Limits, Message, MessageId, Received, Result, State, Value,
};
pub use aq_store::{
    self as store, AnyConnection, DeliveryModes, Direction, Grant, Privilege, SortOrder, Stats,
};
pub use config::Config;
pub use secret::Secret;
pub use wait::Wait;

// Crates below version 1 whose items appear in this API.
#[doc(no_inline)]
pub use {async_trait::async_trait, futures, tracing};

/// The calls that take options before they are awaited. They are seldom named.
pub mod calls {
    pub use aq_model::HandledAs;

    pub use crate::admin::{Purge, Redrive, Replay};
    pub use crate::api::{Ack, Dequeue, DequeueInTx, Enqueue, Nack, SendableHandler};
}

/// Rules, conditions, selectors and the expressions of mappings.
pub mod expr {
    pub use aq_expr::{Expression, Rule, Subject};
}
