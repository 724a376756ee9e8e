//! Field mappings: their builder, stored form and compiler.

mod compiled;
mod json;
mod typed;

use std::sync::Arc;

use aq_core::expr::{Expression, FieldPath};
use aq_core::transform::{Definition, Transform, TransformKind};
use aq_core::{Error, ErrorKind, Limits, Result};
use serde::{Deserialize, Serialize};

use compiled::{Compiled, Edit};

const KIND: &str = "mapping";

/// A transformation that sets fields of the body by expression.
///
/// Steps apply in the order given, and every expression reads the unchanged source. Headers,
/// properties and the kind of the body are kept, as are the text and order of untouched fields.
///
/// ```
/// use aq_core::transform::Definition;
/// use aq_transform::Mapping;
///
/// let to_euros = Mapping::new()
///     .set("price", "source.user_data.price * 0.5")
///     .set("currency", "'EUR'")
///     .remove("card.number");
/// assert_eq!(Definition::from(to_euros).kind(), "mapping");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping(Stored);

/// The stored form. What this version does not know is refused, so it is never skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(default)]
    base: Base,
    steps: Vec<Step>,
}

/// What the steps are applied to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Base {
    #[default]
    Source,
    Empty,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum Step {
    Set { field: String, expression: String },
    Remove { field: String },
}

impl Mapping {
    /// A mapping that amends the source: fields that it does not name stay.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mapping that builds a new shape: the result has only the fields that it sets.
    pub fn reshape() -> Self {
        Self(Stored { base: Base::Empty, steps: Vec::new() })
    }

    /// Sets a field, such as `total`, `address.city` or `items[0].price`, creating what is missing
    /// on the way to it. The index just past the end of an array appends.
    #[must_use]
    pub fn set(mut self, field: impl Into<String>, expression: impl Into<String>) -> Self {
        self.0.steps.push(Step::Set { field: field.into(), expression: expression.into() });
        self
    }

    /// Removes a field or an array item, if it is there.
    #[must_use]
    pub fn remove(mut self, field: impl Into<String>) -> Self {
        self.0.steps.push(Step::Remove { field: field.into() });
        self
    }
}

impl From<Mapping> for Definition {
    fn from(mapping: Mapping) -> Self {
        // Strings and unit variants always serialise.
        Self::new(KIND, serde_json::to_string(&mapping.0).unwrap_or_default())
    }
}

pub(crate) struct MappingKind;

impl TransformKind for MappingKind {
    fn name(&self) -> &str {
        KIND
    }

    fn compile(&self, source: &str, limits: &Limits) -> Result<Arc<dyn Transform>> {
        let Stored { base, steps } = serde_json::from_str(source).map_err(|error| {
            Error::new(ErrorKind::InvalidInput, format!("the mapping cannot be read: {error}"))
        })?;
        let edits = steps.into_iter().map(|step| step.compile(limits)).collect::<Result<_>>()?;
        Ok(Arc::new(Compiled { base, edits }))
    }
}

impl Step {
    fn compile(self, limits: &Limits) -> Result<Edit> {
        let (field, expression) = match self {
            Self::Set { field, expression } => (field, Some(expression)),
            Self::Remove { field } => (field, None),
        };
        let path = FieldPath::parse(&field, limits)
            .map_err(|error| error.context(format_args!("the name of field `{field:.200}`")))?;
        let value = (expression.map(|text| Expression::parse(&text, limits)).transpose())
            .map_err(|error| error.context(format_args!("the expression for field `{field}`")))?;
        Ok(Edit { field, path, value })
    }
}
