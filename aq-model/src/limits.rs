use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// Bounds on what a client accepts. Each can be raised or lowered.
///
/// ```
/// let mut limits = aq_model::Limits::default();
/// limits.body_bytes = 256 << 20;
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a message body: 64 MiB.
    pub body_bytes: usize,
    /// The number of properties of one message: 1,024.
    pub properties: usize,
    /// The size of all the properties of one message: 1 MiB.
    pub property_bytes: usize,
    /// The length of a rule, selector or mapping expression: 64 KiB.
    pub expression_bytes: usize,
    /// How deeply an expression may nest: 200.
    pub expression_depth: usize,
    /// The number of subscribers of one queue, and of recipients of one message: 10,000.
    pub subscribers: usize,
    /// The time that a transformation may take for one message: 10 s.
    pub transform_time: Duration,
    /// The size of what a transformation makes of one message: 256 MiB.
    pub transform_bytes: usize,
    /// How deeply the elements of XML may nest: 1,000.
    pub element_depth: usize,
    /// The bytes that the entities of XML may expand to, if that is more than ten times the
    /// document: 1 MiB.
    pub entity_expansion: usize,
    /// How deeply a stylesheet's template calls may nest: 3,000.
    pub call_depth: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 64 << 20,
            properties: 1024,
            property_bytes: 1 << 20,
            expression_bytes: 64 << 10,
            expression_depth: 200,
            subscribers: 10_000,
            transform_time: Duration::from_secs(10),
            transform_bytes: 256 << 20,
            element_depth: 1000,
            entity_expansion: 1 << 20,
            call_depth: 3000,
        }
    }
}

impl Limits {
    /// For definitions that are already stored: whoever wrote them may have had higher limits.
    #[must_use]
    pub fn for_stored(&self) -> Self {
        Self { expression_bytes: usize::MAX, expression_depth: usize::MAX, ..self.clone() }
    }

    /// The same bounds, for the XML parser, XPath and XSLT.
    #[cfg(feature = "xml")]
    pub fn for_xml(&self) -> aq_xml::Limits {
        aq_xml::Limits::new()
            .element_depth(self.element_depth)
            .entity_expansion(10, self.entity_expansion)
            .call_depth(self.call_depth)
            .output_bytes(self.transform_bytes)
            .time(self.transform_time)
    }
}

/// Fails with an error that names the field of [`Limits`] if `actual` is past it.
pub fn check_limit(what: &str, actual: usize, field: &str, limit: usize) -> Result<()> {
    if actual <= limit {
        return Ok(());
    }
    let message = format!("{what} is {actual}, past the limit of {limit} (Limits::{field})");
    Err(Error::new(ErrorKind::LimitExceeded, message))
}
