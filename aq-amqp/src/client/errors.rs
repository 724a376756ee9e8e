//! A broker's conditions as AQ's errors, and their way to the caller.

use std::fmt::Display;
use std::time::Duration;

use aq_core::ext::Backoff;
use aq_core::{Error, ErrorKind, Result};
use fe2o3_amqp_types::definitions;
use fe2o3_amqp_types::messaging::DeliveryState;
use serde_amqp::Value;

use crate::mapping::Product;
use crate::protocol::performatives::failed;

pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) fn invalid(text: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, text.to_string())
}

pub(super) fn unavailable(text: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, text.to_string())
}

pub(crate) fn unsupported(text: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, text.to_string())
}

pub(super) fn silent(timeout: Duration) -> Error {
    unavailable(format_args!("no answer in {timeout:?}"))
}

pub(super) fn protocol_error(text: impl Display) -> Error {
    unavailable(format_args!("it does not keep to AMQP 1.0: {text}"))
}

/// For what the shared state machines find wrong with the broker's frames.
pub(super) fn malformed(error: definitions::Error) -> Error {
    protocol_error(error.description.unwrap_or_default())
}

pub(super) fn overrun(error: definitions::Error) -> Error {
    Error::new(ErrorKind::LimitExceeded, error.description.unwrap_or_default())
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection, session, producer or consumer is closed")
}

pub(super) fn subscription_in_use() -> Error {
    Error::new(ErrorKind::InUse, "the subscription has a consumer")
}

pub(crate) fn lease_lost() -> Error {
    let text = "the connection to the broker has ended, or the broker has taken the message back, \
                so it will be delivered again";
    Error::new(ErrorKind::LeaseLost, text)
}

pub(super) fn may_come_again(cause: &Error) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, format!("the message may come again: {cause}"))
}

/// Whether trying again will not help. A broker may take a while to miss the last holder of a
/// client id or of a subscription.
pub(super) fn is_lasting(error: &Error) -> bool {
    !error.is_retryable() && error.kind() != ErrorKind::InUse
}

/// The outcome of a delivery that counts as a failed attempt.
pub(crate) fn failed_attempt() -> DeliveryState {
    DeliveryState::Modified(failed(Some(false)))
}

fn name_of(error: &definitions::Error) -> String {
    match serde_amqp::to_value(&error.condition) {
        Ok(Value::Symbol(name)) => name.0,
        Ok(Value::String(name)) => name,
        _ => String::new(),
    }
}

/// The conditions of the standard, and those of Azure Service Bus.
fn kind_of(name: &str) -> Option<ErrorKind> {
    Some(match name {
        "amqp:not-found" | "amqp:resource-deleted" => ErrorKind::NotFound,
        "amqp:unauthorized-access" | "amqp:not-allowed" => ErrorKind::PermissionDenied,
        "amqp:resource-limit-exceeded" | "com.microsoft:server-busy" => ErrorKind::FlowControl,
        "amqp:resource-locked" => ErrorKind::InUse,
        "amqp:link:message-size-exceeded" => ErrorKind::LimitExceeded,
        "amqp:decode-error" => ErrorKind::InvalidPayload,
        "amqp:invalid-field"
        | "com.microsoft:argument-error"
        | "com.microsoft:argument-out-of-range" => ErrorKind::InvalidInput,
        "amqp:not-implemented" => ErrorKind::Unsupported,
        "com.microsoft:entity-disabled" => ErrorKind::Stopped,
        "amqp:internal-error"
        | "amqp:illegal-state"
        | "amqp:connection:forced"
        | "amqp:link:detach-forced"
        | "com.microsoft:timeout" => ErrorKind::Unavailable,
        _ => return None,
    })
}

fn quoting(kind: ErrorKind, what: &str, error: &definitions::Error) -> Error {
    let said = format!("{} {}", name_of(error), error.description.as_deref().unwrap_or_default());
    let said: String = said.trim_end().chars().take(500).collect();
    Error::new(kind, format!("{what}: {said:?}"))
}

