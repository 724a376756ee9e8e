//! The queue engine of AQ, its features, and the handles by which programs use them.
//!
//! Applications depend on the `aq-sdk` crate, which re-exports this and adds the databases.
//! What it does not re-export may change in any release.

mod admin;
mod adoption;
mod api;
mod catalog;
mod client;
mod config;
pub mod connector;
mod engine;
pub mod ext;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
pub mod monitoring;
pub mod notify;
mod panic;
mod propagation;
mod recurring;
mod reservations;
mod runner;
mod secret;
mod stored_transformations;
#[cfg(feature = "testing")]
pub mod testing;
pub mod trace;
mod transfer;
mod transformation;
mod turn;
#[cfg(feature = "users")]
mod users;
mod wait;

pub use aq_memory::{MemoryConnection, MemoryStore};
pub use aq_model::{
    AttemptError, Body, BodyKind, ContentType, DeadLetter, DeadReason, Error, ErrorKind, FromBody,
    FromReceived, IntoBody, Limits, Message, MessageId, Missing, Received, Result, State, Value,
};
pub use aq_store::{
    self as store, AnyConnection, DeliveryModes, Direction, Grant, Privilege, SortOrder, Stats,
    Which,
};

pub use crate::admin::Admin;
pub use crate::api::aq::Aq;
pub use crate::api::browser::Browser;
pub use crate::api::consumer::Consumer;
pub use crate::api::delivery::{Batch, Delivery};
pub use crate::api::failures::FailureStream;
pub use crate::api::find::{FoundCopies, FoundCopy};
pub use crate::api::incoming::{Acknowledge, Incoming};
pub use crate::api::listener::{Heard, Listener};
pub use crate::api::messaging::{MessageConsumer, MessageProducer};
pub use crate::api::outcome::HandlerError;
pub use crate::api::queue::Queue;
pub use crate::api::queue::amend::When;
pub use crate::api::runner::Runner;
pub use crate::api::transaction::{StoreConnection, Transaction};
pub use crate::api::worker::Worker;
pub use crate::catalog::delivery_limits::RateLimit;
pub use crate::catalog::forward::Forward;
pub use crate::catalog::info::{QueueInfo, SubscriberInfo, TableInfo};
pub use crate::catalog::link::Link;
pub use crate::catalog::options::{Retention, RetryDelay};
pub use crate::catalog::removal::{Losses, Removal};
pub use crate::catalog::spec::{QueueSpec, TableSpec};
pub use crate::catalog::subscribers::Subscriber;
pub use crate::config::Config;
pub use crate::engine::send::Enqueued;
pub use crate::monitoring::stats::QueueStats;
pub use crate::notify::failure::Failure;
pub use crate::propagation::links::LinkInfo;
pub use crate::propagation::schedules::{Schedule, ScheduleInfo, Scope};
pub use crate::propagation::sources::{Source, SourceStatus};
pub use crate::propagation::status::{PropagationState, PropagationStatus};
pub use crate::recurring::{CatchUp, Recurring, RecurringInfo};
pub use crate::reservations::Reservation;
pub use crate::reservations::spec::ReservationSpec;
pub use crate::secret::Secret;
pub use crate::stored_transformations::TransformInfo;
pub use crate::transfer::{Traffic, Transfer};
#[cfg(feature = "users")]
pub use crate::users::{
    UserInfo, authenticator::Authenticator, authenticator::Identity, rights::Rights,
};
pub use crate::wait::Wait;

// Crates below version 1 whose items appear in this API.
#[doc(no_inline)]
pub use {async_trait::async_trait, futures, tracing};

/// The calls that take options before they are awaited. They are seldom named.
pub mod calls {
    pub use aq_model::HandledAs;

    pub use crate::api::delivery::{Ack, Nack};
    pub use crate::api::dequeue::{Dequeue, DequeueInTx};
    pub use crate::api::enqueue::Enqueue;
    pub use crate::api::find::Find;
    pub use crate::api::handler::SendableHandler;
    pub use crate::api::messages::{Purge, Redrive, Replay};
    pub use crate::api::queue::amend::Amend;
}

/// The transactions of other PostgreSQL drivers.
pub mod drivers {
    pub use aq_store::DriverError;

    pub use crate::api::driver::{Driver, WithDriver};
}

/// What the tower layers of a [`Worker`] work with.
#[cfg(feature = "tower")]
pub mod layers {
    pub use crate::api::worker::layers::{Attempt, HandlerService};
}

/// Rules, conditions, selectors and the expressions of mappings.
pub mod expr {
    pub use aq_expr::{Expression, Rule, Subject};
}

/// Transformations: named, stored mappings of one message to another.
///
/// Applications use [`Transformer`](transform::Transformer). The rest is for those who write a kind
/// of their own.
pub mod transform {
    pub use crate::api::transformed::Transformed;
    pub use crate::api::transformer::Transformer;
    #[cfg(feature = "xml")]
    pub use crate::transformation::XsltFunction;
    pub use crate::transformation::context::Context;
    pub use crate::transformation::{Definition, Transform, TransformKind};
}
