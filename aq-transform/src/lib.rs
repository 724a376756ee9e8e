//! The transformations that AQ can store and run: a [`Pipeline`] of steps.
//!
//! | Step | Does |
//! | --- | --- |
//! | [`Mapping`] | sets and removes fields by expression |
//! | [`Xslt`] | applies a stylesheet |
//! | [`XmlToJson`], [`JsonToXml`] | convert by one convention |
//! | [`Convert`] | changes the kind of the body |
//! | [`Headers`] | sets properties and headers by expression |
//! | [`JsonSchema`] | refuses a body that breaks a schema |
//! | [`Step::function`] | calls a [`Function`] in Rust |
//! | [`Step::stored_function`] | calls a function in PostgreSQL |
//!
//! Each step alone also converts into a definition. The manual is `docs/transformations.md`.

mod chain;
mod convert;
mod files;
mod function;
mod headers;
mod json;
mod json_schema;
mod json_to_xml;
mod mapping;
mod offload;
mod pipeline;
mod pipeline_file;
mod stage;
mod xml_to_json;
mod xslt;

use std::sync::Arc;

use aq_core::transform::TransformKind;
use aq_core::{Error, ErrorKind};

pub use convert::{Convert, ValueType};
pub use function::Function;
pub use headers::Headers;
pub use json_schema::JsonSchema;
pub use json_to_xml::JsonToXml;
pub use mapping::Mapping;
pub use pipeline::{Pipeline, Step};
pub use xml_to_json::XmlToJson;
pub use xslt::Xslt;

/// Every kind of transformation in this crate, for a client to register.
#[doc(hidden)]
pub fn kinds() -> Vec<Arc<dyn TransformKind>> {
    vec![Arc::new(pipeline::PipelineKind), Arc::new(json_schema::QueueSchemaKind)]
}

/// A step cannot transform this message.
fn failure(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::TransformFailed, cause)
}

/// A definition is wrong.
/// An error of the XML engine, which is of the kind `otherwise` unless a limit was passed.
fn from_xml(error: aq_xml::Error, otherwise: ErrorKind) -> Error {
    let is_limit = error.kind() == aq_xml::ErrorKind::Limit;
    let kind = if is_limit { ErrorKind::LimitExceeded } else { otherwise };
    // The setting has another name for a transformation.
    let text = error.to_string().replace("(Limits::output_bytes)", "(Limits::transform_bytes)");
    Error::new(kind, text).with_source(error)
}
