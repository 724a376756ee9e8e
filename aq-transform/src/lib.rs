//! The kinds of transformation that AQ can store and run.

mod json_schema;
mod mapping;

use std::sync::Arc;

use aq_core::transform::TransformKind;

pub use mapping::Mapping;

/// Every kind of transformation in this crate, for a client to register.
pub fn kinds() -> Vec<Arc<dyn TransformKind>> {
    vec![Arc::new(mapping::MappingKind), Arc::new(json_schema::JsonSchemaKind)]
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/expressions.md")]
struct ExpressionsPage;
