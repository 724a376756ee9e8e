//! What AQ's own crates need of expressions beyond their public API. It is outside semantic
//! versioning, and the facade does not export it.

use crate::Rule;
pub use crate::editor::JsonEditor;
pub use crate::explain::{Reason, ReasonKind, digest, judge, reasons, values_read};
pub use crate::jsonpath::diagnosis::Diagnosis;
pub use crate::like::LikePattern;
pub use crate::path::{FieldName, FieldPath, PathStep};

/// Equal for rules that have the same dialect and text.
pub fn identity(rule: &Rule) -> (u8, &str) {
    (rule.0.dialect as u8, rule.source())
}