/// `otherwise` is the kind for a condition that is absent or unknown.
pub(super) fn condition(
    what: &str,
    error: Option<definitions::Error>,
    otherwise: ErrorKind,
) -> Error {
    match error {
        Some(error) => quoting(kind_of(&name_of(&error)).unwrap_or(otherwise), what, &error),
        None => Error::new(otherwise, what),
    }
}

/// Why a broker has rejected a message. The kinds `InvalidInput`, `InvalidPayload` and
/// `LimitExceeded` make a forwarded message dead, so only a condition that blames it gets those.
pub(super) fn rejection(error: Option<definitions::Error>) -> Error {
    let Some(error) = error else {
        return Error::new(ErrorKind::Storage, "it refused the message, and gave no reason");
    };
    let name = name_of(&error);
    if matches!(&*name, "amqp:internal-error" | "com.microsoft:timeout") {
        // The broker's commit may have been cut off.
        return quoting(
            ErrorKind::OutcomeUnknown,
            "the message may or may not have arrived",
            &error,
        );
    }
    let kind = if has_oversized_headers(&error) { Some(ErrorKind::LimitExceeded) } else { None };
    // Artemis gives no condition of the standard for an address that went after its link was attached.
    let is_gone = error.description.as_ref().is_some_and(|text| text.starts_with("AMQ119002:"));
    let kind = kind
        .or(is_gone.then_some(ErrorKind::NotFound))
        .or_else(|| kind_of(&name))
        .unwrap_or(ErrorKind::Storage);
    quoting(kind, "it refused the message", &error)
}

/// Artemis, and RabbitMQ from 4.3, give this the same condition as faults of their own.
fn has_oversized_headers(error: &definitions::Error) -> bool {
    error.description.as_ref().is_some_and(|text| text.starts_with("AMQ149005:"))
        || reason_of(error) == Some("property-limit-exceeded")
}

/// Why a queue has rejected a message, as RabbitMQ says from 4.3.
pub(super) fn reason_of(error: &definitions::Error) -> Option<&str> {
    let reason = error.info.as_ref()?.get("reason")?;
    if let Value::Symbol(reason) = reason { Some(reason.as_str()) } else { None }
}

/// Why a commit has failed, if the rejection of its discharge makes it sure that it has.
pub(super) fn rollback(cause: Option<definitions::Error>, product: Product) -> Option<Error> {
    let cause = cause?;
    let text = cause.description.as_deref().unwrap_or_default();
    if product == Product::Artemis && text.contains("Duplicate message detected") {
        let text = "it did not commit, because a message repeats a deduplication key";
        return Some(Error::new(ErrorKind::AlreadyExists, text));
    }
    // AQ's listener hangs up when it does not know.
    let is_sure = product == Product::Aq || name_of(&cause).starts_with("amqp:transaction:");
    is_sure.then(|| condition("it did not commit", Some(cause), ErrorKind::Busy))
}

pub(super) fn closed_by_broker(error: Option<definitions::Error>) -> Error {
    let field = error.as_ref().and_then(|error| error.info.as_ref()?.get("invalid-field"));
    match (field, &error) {
        (Some(Value::Symbol(field)), Some(error)) if field.as_str() == "container-id" => {
            quoting(ErrorKind::InUse, "the client id is in use", error)
        }
        _ => condition("it closed the connection", error, ErrorKind::Unavailable),
    }
}

/// The pause after this many failures in a row: from 0.1 s, doubling up to 5 s. It is short enough
/// that a call which waits for `timeout` sees another try.
pub(super) fn pause_after(failures: u32, timeout: Duration) -> Duration {
    let backoff = Backoff::new(Duration::from_millis(100), LONGEST_PAUSE);
    if failures == 0 { Duration::ZERO } else { backoff.pause_after(failures).min(timeout / 2) }
}

/// Where the result of a call is left.
pub(super) type Reply = tokio::sync::oneshot::Sender<Result<()>>;

pub(super) fn answer(replies: impl IntoIterator<Item = Reply>, result: &Result<()>) {
    for reply in replies {
        reply.send(result.clone()).ok();
    }
}
