//! What AQ's own crates need of expressions beyond their public API. It is outside semantic
//! versioning, and the facade does not export it.

use std::sync::Arc;

use aq_model::{Limits, Result};

use crate::ast::Dialect;
pub use crate::editor::JsonEditor;
pub use crate::explain::{Reason, ReasonKind, digest, judge, reasons, values_read};
pub use crate::jsonpath::diagnosis::{Diagnosis, to_diagnosis};
pub use crate::like::LikePattern;
pub use crate::path::{FieldName, FieldPath, PathStep};
use crate::{Expression, Rule, jsonpath, parser, path};

/// Equal for rules that have the same dialect and text.
pub fn identity(rule: &Rule) -> (u8, &str) {
    (rule.0.dialect as u8, rule.source())
}

/// A PostgreSQL jsonpath predicate with exactly the answers of [`Rule::matches`], if the rule has
/// one.
///
/// Evaluate it as `jsonb_path_match(doc, path, silent => true) IS TRUE`. `doc` is an object of
/// `priority`, `correlation`, `sender`, `group_key` and `message_type` (`null` if unset),
/// `properties` (an object of plain values) and `body` (the body as JSON if it has fields, a
/// string if it is text, and otherwise `null`).
pub fn to_jsonpath(rule: &Rule) -> Option<String> {
    jsonpath::compile(&rule.0)
}

/// Parses the value for a field of a [`JsonEditor`]. For each `[*]` in the field, its paths may
/// have one, which stands for the same index.
pub fn parse_for(field: &FieldPath, source: &str, limits: &Limits) -> Result<Expression> {
    let most_each = path::count_each(field.steps());
    let program = parser::parse_with_each(source, Dialect::Mapping, most_each, limits)?;
    Ok(Expression(Arc::new(program)))
}
