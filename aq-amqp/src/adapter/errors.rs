//! A broker's conditions as AQ's errors.

use std::fmt::Display;
use std::time::Duration;

use aq_core::{Error, ErrorKind};
use fe2o3_amqp_types::definitions::{self, AmqpError, ErrorCondition};
use serde_amqp::Value;

pub(super) fn invalid(text: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, text.to_string())
}

pub(super) fn unavailable(text: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, text.to_string())
}

pub(super) fn silent(timeout: Duration) -> Error {
    unavailable(format_args!("no answer in {timeout:?}"))
}

pub(super) fn breach(text: impl Display) -> Error {
    unavailable(format_args!("it does not keep to AMQP 1.0: {text}"))
}

pub(super) fn disconnected() -> Error {
    unavailable("the connection to the broker has ended")
}

/// `otherwise` is the kind for a condition that is absent or not of the standard.
pub(super) fn condition(
    what: &str,
    error: Option<definitions::Error>,
    otherwise: ErrorKind,
) -> Error {
    let Some(error) = error else { return Error::new(otherwise, what) };
    let name = match serde_amqp::to_value(&error.condition) {
        Ok(Value::Symbol(name)) => name.0,
        Ok(Value::String(name)) => name,
        _ => String::new(),
    };
    let kind = match name.strip_prefix("amqp:").unwrap_or_default() {
        "not-found" | "resource-deleted" => ErrorKind::NotFound,
        "unauthorized-access" | "not-allowed" => ErrorKind::PermissionDenied,
        "resource-limit-exceeded" => ErrorKind::FlowControl,
        "resource-locked" => ErrorKind::InUse,
        "link:message-size-exceeded" => ErrorKind::LimitExceeded,
        "decode-error" => ErrorKind::InvalidPayload,
        "invalid-field" => ErrorKind::InvalidInput,
        "not-implemented" => ErrorKind::Unsupported,
        "internal-error" | "illegal-state" | "connection:forced" | "link:detach-forced" => {
            ErrorKind::Unavailable
        }
        _ => otherwise,
    };
    let said = format!("{name} {}", error.description.unwrap_or_default());
    let said: String = said.trim_end().chars().take(500).collect();
    Error::new(kind, format!("{what}: {said:?}"))
}

/// Why a broker has rejected a message.
pub(super) fn rejection(error: Option<definitions::Error>) -> Error {
    let internal = ErrorCondition::AmqpError(AmqpError::InternalError);
    match &error {
        // Its commit may have been cut off.
        Some(cause) if cause.condition == internal => {
            let what = "the message may or may not have arrived";
            let said = condition(what, error, ErrorKind::OutcomeUnknown);
            Error::new(ErrorKind::OutcomeUnknown, said.to_string())
        }
        // Artemis says `failed` of a fault of its own, and of a message that it cannot store.
        Some(_) => condition("it refused the message", error, ErrorKind::Storage),
        None => Error::new(ErrorKind::InvalidPayload, "it refused the message"),
    }
}

/// The pause after this many failed connections in a row: from 0.1 s, doubling up to 5 s.
pub(super) fn pause_after(failures: u32) -> Duration {
    Duration::from_millis(50 << failures.clamp(1, 10)).min(Duration::from_secs(5))
}
