use std::error::Error as _;

use aq_model::{Error, ErrorKind};
use aq_store::DriverError;
use sqlx::Error as SqlxError;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgDatabaseError, PgSeverity};

use crate::tls::TUNNEL;

const POOLER_ADVICE: &str = "behind a pooler such as PgBouncer, add aq_pooler=true to the URL, \
                             or call PostgresStore::behind_pooler";

const OLD_CERTIFICATE: &str = "its certificate is not X.509 version 3, like the one that Citus makes for itself; \
                               give it one that is, or add sslmode=disable to the URL";

/// The SQLSTATE by which an acknowledgement fails its transaction.
const LEASE_LOST: &str = "AQ001";

/// Whether a statement that was cut off may have committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommitRisk {
    NothingCommitted,
    MayHaveCommitted,
}

pub(crate) fn convert(error: SqlxError, risk: CommitRisk) -> Error {
    let error = tunnel_failure(&error).unwrap_or(error);
    let code = code(&error);
    let cause =
        error.as_database_error().map_or_else(|| error.to_string(), |e| e.message().to_owned());
    let is_cut_off = matches!(error, SqlxError::Io(_) | SqlxError::Tls(_) | SqlxError::Protocol(_))
        || is_disconnection(&code)
        || has_lost_a_node(&error)
        // A server that fails to write a commit record stops, and may find it whole in recovery.
        || risk == CommitRisk::MayHaveCommitted && ends_the_session(&error);
    let (kind, text) = match (&error, code.as_str()) {
        (_, LEASE_LOST) => return aq_store::lease_lost(),
        _ if is_cut_off && risk == CommitRisk::MayHaveCommitted => (
            ErrorKind::OutcomeUnknown,
            format!(
                "the connection to PostgreSQL broke, so the change may or may not be committed: {cause}"
            ),
        ),
        _ if is_cut_off && cause.contains("UnsupportedCertVersion") => {
            unreachable_by(OLD_CERTIFICATE)
        }
        _ if is_cut_off => unreachable_by(&cause),
        (SqlxError::PoolTimedOut, _) => {
            let text = "no PostgreSQL connection came free in time: the pool is too small or the server is down";
            (ErrorKind::Busy, text.to_owned())
        }
        // A session has lost a prepared statement, or has another client's.
        (_, code @ ("26000" | "42P05")) => {
            (kind(&error, code), format!("PostgreSQL: {cause}; {POOLER_ADVICE}"))
        }
        (_, code) => (kind(&error, code), format!("PostgreSQL: {cause}")),
    };
    Error::new(kind, text).with_source(error)
}

/// For a statement in another driver's transaction, which cannot have committed.
pub(crate) fn of_driver(error: DriverError) -> Error {
    let (kind, text) = match &error {
        DriverError::Server { code, .. } if code == LEASE_LOST => return aq_store::lease_lost(),
        DriverError::Server { code, message } if !is_disconnection(code) => {
            (kind_of_code(code).unwrap_or(ErrorKind::Storage), format!("PostgreSQL: {message}"))
        }
        DriverError::NoTransaction => return Error::invalid(error.to_string()),
        _ => unreachable_by(&error.to_string()),
    };
    Error::new(kind, text).with_source(error)
}

fn is_disconnection(code: &str) -> bool {
    code.starts_with("08") || code.starts_with("57P")
}

fn unreachable_by(cause: &str) -> (ErrorKind, String) {
    (ErrorKind::Unavailable, format!("PostgreSQL cannot be reached: {cause}"))
}

/// What a tunnel has reported in the server's place, as the failure to connect that it is.
fn tunnel_failure(error: &SqlxError) -> Option<SqlxError> {
    let answer = server_answer(error)?;
    let failure = || SqlxError::Io(std::io::Error::other(answer.message().to_owned()));
    (answer.routine() == Some(TUNNEL)).then(failure)
}

/// Citus reports a broken connection to another node as an internal error, with libpq's text.
fn has_lost_a_node(error: &SqlxError) -> bool {
    server_answer(error).is_some_and(|answer| {
        answer.code() == "XX000"
            && matches!(
                answer.routine(),
                Some("ReportResultError" | "CheckRemoteTransactionsHealth")
            )
            && ["connection", "server"].iter().any(|word| answer.message().contains(word))
    })
}

