//! Errors in AMQP's terms.

use aq_core::ErrorKind as Native;
use aq_jms::ErrorKind as Jms;
use fe2o3_amqp_types::definitions::{AmqpError, Error, LinkError};
use fe2o3_amqp_types::messaging::{Outcome, Rejected};

use crate::protocol::error;

/// JMS clients choose their exception by the condition.
pub(super) fn condition(cause: impl Into<aq_jms::Error>) -> Error {
    let cause = cause.into();
    let condition = match (cause.kind(), cause.native().kind()) {
        (Jms::InvalidDestination, _) => AmqpError::NotFound,
        (Jms::Security, _) => AmqpError::UnauthorizedAccess,
        (Jms::ResourceAllocation, _) => AmqpError::ResourceLimitExceeded,
        (_, Native::InUse) | (Jms::IllegalState, Native::InvalidInput) => AmqpError::ResourceLocked,
        (_, Native::Stopped) => AmqpError::NotAllowed,
        (Jms::MessageFormat, _) => AmqpError::DecodeError,
        (Jms::InvalidSelector | Jms::InvalidClientId | Jms::IllegalArgument, _) => {
            AmqpError::InvalidField
        }
        _ => AmqpError::InternalError,
    };
    error(condition, cause)
}

/// A message past a limit will never fit, but `resource-limit-exceeded` invites another try.
pub(super) fn refusal_of_message(cause: impl Into<aq_jms::Error>) -> Error {
    let cause = cause.into();
    match cause.native().kind() {
        Native::LimitExceeded => error(LinkError::MessageSizeExceeded, cause),
        _ => condition(cause),
    }
}

pub(super) fn rejected(error: Error) -> Outcome {
    Rejected { error: Some(error) }.into()
}
