//! Values as the evaluator holds them: borrowed or shared wherever that saves a copy.

use std::borrow::Cow;
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::sync::Arc;

use bigdecimal::{BigDecimal, Zero};

use super::typed::atomic::{decimal_text, to_double};
use super::value::{boolean_text, is_true};
use super::{Value, number};
use crate::budget::{Budget, Held};
use crate::error::{Result, bail};
use crate::tree::{Document, Node};

#[derive(Clone)]
pub(crate) enum Text<'a> {
    Borrowed(&'a str),
    Owned(String),
    Shared(Rc<Held<String>>, Range<usize>),
}

impl<'a> Text<'a> {
    pub(crate) const EMPTY: Self = Self::Borrowed("");

    /// The string value of a node.
    #[inline]
    pub(crate) fn of(node: Node<'a>, budget: &Budget) -> Result<Self> {
        let text = Self::from(node.string_value());
        budget.spend(node.descendant_count())?;
        budget.spend_on(&text)?;
        Ok(text)
    }

    fn shared(text: String, budget: &Budget) -> Result<Self> {
        let (range, bytes) = (0..text.len(), text.capacity());
        Ok(Self::Shared(budget.hold(text, bytes)?, range))
    }

    /// The bytes `range` of this text, without a copy where it is borrowed or shared.
    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        match self {
            Self::Borrowed(text) => Self::Borrowed(&text[range]),
            Self::Owned(mut text) => {
                text.truncate(range.end);
                text.drain(..range.start);
                Self::Owned(text)
            }
            Self::Shared(text, outer) => {
                Self::Shared(text, outer.start + range.start..outer.start + range.end)
            }
        }
    }

    pub(crate) fn into_cow(self) -> Cow<'a, str> {
        match self {
            Self::Borrowed(text) => text.into(),
            Self::Owned(text) => text.into(),
            Self::Shared(..) => String::from(&*self).into(),
        }
    }
}

impl Deref for Text<'_> {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Owned(text) => text,
            Self::Shared(text, range) => &text[range.clone()],
        }
    }
}

impl<'a> From<Cow<'a, str>> for Text<'a> {
    #[inline]
    fn from(text: Cow<'a, str>) -> Self {
        match text {
            Cow::Borrowed(text) => Self::Borrowed(text),
            Cow::Owned(text) => Self::Owned(text),
        }
    }
}

/// Nodes in document order, each once.
#[derive(Clone)]
pub(crate) enum Nodes<'a> {
    One(Node<'a>),
    Owned(Vec<Node<'a>>),
    Shared(Rc<Held<Vec<Node<'a>>>>),
}

impl<'a> Nodes<'a> {
    pub(crate) const NONE: Self = Self::Owned(Vec::new());

    pub(crate) fn unordered(mut nodes: Vec<Node<'a>>) -> Self {
        put_in_order(&mut nodes, 0);
        Self::Owned(nodes)
    }

    /// Makes the set cheap to clone, and counts its memory.
    pub(crate) fn share(self, budget: &Budget) -> Result<Self> {
        Ok(match self {
            Self::Owned(nodes) => match nodes[..] {
                [] => Self::NONE,
                [only] => Self::One(only),
                _ => {
                    let bytes = nodes.capacity() * size_of::<Node<'_>>();
                    Self::Shared(budget.hold(nodes, bytes)?)
                }
            },
            cheap => cheap,
        })
    }

    pub(crate) fn into_vec(self) -> Vec<Node<'a>> {
        match self {
            Self::Owned(nodes) => nodes,
            other => other.to_vec(),
        }
    }
}

impl<'a> From<Option<Node<'a>>> for Nodes<'a> {
    fn from(node: Option<Node<'a>>) -> Self {
        node.map_or(Self::NONE, Self::One)
    }
}

