//! Field mappings: their builder, stored form and compiler.

mod compiled;
mod typed;

use aq_core::ext::{FieldPath, parse_for};
use aq_core::{Limits, Result};
use serde::{Deserialize, Serialize};

use compiled::{Compiled, Edit};

/// A step that sets fields of the body by expression.
///
/// Edits apply in the order given, and every expression reads the unchanged source. Headers,
/// properties and the kind of the body are kept, as are the text and order of untouched fields.
///
/// ```
/// use aq_transform::Mapping;
///
/// let to_euros = Mapping::new()
///     .set("price", "source.user_data.price * 0.5")
///     .set("currency", "'EUR'")
///     .remove("card.number");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Mapping(pub(crate) Spec);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    reshape: bool,
    edits: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum Change {
    Set { field: String, expression: String },
    Remove { field: String },
}

impl Mapping {
    /// A mapping that amends the source: fields that it does not name stay.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mapping that builds a new shape: the result has only the fields that it sets. It also
    /// makes JSON of an XML body, which its expressions read with `extract`.
    pub fn reshape() -> Self {
        Self(Spec { reshape: true, edits: Vec::new() })
    }

    /// Sets a field, such as `total`, `address.city` or `items[0].price`, creating what is missing
    /// on the way to it. The index just past the end of an array appends. `items[*].price` sets
    /// it in each item, and a `[*]` in the expression then stands for the same index.
    pub fn set(mut self, field: impl Into<String>, expression: impl Into<String>) -> Self {
        self.0.edits.push(Change::Set { field: field.into(), expression: expression.into() });
        self
    }

    /// Removes a field or an array item, if it is there.
    pub fn remove(mut self, field: impl Into<String>) -> Self {
        self.0.edits.push(Change::Remove { field: field.into() });
        self
    }
}

impl Spec {
    pub(crate) fn compile(self, limits: &Limits) -> Result<Compiled> {
        let edits = self.edits.into_iter().map(|edit| edit.compile(limits));
        let edits = edits.collect::<Result<_>>()?;
        Ok(Compiled { reshape: self.reshape, edits, most_bytes: limits.transform_bytes })
    }
}

impl Change {
    fn compile(self, limits: &Limits) -> Result<Edit> {
        let (field, expression) = match self {
            Self::Set { field, expression } => (field, Some(expression)),
            Self::Remove { field } => (field, None),
        };
        let path = FieldPath::parse(&field, limits)
            .map_err(|error| error.context(format_args!("the name of field `{field:.200}`")))?;
        let value = (expression.map(|text| parse_for(&path, &text, limits)).transpose())
            .map_err(|error| error.context(format_args!("the expression for field `{field}`")))?;
        Ok(Edit { field, path, value })
    }
}