fn ends_the_session(error: &SqlxError) -> bool {
    server_answer(error)
        .is_some_and(|error| matches!(error.severity(), PgSeverity::Fatal | PgSeverity::Panic))
}

/// Whether the server has refused a statement, and the session goes on.
pub(crate) fn was_refused(error: &SqlxError) -> bool {
    error.as_database_error().is_some() && !ends_the_session(error)
}

fn kind(error: &SqlxError, code: &str) -> ErrorKind {
    match (error, kind_of_code(code)) {
        (SqlxError::PoolClosed, _) => ErrorKind::Closed,
        (SqlxError::Configuration(_), _) => ErrorKind::InvalidInput,
        (_, Some(kind)) => kind,
        // Class 22 is a bad setting. Any other session may be refused just for now: on a full disk
        // one fails to start with the code of an internal error.
        _ if ends_the_session(error) && !code.starts_with("22") => ErrorKind::Unavailable,
        _ => ErrorKind::Storage,
    }
}

fn kind_of_code(code: &str) -> Option<ErrorKind> {
    Some(match code {
        "40001" | "40P01" | "55P03" | "57014" => ErrorKind::Busy,
        // Read-only after a failover, or out of files, disk, memory or connections.
        "25006" | "53000" | "53100" | "53200" | "53300" => ErrorKind::Unavailable,
        "42501" | "28000" | "28P01" => ErrorKind::PermissionDenied,
        "3D000" | "42704" => ErrorKind::NotFound,
        "54000" => ErrorKind::LimitExceeded,
        "0A000" => ErrorKind::Unsupported,
        _ => return None,
    })
}

/// A serialisation failure or a deadlock, after which the same statement may well succeed.
pub(crate) fn is_conflict(error: &SqlxError) -> bool {
    is_unserializable(error) || code(error) == "40P01"
}

pub(crate) fn is_unserializable(error: &SqlxError) -> bool {
    code(error) == "40001"
}

pub(crate) fn has_too_many_connections(error: &SqlxError) -> bool {
    code(error) == "53300"
}

pub(crate) fn is_read_only(error: &SqlxError) -> bool {
    code(error) == "25006"
}

/// Whether the server ended the statement, as `statement_timeout` does.
pub(crate) fn was_cancelled(error: &Error) -> bool {
    was_answered_with(error, "57014")
}

pub(crate) fn is_undefined_function(error: &Error) -> bool {
    was_answered_with(error, "42883")
}

/// Whether the error is for want of an answer, rather than the server's refusal or AQ's verdict on it.
pub(crate) fn is_unanswered(error: &Error) -> bool {
    error.source().is_some() && answer_in(error).is_none()
}

fn was_answered_with(error: &Error, wanted: &str) -> bool {
    answer_in(error).and_then(DatabaseError::code).is_some_and(|code| code == wanted)
}

fn answer_in(error: &Error) -> Option<&dyn DatabaseError> {
    // `Error` keeps sqlx's own error behind an `Arc`, which no downcast sees through.
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.find_map(|cause| cause.downcast_ref::<Box<dyn DatabaseError>>()).map(AsRef::as_ref)
}

/// The SQLSTATE, which is empty if the server has not answered.
pub(crate) fn code(error: &SqlxError) -> String {
    error.as_database_error().and_then(DatabaseError::code).unwrap_or_default().into_owned()
}

fn server_answer(error: &SqlxError) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

/// For an error that cannot have left a commit behind.
pub(crate) fn failed(error: SqlxError) -> Error {
    convert(error, CommitRisk::NothingCommitted)
}

pub(crate) fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Storage, format!("AQ's data in PostgreSQL cannot be read: {error}"))
}

pub(crate) fn timed_out() -> SqlxError {
    SqlxError::Io(std::io::Error::new(
        std::io::ErrorKind::TimedOut,
        "the server has stopped answering",
    ))
}

pub(crate) fn left_behind() -> SqlxError {
    let text = "the server has restarted, or another has become the primary";
    SqlxError::Io(std::io::Error::new(std::io::ErrorKind::ConnectionAborted, text))
}

pub(crate) fn silent() -> Error {
    failed(timed_out())
}
