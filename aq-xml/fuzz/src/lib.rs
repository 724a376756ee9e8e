//! What the fuzz targets share.

use std::sync::LazyLock;
use std::time::Duration;

use aq_xml::{Document, Limits};

/// Small enough that a run which ignores them shows as a timeout, or as too much memory.
pub const LIMITS: Limits = Limits::new()
    .entity_expansion(10, 1 << 16)
    .output_bytes(1 << 18)
    .memory_bytes(32 << 20)
    .time(Duration::from_millis(50));

/// A document with every kind of node.
pub static SOURCE: LazyLock<Document> = LazyLock::new(|| {
    Document::parse(include_bytes!("../seeds/xml/every-kind.xml")).expect("the seed is well-formed")
});
