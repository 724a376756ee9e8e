//! JSON to XML, by the convention that `docs/transformations.md` sets out.

use std::collections::BTreeMap;
use std::time::Instant;

use aq_core::{Body, BodyKind, Error, Limits, Message, Result};
use serde::{Deserialize, Serialize};

use crate::failure;
use crate::json::Json;
use crate::stage::{Local, check_bytes, check_deadline};
use crate::xml_to_json::XSI;

/// The name for the items of an array that is not the value of a field.
const ITEM: &str = "item";

/// A step that turns a JSON or object body into XML. It undoes [`XmlToJson`](crate::XmlToJson).
///
/// `{"order":{"@id":7,"line":["a","b"]}}` becomes
/// `<order id="7"><line>a</line><line>b</line></order>`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct JsonToXml(pub(crate) Spec);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Spec {
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<String>,
    /// The URI for each prefix.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    namespaces: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    nil: bool,
}

impl JsonToXml {
    /// Takes an object with one field, which becomes the root element.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes any JSON, and puts it in a root element of this name.
    pub fn root(mut self, name: impl Into<String>) -> Self {
        self.0.root = Some(name.into());
        self
    }

    /// Marks the element of each `null` with `xsi:nil`, and declares that prefix on the root.
    pub fn nil(mut self) -> Self {
        self.0.nil = true;
        self
    }

    /// Declares a namespace on the root element. The empty prefix declares the default one.
    pub fn namespace(mut self, prefix: impl Into<String>, uri: impl Into<String>) -> Self {
        self.0.namespaces.insert(prefix.into(), uri.into());
        self
    }
}

impl Spec {
    pub(crate) fn compile(mut self, limits: &Limits) -> Result<Compiled> {
        if self.nil && self.namespaces.entry("xsi".into()).or_insert(XSI.into()) != XSI {
            return Err(Error::invalid(
                "`nil` needs the prefix xsi for XML Schema's own namespace",
            ));
        }
        let prefixes = self.namespaces.keys().filter(|prefix| !prefix.is_empty());
        if let Some(name) = prefixes.chain(&self.root).find(|name| !is_name(name)) {
            return Err(Error::invalid(format!("`{name:.200}` is not an XML name")));
        }
        let mut declarations = String::new();
        for (prefix, uri) in &self.namespaces {
            let colon = if prefix.is_empty() { "" } else { ":" };
            push_attribute(&mut declarations, &format!("xmlns{colon}{prefix}"), uri);
        }
        aq_xml::Document::parse_str(&format!("<a{declarations}/>")).map_err(|error| {
            Error::invalid(format!("the namespaces are wrong: {}", error.message()))
        })?;
        let prefixes = self.namespaces.into_iter().map(|(prefix, uri)| (prefix, uri == XSI));
        let prefixes = prefixes.collect();
        Ok(Compiled {
            root: self.root,
            nil: self.nil,
            declarations,
            prefixes,
            limits: limits.clone(),
        })
    }
}

/// Declared prefixes, from the outermost, and whether each stands for the namespace of `xsi:nil`.
type Prefixes = Vec<(String, bool)>;

pub(crate) struct Compiled {
    root: Option<String>,
    nil: bool,
    declarations: String,
    prefixes: Prefixes,
    limits: Limits,
}

impl Local for Compiled {
    fn run(&self, message: Message, deadline: Instant) -> Result<Message> {
        let converted = match message.body().kind() {
            BodyKind::Map | BodyKind::Stream => {
                message.body().to_document(BodyKind::Json, &self.limits).transpose()?
            }
            _ => None,
        };
        let json = converted.as_ref().unwrap_or(message.body()).as_text()?;
        let mut writer = Writer {
            step: self,
            xml: String::with_capacity(json.len()),
            prefixes: Vec::new(),
            depth: 0,
            deadline,
        };
        match (&self.root, Json::parse(json)?) {
            (Some(root), value) => writer.element(root, value)?,
            (None, Json::Object(fields)) if fields.len() == 1 && !fields[0].1.starts_with('[') => {
                writer.field(&fields[0].0, fields[0].1)?;
            }
            _ => {
                return Err(failure(
                    "the body is not an object with one field that is no array, so it needs a name for its root element",
                ));
            }
        }
        // The parser has the last word on names, prefixes and characters.
        let body = Body::xml_within(writer.xml, &self.limits)
            .map_err(|error| error.context("the JSON has no XML form"))?;
        Ok(message.with_body(body))
    }

    fn takes(&self, kind: BodyKind) -> bool {
        matches!(kind, BodyKind::Json | BodyKind::Object | BodyKind::Map | BodyKind::Stream)
    }

    fn gives(&self, _: Option<BodyKind>) -> Option<BodyKind> {
        Some(BodyKind::Xml)
    }
}

struct Writer<'a> {
    step: &'a Compiled,
    xml: String,
    /// Those that the open elements declare.
    prefixes: Prefixes,
    depth: usize,
    deadline: Instant,
}

