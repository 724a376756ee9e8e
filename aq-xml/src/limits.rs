//! The bounds that make untrusted input safe.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// Bounds on what one parse, evaluation or transformation may use.
///
/// Input past a bound fails with [`ErrorKind::Limit`](crate::ErrorKind::Limit).
///
/// ```
/// use aq_xml::{ErrorKind, Limits, Parser};
///
/// let parser = Parser::new().limits(Limits::new().element_depth(2));
/// assert_eq!(parser.parse("<a><b><c/></b></a>").unwrap_err().kind(), ErrorKind::Limit);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) element_depth: usize,
    pub(crate) namespace_bytes: usize,
    pub(crate) entity_factor: usize,
    pub(crate) entity_bytes: usize,
    pub(crate) expression_bytes: usize,
    pub(crate) expression_depth: usize,
    pub(crate) call_depth: usize,
    pub(crate) output_bytes: usize,
    pub(crate) memory_bytes: usize,
    pub(crate) time: Duration,
}

impl Limits {
    /// The default limits.
    pub const fn new() -> Self {
        Self {
            element_depth: 1_000,
            namespace_bytes: 4 << 10,
            entity_factor: 10,
            entity_bytes: MIB,
            expression_bytes: 64 << 10,
            expression_depth: 200,
            call_depth: 3_000,
            output_bytes: 256 * MIB,
            memory_bytes: 1024 * MIB,
            time: Duration::from_secs(10),
        }
    }

    /// How deep elements may nest in a document, and entities in each other. Default: 1,000.
    pub const fn element_depth(mut self, levels: usize) -> Self {
        self.element_depth = levels;
        self
    }

    /// The length of a namespace URI, which is written once but compared for every name in it.
    /// Default: 4 KiB.
    pub const fn namespace_bytes(mut self, bytes: usize) -> Self {
        self.namespace_bytes = bytes;
        self
    }

    /// How much entities and attribute defaults may add to a document: `factor` times the input
    /// or `bytes`, whichever is more. Default: 10 times, or 1 MiB.
    pub const fn entity_expansion(mut self, factor: usize, bytes: usize) -> Self {
        self.entity_factor = factor;
        self.entity_bytes = bytes;
        self
    }

    /// The length of one XPath expression. Default: 64 KiB.
    pub const fn expression_bytes(mut self, bytes: usize) -> Self {
        self.expression_bytes = bytes;
        self
    }

    /// How deep brackets may nest in one XPath expression. Default: 200.
    pub const fn expression_depth(mut self, levels: usize) -> Self {
        self.expression_depth = levels;
        self
    }

    /// How deep template calls may nest. Default: 3,000.
    pub const fn call_depth(mut self, calls: usize) -> Self {
        self.call_depth = calls;
        self
    }

    /// The size of a result as UTF-8, and of any one string or fragment built on the way to it.
    /// Default: 256 MiB.
    pub const fn output_bytes(mut self, bytes: usize) -> Self {
        self.output_bytes = bytes;
        self
    }

    /// What variables, keys, loaded documents and nested calls may hold at once, and the size to
    /// which entities may grow a tree. Default: 1 GiB.
    pub const fn memory_bytes(mut self, bytes: usize) -> Self {
        self.memory_bytes = bytes;
        self
    }

    /// The elapsed time of one compilation, evaluation or transformation, and of a parse that
    /// expands entities. Default: 10 s.
    pub const fn time(mut self, time: Duration) -> Self {
        self.time = time;
        self
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}
