//! The errors that every store gives in the same words.

use aq_model::{Error, ErrorKind};

/// The error for a queue record or a catalog revision that is out of date.
pub fn stale() -> Error {
    Error::new(ErrorKind::Stale, "the queue's definition keeps changing; try again")
}

/// The error for an acknowledgement that comes too late.
pub fn lease_lost() -> Error {
    let message = "the lease is lost: the message was reclaimed or withdrawn, \
                   so any work in the same transaction must be rolled back";
    Error::new(ErrorKind::LeaseLost, message)
}

/// The error for a transaction whose last statement was abandoned, and is still running.
pub fn still_running() -> Error {
    Error::new(ErrorKind::Busy, "the handler returned while one of its statements was running")
}

/// The error for an `in_tx` argument that is not an open transaction of type `C`.
pub fn not_a_transaction<C>() -> Error {
    let expected = std::any::type_name::<C>();
    Error::invalid(format!("in_tx needs an open transaction on a {expected}; begin one first"))
}

/// The warning that a store logs once it has migrated a database.
pub fn upgraded(database: impl std::fmt::Display, from: usize, to: usize) -> String {
    format!(
        "upgraded {database} from AQ format {from} to {to}, which earlier releases cannot open; \
         if this is a rehearsal on a copy, start no runner, or it will use the original's links and webhooks"
    )
}

/// The error for a call on a handle that has been closed.
pub fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the AQ handle is closed")
}