impl Writer<'_> {
    /// One element, or one for each item of an array.
    fn field(&mut self, name: &str, json: &str) -> Result<()> {
        match Json::parse(json)? {
            Json::Array(items) => self.elements(name, &items),
            value => self.element(name, value),
        }
    }

    fn elements(&mut self, name: &str, items: &[&str]) -> Result<()> {
        items.iter().try_for_each(|item| self.element(name, Json::parse(item)?))
    }

    fn element(&mut self, name: &str, value: Json<'_>) -> Result<()> {
        check_name(name)?;
        check_bytes(self.xml.len(), self.step.limits.transform_bytes)?;
        if matches!(value, Json::Array(_) | Json::Object(_)) {
            check_deadline(self.deadline)?;
        }
        if self.depth == self.step.limits.element_depth {
            let depth = self.depth;
            return Err(failure(format!(
                "the body is nested over {depth} deep (Limits::element_depth)"
            )));
        }
        self.xml.extend(["<", name, if self.depth == 0 { &self.step.declarations } else { "" }]);
        let outer_prefixes = self.prefixes.len();
        if let Json::Object(fields) = &value {
            fields.iter().try_for_each(|(key, json)| self.attribute(key, json))?;
        }
        if self.step.nil && is_null(&value) && !self.has_nil(&value) {
            push_attribute(&mut self.xml, "xsi:nil", "true");
        }
        self.xml.push('>');
        let content_start = self.xml.len();
        self.depth += 1;
        stacker::maybe_grow(64 << 10, 1 << 20, || self.content(value))?;
        self.depth -= 1;
        self.prefixes.truncate(outer_prefixes);
        if self.xml.len() == content_start {
            self.xml.insert(content_start - 1, '/');
        } else {
            self.xml.extend(["</", name, ">"]);
        }
        Ok(())
    }

    fn attribute(&mut self, key: &str, json: &str) -> Result<()> {
        let Some(name) = key.strip_prefix('@') else { return Ok(()) };
        check_name(name)?;
        // The root element has this declaration already.
        if self.step.nil && self.depth == 0 && name == "xmlns:xsi" {
            return Ok(());
        }
        if let Some(text) = Json::parse(json)?.into_text().map_err(in_field(key))? {
            push_attribute(&mut self.xml, name, &text);
            self.prefixes.extend(name.strip_prefix("xmlns:").map(|it| (it.into(), text == XSI)));
        }
        Ok(())
    }

    /// Whether the JSON has an `xsi:nil` of its own, under any prefix.
    fn has_nil(&self, value: &Json<'_>) -> bool {
        let Json::Object(fields) = value else { return false };
        let is_xsi = |prefix: &str| {
            let mut declared = self.step.prefixes.iter().chain(&self.prefixes);
            declared.rfind(|it| it.0 == prefix).is_some_and(|it| it.1)
        };
        let keys = fields.iter().filter(|(_, json)| *json != "null").map(|(key, _)| key);
        keys.filter_map(|key| key.strip_prefix('@')?.strip_suffix(":nil")).any(is_xsi)
    }

    fn content(&mut self, value: Json<'_>) -> Result<()> {
        let fields = match value {
            Json::Array(items) => return self.elements(ITEM, &items),
            Json::Object(fields) => fields,
            single => return self.text(single),
        };
        for (key, json) in fields.iter().filter(|(key, _)| !key.starts_with('@')) {
            match key.as_str() {
                "#text" => self.text(Json::parse(json)?).map_err(in_field(key))?,
                "#content" => self.mixed(json)?,
                name => self.field(name, json)?,
            }
        }
        Ok(())
    }

    fn mixed(&mut self, json: &str) -> Result<()> {
        let Json::Array(items) = Json::parse(json)? else {
            return Err(failure("field `#content` is not an array"));
        };
        items.into_iter().try_for_each(|item| match Json::parse(item)? {
            Json::Object(fields) => {
                fields.iter().try_for_each(|(name, json)| self.field(name, json))
            }
            single => self.text(single).map_err(in_field("#content")),
        })
    }

    fn text(&mut self, value: Json<'_>) -> Result<()> {
        push_escaped(&mut self.xml, &value.into_text()?.unwrap_or_default(), false);
        Ok(())
    }
}

/// Whether this is `null`, or attributes with a text that is.
fn is_null(value: &Json<'_>) -> bool {
    let Json::Object(fields) = value else { return matches!(value, Json::Null) };
    let mut content = fields.iter().filter(|(key, _)| !key.starts_with('@'));
    content.next().is_some_and(|(key, json)| key == "#text" && *json == "null")
        && content.next().is_none()
}

fn in_field(key: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("field `{key:.200}`"))
}

fn check_name(name: &str) -> Result<()> {
    match is_name(name) {
        true => Ok(()),
        false => Err(failure(format!("the field `{name:.200}` has no XML name; rename it first"))),
    }
}

/// Keeps markup out of names. Which letters beyond ASCII may be in one is left to the parser.
pub(crate) fn is_name(text: &str) -> bool {
    let starts = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    text.starts_with(starts)
        && text.chars().all(|c| starts(c) || matches!(c, '0'..='9' | '-' | '.' | ':'))
}

fn push_attribute(xml: &mut String, name: &str, value: &str) {
    xml.extend([" ", name, "=\""]);
    push_escaped(xml, value, true);
    xml.push('"');
}

fn push_escaped(xml: &mut String, text: &str, in_attribute: bool) {
    for c in text.chars() {
        match c {
            '&' => xml.push_str("&amp;"),
            '<' => xml.push_str("&lt;"),
            '>' => xml.push_str("&gt;"),
            '\r' => xml.push_str("&#13;"),
            '"' if in_attribute => xml.push_str("&quot;"),
            '\n' if in_attribute => xml.push_str("&#10;"),
            '\t' if in_attribute => xml.push_str("&#9;"),
            _ => xml.push(c),
        }
    }
}
