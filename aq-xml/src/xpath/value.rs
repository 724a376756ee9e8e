//! The values that callers give to expressions and get from them.

use std::borrow::Cow;

use super::number;
use crate::Node;

/// One of XPath's four types of value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// True or false.
    Boolean(bool),
    /// A floating-point number.
    Number(f64),
    /// A string.
    String(Cow<'a, str>),
    /// A set of nodes. A result has them in document order, each once.
    Nodes(Vec<Node<'a>>),
}

impl<'a> Value<'a> {
    /// Converts as XPath's `boolean()` does: a set of nodes is true unless it is empty.
    pub fn to_boolean(&self) -> bool {
        match self {
            Self::Boolean(value) => *value,
            Self::Number(value) => is_true(*value),
            Self::String(value) => !value.is_empty(),
            Self::Nodes(nodes) => !nodes.is_empty(),
        }
    }

    /// Converts as XPath's `number()` does: text that is no number gives NaN.
    pub fn to_number(&self) -> f64 {
        match self {
            Self::Boolean(value) => f64::from(*value),
            Self::Number(value) => *value,
            Self::String(_) | Self::Nodes(_) => number::parse(&self.to_text()),
        }
    }

    /// Converts as XPath's `string()` does: a set of nodes gives the text of its first.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Boolean(value) => boolean_text(*value).into(),
            Self::Number(value) => number::to_string(*value).into(),
            Self::String(value) => Cow::Borrowed(value),
            Self::Nodes(nodes) => nodes.iter().min().map_or("".into(), |node| node.string_value()),
        }
    }

    /// The nodes, if this is a set of nodes.
    pub fn as_nodes(&self) -> Option<&[Node<'a>]> {
        match self {
            Self::Nodes(nodes) => Some(nodes),
            _ => None,
        }
    }
}

pub(super) fn is_true(number: f64) -> bool {
    number != 0.0 && !number.is_nan()
}

pub(super) fn boolean_text(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}

macro_rules! value_from {
    ($($source:ty => |$value:ident| $converted:expr;)+) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from($value: $source) -> Self {
                $converted
            }
        }
    )+};
}

value_from! {
    bool => |value| Self::Boolean(value);
    f64 => |value| Self::Number(value);
    i32 => |value| Self::Number(value.into());
    &'a str => |value| Self::String(value.into());
    &'a String => |value| Self::String(value.into());
    String => |value| Self::String(value.into());
    Node<'a> => |value| Self::Nodes(vec![value]);
    Vec<Node<'a>> => |value| Self::Nodes(value);
}
