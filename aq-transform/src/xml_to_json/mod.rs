//! XML to JSON, by the convention that `docs/transformations.md` sets out.

mod writer;

use std::collections::BTreeMap;
use std::time::Instant;

use aq_core::{Body, BodyKind, Error, Limits, Message, Result};
use serde::{Deserialize, Serialize};

use crate::stage::Local;
use crate::xslt;

pub(crate) const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// A step that turns an XML body, or a text body that holds XML, into JSON.
///
/// `<order id="7"><line>a</line><line>b</line></order>` becomes
/// `{"order":{"@id":"7","line":["a","b"]}}`. All values are strings unless asked otherwise,
/// and an element with `xsi:nil` is `null`.
///
/// A *place* is a name as it appears in the JSON, such as `line` or `@id`, or the end of a path of
/// them, such as `line/@id`. With a `/` before it, it is the whole path from the root element.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct XmlToJson(pub(crate) Spec);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Spec {
    without_root: bool,
    strip_namespaces: bool,
    /// The prefix for each URI.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    prefixes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    arrays: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    numbers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    booleans: Vec<String>,
}

impl XmlToJson {
    /// Keeps the root element, and prefixes and namespace declarations as they are written.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the root element's value, without an object around it that has its name.
    pub fn without_root(mut self) -> Self {
        self.0.without_root = true;
        self
    }

    /// Leaves out prefixes and declarations, so that it does not matter which a sender chooses.
    /// Names that then collide are an error.
    pub fn strip_namespaces(mut self) -> Self {
        self.0.strip_namespaces = true;
        self
    }

    /// Gives the names in this namespace this prefix, and strips all other namespaces.
    pub fn namespace(mut self, prefix: impl Into<String>, uri: impl Into<String>) -> Self {
        self.0.prefixes.insert(uri.into(), prefix.into());
        self.strip_namespaces()
    }

    /// Makes an array of the elements at these places, also where there is only one. A place that
    /// names their parent, such as `lines/line`, also gives an empty array where there is none.
    pub fn arrays(mut self, places: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.arrays.extend(places.into_iter().map(Into::into));
        self
    }

    /// Makes a number, with all its digits, of the text at these places. Blank text is `null`.
    pub fn numbers(mut self, places: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.numbers.extend(places.into_iter().map(Into::into));
        self
    }

    /// Makes a boolean of `true`, `false`, `1` or `0` at these places. Blank text is `null`.
    pub fn booleans(mut self, places: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.booleans.extend(places.into_iter().map(Into::into));
        self
    }
}

impl Spec {
    pub(crate) fn compile(self, limits: &Limits) -> Result<Compiled> {
        let is_name =
            |part: &str| crate::json_to_xml::is_name(part.strip_prefix('@').unwrap_or(part));
        for place in self.arrays.iter().chain(&self.numbers).chain(&self.booleans) {
            if !place.strip_prefix('/').unwrap_or(place).split('/').all(is_name) {
                return Err(Error::invalid(format!(
                    "`{place:.200}` is not a place such as line or order/line/@id"
                )));
            }
        }
        if let Some(place) = self.arrays.iter().find(|place| place.contains('@')) {
            return Err(Error::invalid(format!(
                "`{place:.200}` is an attribute, which is never an array"
            )));
        }
        Ok(Compiled { spec: self, most_bytes: limits.transform_bytes, limits: limits.clone() })
    }
}

pub(crate) struct Compiled {
    spec: Spec,
    most_bytes: usize,
    limits: Limits,
}

impl Local for Compiled {
    fn run(&self, message: Message, deadline: Instant) -> Result<Message> {
        let document = xslt::parse(message.body(), &self.limits, deadline)?;
        let json = writer::write(self, &document, deadline)?;
        Ok(message.with_body(Body::json_text(json)?))
    }

    fn takes(&self, kind: BodyKind) -> bool {
        matches!(kind, BodyKind::Xml | BodyKind::Text)
    }

    fn gives(&self, _: Option<BodyKind>) -> Option<BodyKind> {
        Some(BodyKind::Json)
    }
}
