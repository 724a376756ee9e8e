//! The check behind a queue's JSON Schema: it passes a valid message on unchanged.

use std::sync::Arc;

use aq_core::transform::{Transform, TransformKind};
use aq_core::{Error, ErrorKind, Limits, Message, Result};
use async_trait::async_trait;
use serde_json::Value;

pub(crate) struct JsonSchemaKind;

impl TransformKind for JsonSchemaKind {
    fn name(&self) -> &str {
        "json-schema"
    }

    /// A reference to another document is an error: nothing is ever fetched.
    fn compile(&self, source: &str, _: &Limits) -> Result<Arc<dyn Transform>> {
        let invalid =
            |cause: String| Error::new(ErrorKind::InvalidInput, format!("the JSON Schema {cause}"));
        let schema: Value = serde_json::from_str(source)
            .map_err(|error| invalid(format!("is not JSON: {error}")))?;
        let validator = jsonschema::validator_for(&schema)
            .map_err(|error| invalid(format!("is not valid: {error}")))?;
        Ok(Arc::new(JsonSchema(validator)))
    }
}

struct JsonSchema(jsonschema::Validator);

#[async_trait]
impl Transform for JsonSchema {
    async fn apply(&self, message: Message) -> Result<Message> {
        let body: Value = message.body().decode()?;
        let Err(error) = self.0.validate(&body) else { return Ok(message) };
        // Masked, because errors are logged and the value may be large or confidential.
        let text = match error.instance_path().as_str() {
            "" => error.masked().to_string(),
            path => format!("at {path}: {}", error.masked()),
        };
        Err(Error::new(ErrorKind::InvalidPayload, text))
    }
}
