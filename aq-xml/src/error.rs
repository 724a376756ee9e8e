//! The crate's one error type.

use std::fmt;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for callers that treat causes differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is not well-formed XML with namespaces.
    Xml,
    /// Bytes are invalid in their encoding, the encoding is unknown, or it cannot hold the output.
    Encoding,
    /// An XPath expression or a pattern does not compile.
    XPath,
    /// A stylesheet breaks a rule of XSLT 1.0.
    Stylesheet,
    /// The input needs XSLT 2.0, XPath 2.0 or an extension that is not available.
    Unsupported,
    /// An expression or an instruction failed while it ran.
    Evaluation,
    /// The stylesheet stopped itself with `<xsl:message terminate="yes">`.
    Terminated,
    /// One of the [`Limits`](crate::Limits) was passed.
    Limit,
    /// A file could not be read, or no [`Resolver`](crate::Resolver) grants it.
    Resource,
}

/// A failure, with its file, line and column where it has them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    file: Option<String>,
    position: Option<Position>,
    missing_function: Option<String>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            message,
            file: None,
            position: None,
            missing_function: None,
        }))
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without the position.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The name of the file at fault, if it was given one.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The line at fault, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.0.position.map(|position| position.line)
    }

    /// The column at fault, counted in characters from 1.
    pub fn column(&self) -> Option<u32> {
        self.0.position.map(|position| position.column)
    }

    /// The extension function, named `{uri}local`, if the cause is that nobody supplied it.
    pub fn missing_function(&self) -> Option<&str> {
        self.0.missing_function.as_deref()
    }

    pub(crate) fn for_missing_function(mut self, name: String) -> Self {
        self.0.missing_function = Some(name);
        self
    }

    /// Gives the error a place, unless it has a more exact one already.
    #[cold]
    pub(crate) fn at(mut self, file: &str, position: Position) -> Self {
        if self.0.position.is_none() {
            self.0.file = (!file.is_empty()).then(|| file.to_owned());
            self.0.position = Some(position);
        }
        self
    }

    /// Adds a remark to the message.
    #[cold]
    pub(crate) fn note(mut self, remark: impl fmt::Display) -> Self {
        self.0.message = format!("{} ({remark})", self.0.message);
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.file, self.0.position) {
            (Some(file), Some(at)) => write!(f, "{file}:{}:{}: ", at.line, at.column)?,
            (None, Some(at)) => write!(f, "line {}, column {}: ", at.line, at.column)?,
            (_, None) => {}
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// A line and a column, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    line: u32,
    column: u32,
}

impl Position {
    pub(crate) const START: Self = Self { line: 1, column: 1 };

    /// The position of the byte `offset` of `text`.
    pub(crate) fn of(text: &str, offset: usize) -> Self {
        Self::START.after(&text.as_bytes()[..offset.min(text.len())])
    }

    /// The position reached by reading the UTF-8 bytes `passed` from here.
    pub(crate) fn after(mut self, passed: &[u8]) -> Self {
        for &byte in passed {
            if byte == b'\n' {
                self = Self { line: self.line.saturating_add(1), column: 1 };
            } else if byte & 0xC0 != 0x80 {
                self.column = self.column.saturating_add(1);
            }
        }
        self
    }
}

/// Builds an [`Error`] of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($format)+))
    };
}

/// Returns early with an [`Error`] of the named kind.
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error::error!($($arguments)+))
    };
}

pub(crate) use {bail, error};

/// Shortens input that a message quotes.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}
