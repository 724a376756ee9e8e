use aq_model::{Error, ErrorKind};
use sqlx::Error as SqlxError;

/// Turns a driver's result into ours.
pub(crate) trait OrAq<T> {
    fn or_aq(self) -> aq_model::Result<T>;
}

impl<T> OrAq<T> for Result<T, SqlxError> {
    fn or_aq(self) -> aq_model::Result<T> {
        self.map_err(convert)
    }
}

fn convert(error: SqlxError) -> Error {
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<i32>().ok());
    // The low byte of an extended result code is the primary one.
    let kind = match (&error, code.map(|code| code & 0xff)) {
        (SqlxError::PoolTimedOut, _) | (_, Some(5 | 6)) => return busy().with_source(error),
        (SqlxError::PoolClosed, _) => ErrorKind::Closed,
        (SqlxError::Io(_), _) | (_, Some(13 | 14)) => ErrorKind::Unavailable,
        (_, Some(3 | 8)) => ErrorKind::PermissionDenied,
        (_, Some(18)) => ErrorKind::LimitExceeded,
        _ => ErrorKind::Storage,
    };
    let cause =
        error.as_database_error().map_or_else(|| error.to_string(), |e| e.message().to_owned());
    Error::new(kind, format!("SQLite: {cause}")).with_source(error)
}

pub(crate) fn busy() -> Error {
    let text = "the SQLite database is locked by another transaction; try again. If that \
                transaction is the caller's own, pass it with in_tx; if it reads before it \
                writes, begin it with BEGIN IMMEDIATE";
    Error::new(ErrorKind::Busy, text)
}

pub(crate) fn rolled_back() -> Error {
    let text = "SQLite has rolled this transaction back, as it does after a full disk or a \
                conflict with OR ROLLBACK; its work is undone, so begin a new one";
    Error::new(ErrorKind::Storage, text)
}

pub(crate) fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Storage, format!("AQ's data in the SQLite file is damaged: {error}"))
}