impl<'a> Deref for Nodes<'a> {
    type Target = [Node<'a>];

    #[inline]
    fn deref(&self) -> &[Node<'a>] {
        match self {
            Self::One(node) => std::slice::from_ref(node),
            Self::Owned(nodes) => nodes,
            Self::Shared(nodes) => nodes,
        }
    }
}

/// Sorts the nodes from `start` on into document order, and drops repeats.
#[inline]
pub(crate) fn put_in_order(nodes: &mut Vec<Node<'_>>, start: usize) {
    if !nodes[start..].is_sorted_by(|a, b| a < b) {
        let mut tail = nodes.split_off(start);
        // The stable sort is quick on the sorted runs that steps and unions yield.
        tail.sort();
        tail.dedup();
        nodes.append(&mut tail);
    }
}

#[derive(Clone)]
pub(crate) enum Object<'a> {
    Boolean(bool),
    Number(f64),
    Text(Text<'a>),
    Nodes(Nodes<'a>),
    /// XSLT's result tree fragment.
    Fragment(Rc<Held<Document>>),
    /// XPath 2.0's exact number.
    Decimal(Arc<BigDecimal>),
    /// XPath 2.0's text without a type, which a parameter is given as.
    Untyped(Text<'a>),
}

impl<'a> Object<'a> {
    #[inline]
    pub(crate) fn decimal_as_double(self) -> Self {
        match self {
            Self::Decimal(value) => Self::Number(to_double(&value)),
            other => other,
        }
    }

    pub(crate) fn to_boolean(&self) -> bool {
        match self {
            Self::Boolean(value) => *value,
            Self::Number(value) => is_true(*value),
            Self::Decimal(value) => !value.is_zero(),
            Self::Text(text) | Self::Untyped(text) => !text.is_empty(),
            Self::Nodes(nodes) => !nodes.is_empty(),
            Self::Fragment(_) => true,
        }
    }

    pub(crate) fn into_number(self, budget: &Budget) -> Result<f64> {
        Ok(match self {
            Self::Boolean(value) => f64::from(value),
            Self::Number(value) => value,
            other => number::parse(&other.into_text(budget)?),
        })
    }

    pub(crate) fn into_text(self, budget: &Budget) -> Result<Text<'a>> {
        Ok(match self {
            Self::Boolean(value) => Text::Borrowed(boolean_text(value)),
            Self::Number(value) => Text::Owned(number::to_string(value)),
            Self::Decimal(value) => Text::Owned(decimal_text(&value)),
            Self::Text(text) | Self::Untyped(text) => {
                budget.spend_on(&text)?;
                text
            }
            Self::Nodes(nodes) => match nodes.first() {
                Some(&node) => Text::of(node, budget)?,
                None => Text::EMPTY,
            },
            Self::Fragment(tree) => Text::Owned(Text::of(tree.root(), budget)?.into_cow().into()),
        })
    }

    pub(crate) fn into_nodes(self) -> Result<Nodes<'a>> {
        let found = match self {
            Self::Nodes(nodes) => return Ok(nodes),
            Self::Boolean(_) => "a boolean",
            Self::Number(_) | Self::Decimal(_) => "a number",
            Self::Text(_) | Self::Untyped(_) => "a string",
            Self::Fragment(_) => {
                "a result tree fragment; without exsl:node-set() that needs XSLT 2.0"
            }
        };
        bail!(Evaluation, "expected a node-set, but found {found}")
    }

    /// Makes the value cheap to clone, and counts its memory, as a variable's must be.
    #[inline]
    pub(crate) fn share(self, budget: &Budget) -> Result<Self> {
        Ok(match self {
            Self::Text(Text::Owned(text)) => Self::Text(Text::shared(text, budget)?),
            Self::Untyped(Text::Owned(text)) => Self::Untyped(Text::shared(text, budget)?),
            Self::Nodes(nodes) => Self::Nodes(nodes.share(budget)?),
            cheap => cheap,
        })
    }
}

impl<'a> From<Value<'a>> for Object<'a> {
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Boolean(value) => Self::Boolean(value),
            Value::Number(value) => Self::Number(value),
            Value::String(text) => Self::Text(text.into()),
            Value::Nodes(nodes) => Self::Nodes(Nodes::unordered(nodes)),
        }
    }
}

impl<'a> From<Object<'a>> for Value<'a> {
    fn from(object: Object<'a>) -> Self {
        match object {
            Object::Boolean(value) => Self::Boolean(value),
            Object::Number(value) => Self::Number(value),
            Object::Decimal(value) => Self::Number(to_double(&value)),
            Object::Text(text) | Object::Untyped(text) => Self::String(text.into_cow()),
            Object::Nodes(nodes) => Self::Nodes(nodes.into_vec()),
            Object::Fragment(tree) => Self::String(tree.root().string_value().into_owned().into()),
        }
    }
}
