//! The types that an `as` attribute can give a variable or a parameter.

use super::atomic::{self, Atomic, EMPTY};
use super::type_error;
use crate::budget::Budget;
use crate::chars;
use crate::error::{Result, excerpt};
use crate::tree::{ExpandedName, NodeKind};
use crate::xpath::later_versions::SCHEMA_NAMESPACE;
use crate::xpath::object::Object;

pub(crate) struct SequenceType {
    /// The variable and its type as they are written, for errors.
    label: String,
    item: ItemType,
    may_be_empty: bool,
    may_be_many: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ItemType {
    Any,
    Node(Option<NodeKind>),
    String,
    Boolean,
    Integer,
    Decimal,
    Double,
}

impl SequenceType {
    /// `None` for a type that is not supported. `expand` resolves a qualified name.
    pub(crate) fn parse(
        variable: &str,
        text: &str,
        expand: impl Fn(&str) -> Option<ExpandedName>,
    ) -> Option<Self> {
        let written: String = chars::words(text).collect();
        let name = written.strip_suffix(['?', '*', '+']).unwrap_or(&written);
        let item = match name {
            "item()" => ItemType::Any,
            "node()" => ItemType::Node(None),
            "element()" | "element(*)" => ItemType::Node(Some(NodeKind::Element)),
            "attribute()" | "attribute(*)" => ItemType::Node(Some(NodeKind::Attribute)),
            "document-node()" => ItemType::Node(Some(NodeKind::Root)),
            "text()" => ItemType::Node(Some(NodeKind::Text)),
            _ => match &*expand(name).filter(|it| &*it.uri == SCHEMA_NAMESPACE)?.local {
                "string" => ItemType::String,
                "boolean" => ItemType::Boolean,
                "integer" => ItemType::Integer,
                "decimal" => ItemType::Decimal,
                "double" => ItemType::Double,
                _ => return None,
            },
        };
        let parsed = Self {
            label: format!("${} as=\"{}\"", excerpt(variable), excerpt(text)),
            item,
            may_be_empty: written.ends_with(['?', '*']),
            may_be_many: written.ends_with(['*', '+']),
        };
        (!(parsed.is_atomic() && parsed.may_be_many)).then_some(parsed)
    }

    pub(crate) fn is_atomic(&self) -> bool {
        !matches!(self.item, ItemType::Any | ItemType::Node(_))
    }

    /// Checks a value, and casts the text of a node to an atomic type.
    pub(crate) fn convert<'a>(&self, value: Object<'a>, budget: &Budget) -> Result<Object<'a>> {
        let misfit = |found: &str| {
            let problem = format!("{} cannot hold {found}", self.label);
            Err(type_error(problem, "change the value or the type"))
        };
        match &value {
            Object::Nodes(nodes) if nodes.is_empty() => {
                return if self.may_be_empty { Ok(EMPTY) } else { misfit("an empty sequence") };
            }
            Object::Nodes(nodes) if !self.may_be_many => {
                atomic::at_most_one(nodes, &self.label)?;
            }
            _ => {}
        }
        if let ItemType::Node(wanted) = self.item {
            let fits = |kind| wanted.is_none_or(|wanted| wanted == kind);
            return match &value {
                Object::Nodes(nodes) => match nodes.iter().all(|node| fits(node.kind())) {
                    true => budget.spend(nodes.len()).map(|()| value),
                    false => misfit("a node of another kind"),
                },
                Object::Fragment(_) if fits(NodeKind::Root) => Ok(value),
                Object::Fragment(_) => misfit("a document node"),
                _ => misfit("a value that is no node"),
            };
        }
        if self.item == ItemType::Any {
            return Ok(value);
        }
        let Some(item) = Atomic::of(value, &self.label, budget)? else { return Ok(EMPTY) };
        Ok(match (self.item, item) {
            (ItemType::String, Atomic::Untyped(text) | Atomic::Text(text)) => Object::Text(text),
            (ItemType::Boolean, Atomic::Boolean(value)) => Object::Boolean(value),
            (ItemType::Decimal, Atomic::Decimal(value)) => Object::Decimal(value),
            (ItemType::Integer, Atomic::Decimal(value)) if value.is_integer() => {
                Object::Decimal(value)
            }
            (ItemType::Double, item @ (Atomic::Decimal(_) | Atomic::Double(_))) => {
                Object::Number(item.to_double())
            }
            (wanted, Atomic::Untyped(text)) => match cast(&text, wanted) {
                Some(value) => value,
                None => return misfit(&format!("`{}`", excerpt(&text))),
            },
            (_, Atomic::Double(_)) => return misfit("an xs:double"),
            (_, Atomic::Decimal(value)) => return misfit(&excerpt(&atomic::decimal_text(&value))),
            (_, item) => return misfit(item.describe()),
        })
    }
}

fn cast<'a>(text: &str, wanted: ItemType) -> Option<Object<'a>> {
    match wanted {
        ItemType::Boolean => atomic::parse_boolean(text).ok().map(Object::Boolean),
        ItemType::Double => atomic::parse_double(text).map(Object::Number),
        ItemType::Integer if text.contains('.') => None,
        _ => atomic::parse_decimal(text).ok().map(Object::Decimal),
    }
}
