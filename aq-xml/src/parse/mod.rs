//! Reads XML 1.0 with namespaces. quick-xml splits the content into tokens; the checks, the
//! document type and the encodings are done here.

mod content;
mod cursor;
mod decode;
mod dtd;
mod entities;
mod start_tag;

use std::borrow::Cow;

use crate::error::{Position, Result};
use crate::resolver::Grant;
use crate::{Document, Limits, Resolver};

/// Parses documents, with a file name, limits and a resolver of the caller's choice.
///
/// ```
/// let error = aq_xml::Parser::new().name("order.xml").parse("<a>\n  <b></a>").unwrap_err();
/// assert_eq!(error.to_string(), "order.xml:2:6: expected `</b>`, but found `</a>`");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Parser {
    pub(crate) name: String,
    pub(crate) limits: Limits,
    pub(crate) grant: Grant,
    /// Whether elements and attributes remember where they stood, as a stylesheet's must.
    pub(crate) keeps_positions: bool,
}

impl Parser {
    /// A parser with the default limits and no access to files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the input by a path or URI, for errors and for resolving references in it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Grants external entities and the external DTD. Without a resolver the first are an error
    /// and the second is skipped.
    pub fn resolver(mut self, resolver: impl Resolver + 'static) -> Self {
        self.grant = Grant::new(resolver);
        self
    }

    /// Parses bytes, in the encoding that their byte order mark or else their declaration names.
    ///
    /// # Errors
    ///
    /// If the input is not well-formed, is not valid in its encoding, passes a limit, or needs a
    /// file that is not granted.
    pub fn parse(&self, bytes: impl AsRef<[u8]>) -> Result<Document> {
        self.parse_decoded(decode::decode(&self.name, bytes.as_ref())?)
    }

    /// Parses text that is decoded already, whatever encoding its declaration names.
    ///
    /// # Errors
    ///
    /// As [`Self::parse`].
    pub fn parse_str(&self, text: &str) -> Result<Document> {
        self.parse_decoded(text.strip_prefix('\u{FEFF}').unwrap_or(text).into())
    }

    /// The text of a file, by the encoding that its byte order mark or else its declaration names.
    ///
    /// # Errors
    ///
    /// If the encoding is unknown, or the bytes are not valid in it.
    pub fn decode<'b>(&self, bytes: &'b [u8]) -> Result<Cow<'b, str>> {
        decode::decode(&self.name, bytes)
    }

    fn parse_decoded(&self, text: Cow<'_, str>) -> Result<Document> {
        let source = decode::normalise(&self.name, text)?;
        crate::budget::with_stack(|| content::parse(self, &source))
            .map_err(|error| error.at(&self.name, Position::START))
    }
}
