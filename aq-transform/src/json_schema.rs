//! JSON Schema, as a step and as the check behind a queue's schema.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use aq_core::ext::without_mark;
use aq_core::transform::{Context, Transform, TransformKind};
use aq_core::{BodyKind, Error, ErrorKind, Limits, Message, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files;
use crate::stage::{Local, Stage};

/// A step that passes on a body which is valid by a JSON Schema, unchanged, and fails on any other.
///
/// The schema must be whole: a reference to another document is an error, and nothing is fetched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct JsonSchema(pub(crate) Spec);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    schema: String,
}

impl JsonSchema {
    /// From the text of a schema.
    pub fn new(schema: impl Into<String>) -> Self {
        Self(Spec { schema: schema.into() })
    }

    /// Reads the schema now. The file is not needed again.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        files::read_text(path.as_ref()).map(Self::new)
    }
}

impl Spec {
    pub(crate) fn compile(self, _: &Limits) -> Result<Compiled> {
        let schema: Value = serde_json::from_str(without_mark(&self.schema))
            .map_err(|error| Error::invalid(format!("the JSON Schema is not JSON: {error}")))?;
        let validator = jsonschema::validator_for(&schema).map_err(|error| {
            Error::invalid(format!("the JSON Schema is not valid: {}{error}", place(&error)))
        })?;
        let has_references = ["$ref", "$dynamicRef", "$recursiveRef"]
            .map(|word| schema.to_string().contains(word))
            .contains(&true);
        Ok(Compiled { validator, has_references, takes_any: false })
    }
}

const DEEPEST_EXPLAINED: usize = 5;

fn is_within(depth: usize, value: &Value) -> bool {
    let fits = |inner| depth > 0 && is_within(depth - 1, inner);
    match value {
        Value::Array(items) => items.iter().all(fits),
        Value::Object(fields) => fields.values().all(fits),
        _ => true,
    }
}

fn place(error: &jsonschema::ValidationError<'_>) -> String {
    match error.instance_path().as_str() {
        "" => String::new(),
        path => format!("at {path}: "),
    }
}

pub(crate) struct Compiled {
    validator: jsonschema::Validator,
    has_references: bool,
    /// A queue checks the kind itself, and has an empty body judged as `null`.
    takes_any: bool,
}

impl Local for Compiled {
    fn run(&self, message: Message, _: Instant) -> Result<Message> {
        let body: Value = message.body().decode()?;
        if self.validator.is_valid(&body) {
            return Ok(message);
        }
        // Under a recursive schema, the explanation grows exponentially with the body's depth.
        let can_explain = !self.has_references || is_within(DEEPEST_EXPLAINED, &body);
        let Some(Err(error)) = can_explain.then(|| self.validator.validate(&body)) else {
            let text = "the body is not valid by the schema, and is too deep to say where";
            return Err(Error::new(ErrorKind::InvalidPayload, text));
        };
        // Masked, because errors are logged and the value may be large or confidential.
        Err(Error::new(ErrorKind::InvalidPayload, format!("{}{}", place(&error), error.masked())))
    }

    fn takes(&self, kind: BodyKind) -> bool {
        use BodyKind::{Json, Map, Object, Stream};
        self.takes_any || matches!(kind, Json | Object | Map | Stream)
    }

    fn gives(&self, kind: Option<BodyKind>) -> Option<BodyKind> {
        kind
    }
}

pub(crate) struct QueueSchemaKind;

impl TransformKind for QueueSchemaKind {
    fn name(&self) -> &str {
        "json-schema"
    }

    fn compile(&self, source: &str, context: &Context<'_>) -> Result<Arc<dyn Transform>> {
        let step =
            Compiled { takes_any: true, ..JsonSchema::new(source).0.compile(context.limits())? };
        Ok(Arc::new(Stage::new(vec![(None, Box::new(step))], context.limits())))
    }
}
