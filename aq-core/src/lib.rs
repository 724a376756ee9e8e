//! The heart of AQ: messages, rules, the queue engine and the contract that a store fulfils.
//!
//! Applications depend on the `aq-sdk` crate, which re-exports all of this and adds the databases.

#[macro_use]
mod named_enum;

mod error;
pub mod expr;
mod limits;
mod message;
pub mod transform;

pub use error::{Error, ErrorKind, Result};
pub use limits::Limits;
pub use message::{
    Body, BodyKind, DeadLetter, DeadReason, FromBody, IntoBody, Message, MessageId, Received,
    State, Value,
};
