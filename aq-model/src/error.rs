use std::sync::Arc;
use std::time::Duration;

/// The result of an AQ call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, the same on every store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad name, URL, duration or combination of options.
    InvalidInput,
    /// A rule, selector or mapping does not parse. [`Error::position`] says where.
    InvalidExpression,
    /// A body is malformed, is not of the queue's type, or cannot be read as the type asked for.
    InvalidPayload,
    /// The input is past one of the [`Limits`](crate::Limits).
    LimitExceeded,
    /// No such queue, queue table, subscriber, transformation or message.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// Something still depends on what was to be stopped or dropped.
    InUse,
    /// The queue is stopped in this direction.
    Stopped,
    /// No subscriber wants the message and it names no recipient.
    NoRecipients,
    /// A transformation failed on this message.
    TransformFailed,
    /// A callback, a function or an endpoint got a notification, and failed.
    HandlerFailed,
    /// The message is no longer ours: it was reclaimed or withdrawn.
    LeaseLost,
    /// The database role lacks the privilege.
    PermissionDenied,
    /// The sender has too many unread buffered messages.
    FlowControl,
    /// A lock or connection was not free in time, or the transaction met a conflict.
    Busy,
    /// The database cannot be reached, or is read-only for now. Nothing was changed.
    Unavailable,
    /// The connection broke during a commit, so the change may or may not have happened.
    OutcomeUnknown,
    /// The call would wait for the very transaction that makes it.
    WouldDeadlock,
    /// The store or this build cannot do that.
    Unsupported,
    /// The database was written by a newer version of AQ.
    IncompatibleFormat,
    /// The handle was closed.
    Closed,
    /// The queue's definition has changed since it was read. Stores tell this to the engine,
    /// which reads it again.
    Stale,
    /// Any other failure of the database.
    Storage,
}

/// A definition that an error of the kind [`ErrorKind::NotFound`] is about, by the name that was
/// asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text says what it is")]
pub enum Missing {
    #[error("queue {0:?} does not exist")]
    Queue(String),
    #[error("queue table {0:?} does not exist")]
    Table(String),
    #[error("{name:?} is not a subscriber of queue {queue:?}")]
    Subscriber { queue: String, name: String },
    #[error("transformation {0:?} does not exist")]
    Transform(String),
    #[error("link {0:?} does not exist")]
    Link(String),
    #[error("source {0:?} does not exist")]
    Source(String),
    #[error("registration {0:?} does not exist")]
    Registration(String),
    #[error("user {0:?} does not exist")]
    User(String),
}

impl From<Missing> for Error {
    fn from(missing: Missing) -> Self {
        crate::ext::attach(Self::not_found(missing.to_string()), missing)
    }
}

/// An error with a matchable [`kind`](Error::kind) and a text that names the cause.
///
/// ```
/// # use aq_model::{Body, ErrorKind};
/// let error = Body::json_text("{").unwrap_err();
/// assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::InvalidPayload, false));
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}", .ora.map(|code| format!(" (ORA-{code:05})")).unwrap_or_default())]
pub struct Error {
    kind: ErrorKind,
    message: String,
    ora: Option<u32>,
    position: Option<usize>,
    index: Option<usize>,
    retry_after: Option<Duration>,
    /// What the code that made the error passes to the code that handles it.
    pub(crate) attachment: Option<Arc<Attachment>>,
    #[source]
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// Boxed, so that it adds only a thin pointer to every `Result`.
#[derive(Debug)]
pub(crate) struct Attachment(pub(crate) Box<dyn std::any::Any + Send + Sync>);

impl Error {
    /// A new error, for those who write a store, a transformation or an adapter.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            ora: None,
            position: None,
            index: None,
            retry_after: None,
            attachment: None,
            source: None,
        }
    }

    /// Records the number of the corresponding Oracle error.
    #[must_use]
    pub fn with_ora(mut self, code: u32) -> Self {
        self.ora = Some(code);
        self
    }

    /// Records the place in an expression, in characters counted from 1.
    #[must_use]
    pub fn with_position(mut self, position: usize) -> Self {
        self.position = Some(position);
        self
    }

    /// Records how long the other side has asked to be left alone, as by HTTP's `Retry-After`.
    #[must_use]
    pub fn with_retry_after(mut self, pause: Duration) -> Self {
        self.retry_after = Some(pause);
        self
    }

    /// Records the underlying error.
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// Puts `context: ` before the text.
    #[must_use]
    pub fn context(mut self, context: impl std::fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Puts `; advice` after the text.
    #[must_use]
    pub fn with_advice(mut self, advice: &str) -> Self {
        self.message = format!("{}; {advice}", self.message);
        self
    }

    /// The definition that does not exist, if that is the cause.
    pub fn missing(&self) -> Option<&Missing> {
        crate::ext::attachment(self)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The number of the error that Oracle AQ gives in the same case, such as 24033.
    pub fn ora(&self) -> Option<u32> {
        self.ora
    }

    /// The place of the fault in an expression, in characters counted from 1.
    pub fn position(&self) -> Option<usize> {
        self.position
    }

    /// The index of the message that was refused, if a send failed because of one message.
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// How long the other side has asked to be left alone, if it has.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether nothing was changed and the same call may succeed later.
    ///
    /// Inside a transaction, retry the whole transaction. [`ErrorKind::OutcomeUnknown`] is not
    /// retryable: sending again is safe only with a deduplication key.
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::{Busy, FlowControl, Stale, Unavailable};
        matches!(self.kind, Busy | FlowControl | Stale | Unavailable)
    }

    /// Blames one of the `count` messages of a send.
    #[must_use]
    pub fn of_message(mut self, index: usize, count: usize) -> Self {
        self.index = Some(index);
        if count == 1 { self } else { self.context(format!("message {} of {count}", index + 1)) }
    }

    /// The text without the ORA number.
    pub fn text(&self) -> &str {
        &self.message
    }

    /// An error of the kind [`ErrorKind::InvalidInput`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// An error of the kind [`ErrorKind::InvalidPayload`].
    pub fn payload(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidPayload, message)
    }

    /// An error of the kind [`ErrorKind::NotFound`].
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }
}
