//! The atomic values of XPath 2.0, and their conversions from and to text.

use std::sync::Arc;

use bigdecimal::BigDecimal;

use super::type_error;
use crate::budget::Budget;
use crate::chars;
use crate::error::{Result, bail, excerpt};
use crate::tree::{Node, NodeKind};
use crate::xpath::number;
use crate::xpath::object::{Nodes, Object, Text};
use crate::xpath::value::boolean_text;

/// Exact numbers may have this many digits, which bounds the cost of one operation.
const MAX_DIGITS: u64 = 1000;

#[derive(Clone)]
pub(crate) enum Atomic<'a> {
    /// The text of a node, which takes the type that its use asks for.
    Untyped(Text<'a>),
    Text(Text<'a>),
    Boolean(bool),
    Decimal(Arc<BigDecimal>),
    Double(f64),
}

impl<'a> Atomic<'a> {
    pub(crate) fn of_node(node: Node<'a>, budget: &Budget) -> Result<Self> {
        use NodeKind::{Comment, Namespace, ProcessingInstruction};
        let text = Text::of(node, budget)?;
        let is_string = matches!(node.kind(), Comment | Namespace | ProcessingInstruction);
        Ok(if is_string { Self::Text(text) } else { Self::Untyped(text) })
    }

    /// The one item of `value`, or `None` if it is empty. `user` names what needs it.
    pub(crate) fn of(value: Object<'a>, user: &str, budget: &Budget) -> Result<Option<Self>> {
        Ok(Some(match value {
            Object::Boolean(value) => Self::Boolean(value),
            Object::Number(value) => Self::Double(value),
            Object::Decimal(value) => Self::Decimal(value),
            Object::Text(_) => Self::Text(value.into_text(budget)?),
            Object::Untyped(_) | Object::Fragment(_) => Self::Untyped(value.into_text(budget)?),
            Object::Nodes(nodes) => match at_most_one(&nodes, user)? {
                Some(node) => Self::of_node(node, budget)?,
                None => return Ok(None),
            },
        }))
    }

    pub(crate) fn describe(&self) -> &'static str {
        match self {
            Self::Untyped(_) => "the text of a node",
            Self::Text(_) => "a string",
            Self::Boolean(_) => "a boolean",
            Self::Decimal(_) | Self::Double(_) => "a number",
        }
    }

    pub(crate) fn into_text(self) -> Text<'a> {
        match self {
            Self::Untyped(text) | Self::Text(text) => text,
            Self::Boolean(value) => Text::Borrowed(boolean_text(value)),
            Self::Decimal(value) => Text::Owned(decimal_text(&value)),
            Self::Double(value) => Text::Owned(double_text(value)),
        }
    }

    /// As `number()` converts: what is no number gives NaN.
    pub(crate) fn to_double(&self) -> f64 {
        match self {
            Self::Untyped(text) | Self::Text(text) => parse_double(text).unwrap_or(f64::NAN),
            Self::Boolean(value) => f64::from(*value),
            Self::Decimal(value) => to_double(value),
            Self::Double(value) => *value,
        }
    }

    /// A decimal or a double, for `user`, which takes only numbers.
    pub(crate) fn into_numeric(self, user: &str) -> Result<Self> {
        match self {
            Self::Decimal(_) | Self::Double(_) => Ok(self),
            Self::Untyped(text) => parse_double(&text).map(Self::Double).ok_or_else(|| {
                let problem = format!("{user} needs a number, but got `{}`", excerpt(&text));
                type_error(problem, "number() makes NaN of such text")
            }),
            other => {
                let problem = format!("{user} needs a number, but got {}", other.describe());
                Err(type_error(problem, "convert it with number()"))
            }
        }
    }
}

impl<'a> From<Atomic<'a>> for Object<'a> {
    fn from(value: Atomic<'a>) -> Self {
        match value {
            Atomic::Untyped(text) => Self::Untyped(text),
            Atomic::Text(text) => Self::Text(text),
            Atomic::Boolean(value) => Self::Boolean(value),
            Atomic::Decimal(value) => Self::Decimal(value),
            Atomic::Double(value) => Self::Number(value),
        }
    }
}

pub(super) const EMPTY: Object<'static> = Object::Nodes(Nodes::NONE);

pub(super) fn at_most_one<'a>(nodes: &[Node<'a>], user: &str) -> Result<Option<Node<'a>>> {
    if let [first, _, ..] = nodes {
        let named = match first.name() {
            "" => String::new(),
            name => format!(", the first of them `{}`", excerpt(name)),
        };
        let problem = format!("{user} takes one item, but got {} nodes{named}", nodes.len());
        return Err(type_error(problem, "choose one with [1]"));
    }
    Ok(nodes.first().copied())
}

pub(super) fn integer(value: u64) -> Atomic<'static> {
    Atomic::Decimal(Arc::new(value.into()))
}

pub(super) fn bounded(value: BigDecimal) -> Result<Arc<BigDecimal>> {
    let value = value.normalized();
    check_digits(value.digits().max(value.fractional_digit_count().unsigned_abs()))?;
    Ok(Arc::new(value))
}

fn check_digits(digits: u64) -> Result<()> {
    if digits > MAX_DIGITS {
        bail!(Evaluation, "a decimal number has more than the {MAX_DIGITS} digits that it may");
    }
    Ok(())
}

/// Reads an `xs:decimal`, such as `+7.50`.
pub(crate) fn parse_decimal(text: &str) -> Result<Arc<BigDecimal>> {
    let text = chars::trim(text);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        check_digits(digits.len() as u64)?;
        if let Ok(value) = format!("0{whole}.{fraction}0").parse::<BigDecimal>() {
            return bounded(if text.starts_with('-') { -value } else { value });
        }
    }
    Err(type_error(format_args!("`{}` is not an xs:decimal", excerpt(text)), "test it first"))
}

/// Reads an `xs:double`, which unlike a number of XPath 1.0 may have a plus sign or an exponent.
pub(super) fn parse_double(text: &str) -> Option<f64> {
    match chars::trim(text) {
        "INF" | "+INF" => Some(f64::INFINITY),
        "-INF" => Some(f64::NEG_INFINITY),
        "NaN" => Some(f64::NAN),
        text if text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte)) => text.parse().ok(),
        _ => None,
    }
}

pub(super) fn parse_boolean(text: &str) -> Result<bool> {
    match chars::trim(text) {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        other => {
            let problem = format!("`{}` is not true, false, 1 or 0", excerpt(other));
            Err(type_error(problem, "boolean() tells whether there is a node"))
        }
    }
}

pub(crate) fn decimal_text(value: &BigDecimal) -> String {
    value.normalized().to_plain_string()
}

/// The nearest double. Going through text rounds correctly.
pub(crate) fn to_double(value: &BigDecimal) -> f64 {
    number::parse(&value.to_plain_string())
}

/// From a million up, and below a millionth, a double is written with an exponent.
fn double_text(value: f64) -> String {
    if value.is_infinite() {
        return (if value > 0.0 { "INF" } else { "-INF" }).to_owned();
    }
    if value.is_nan() || value == 0.0 || (1e-6..1e6).contains(&value.abs()) {
        return value.to_string();
    }
    let text = format!("{value:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}
