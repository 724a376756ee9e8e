//! The client library's errors as AQ's.

use aq_core::{Error, ErrorKind};
use krafka::KrafkaError;
use krafka::error::ErrorCode;

/// Never gives a kind that blames a message.
pub(crate) fn translate(error: KrafkaError) -> Error {
    use ErrorCode::{
        ClusterAuthorizationFailed, GroupAuthorizationFailed, TopicAuthorizationFailed,
        UnknownTopicOrPartition,
    };
    let (kind, text) = match &error {
        KrafkaError::Auth { .. } => (ErrorKind::PermissionDenied, error.to_string()),
        KrafkaError::Broker { code: TopicAuthorizationFailed, .. } => {
            (ErrorKind::PermissionDenied, "Kafka's ACLs do not let this user use it".to_owned())
        }
        KrafkaError::Broker {
            code: GroupAuthorizationFailed | ClusterAuthorizationFailed, ..
        } => (ErrorKind::PermissionDenied, error.to_string()),
        KrafkaError::UnknownTopic { .. }
        | KrafkaError::Broker { code: UnknownTopicOrPartition, .. } => {
            (ErrorKind::NotFound, "it does not exist; create it at Kafka".to_owned())
        }
        KrafkaError::DeliveryTimeout { possibly_written: true, .. }
        | KrafkaError::OutOfOrderSequence { .. } => (ErrorKind::OutcomeUnknown, error.to_string()),
        KrafkaError::Closed { .. } => (ErrorKind::Unavailable, "the client has stopped".to_owned()),
        _ => (ErrorKind::Unavailable, error.to_string()),
    };
    Error::new(kind, text)
}

/// The error for a record whose batch has failed.
///
/// The client library judges by the last try, and takes "not the leader" to mean "not written". But a
/// leader that is deposed while it waits for its replicas gives that answer too, after it has written.
pub(crate) fn send_failure(error: KrafkaError, was_retried: bool) -> Error {
    let is_unexplained =
        matches!(error, KrafkaError::Broker { code: ErrorCode::UnknownServerError, .. });
    let error = translate(error);
    if was_retried || is_unexplained {
        return Error::new(ErrorKind::OutcomeUnknown, error.to_string());
    }
    error
}

/// The error for a record, if this failure says that some record of its batch is at fault.
pub(crate) fn refusal(error: &KrafkaError) -> Option<Error> {
    let KrafkaError::Broker { code, .. } = error else { return None };
    match code {
        ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge => Some(Error::new(
            ErrorKind::LimitExceeded,
            "Kafka refused the message, which is larger than its max.message.bytes or segment.bytes",
        )),
        ErrorCode::InvalidRecord => Some(Error::new(
            ErrorKind::InvalidPayload,
            format!("Kafka refused the message: {error}"),
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_is_in_doubt_if_any_try_may_have_been_written() {
        let timed_out = || KrafkaError::delivery_timeout(false, "no leader");
        let answered = |code| KrafkaError::broker(code, "produce failed");
        for (error, was_retried, kind) in [
            (timed_out(), false, ErrorKind::Unavailable),
            (timed_out(), true, ErrorKind::OutcomeUnknown),
            (answered(ErrorCode::TopicAuthorizationFailed), false, ErrorKind::PermissionDenied),
            (answered(ErrorCode::TopicAuthorizationFailed), true, ErrorKind::OutcomeUnknown),
            (answered(ErrorCode::UnknownServerError), false, ErrorKind::OutcomeUnknown),
        ] {
            let error = send_failure(error, was_retried);
            assert_eq!(error.kind(), kind, "{error}");
        }
    }
}
