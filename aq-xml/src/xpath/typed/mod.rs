//! XPath 1.0's syntax with the meanings of XPath 2.0, for stylesheets that declare that version.
//!
//! Paths, predicates and unions mean the same in both versions. Operators and function calls do
//! not: 1.0 converts anything to anything, where 2.0 has types, exact decimals and an empty
//! sequence, and fails on what does not fit. The parser therefore passes each operator and call
//! through [`adapt`], which keeps it where the versions agree and else replaces it with a [`Typed`].
//!
//! The syntax of 1.0 cannot make a sequence of several atomic values. So a value is still one
//! `Object`: some nodes, one atomic value, or the empty sequence, which is the empty set of nodes.
//! `Object::Number` is `xs:double`, and `Object::Decimal` is both `xs:decimal` and `xs:integer`.

pub(crate) mod atomic;
mod functions;
mod operators;
pub(crate) mod sequence_type;

use std::sync::Arc;

use bigdecimal::BigDecimal;

use self::atomic::Atomic;
pub(crate) use self::functions::{Parameter, argument};
use super::ast::{Comparison, Expr, Operator, Type};
use super::eval::{Environment, Focus};
use super::functions::NumberFunction;
use super::later_versions::NEEDS_2_0;
use super::object::{Object, Text};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::tree::NodeKind;

/// Whole numbers of up to this many digits are exact as doubles.
const EXACT_DIGITS: usize = 15;

pub(crate) enum Typed {
    Decimal(Arc<BigDecimal>),
    /// A whole number that XPath 1.0 computes exactly, such as `position()`.
    Integer(Expr),
    Arithmetic(Expr, Vec<(Operator, Expr)>),
    Sign {
        operand: Expr,
        negates: bool,
    },
    Compare(Expr, Comparison, Expr),
    /// An argument that is checked and converted for the function or instruction of this name.
    Argument(Parameter, Box<str>, Expr),
    /// `count()`, `sum()`, or a function that rounds.
    Call(NumberFunction, Expr),
    /// The text of all the items, as `xsl:value-of` writes it.
    Join {
        items: Expr,
        separator: Expr,
    },
}

impl Typed {
    fn of_type(self, result: Type) -> Expr {
        Expr::Typed(result, self.into())
    }

    pub(super) fn evaluate<'a>(
        &'a self,
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<Object<'a>> {
        env.budget().spend(1)?;
        match self {
            Self::Decimal(value) => Ok(Object::Decimal(value.clone())),
            Self::Integer(whole) => {
                Ok(atomic::integer(super::number::to_integer(whole.number(env, at)?)).into())
            }
            Self::Arithmetic(first, rest) => {
                rest.iter().try_fold(first.object(env, at)?, |left, (operator, right)| {
                    let right = right.object(env, at)?;
                    operators::arithmetic(left, *operator, right, env.budget())
                })
            }
            Self::Sign { operand, negates } => {
                operators::sign(operand.object(env, at)?, *negates, env.budget())
            }
            Self::Compare(left, comparison, right) => {
                let (left, right) = (left.object(env, at)?, right.object(env, at)?);
                operators::compare(left, *comparison, right, env.budget()).map(Object::Boolean)
            }
            Self::Argument(parameter, user, value) => {
                parameter.convert(value.object(env, at)?, user, env.budget())
            }
            Self::Call(function, value) => {
                functions::call(*function, value.object(env, at)?, env.budget())
            }
            Self::Join { items, separator } => {
                let (items, separator) = (items.object(env, at)?, separator.string(env, at)?);
                join(items, &separator, env).map(Object::Text)
            }
        }
    }
}

const TYPE_ERROR: &str = "an error in XSLT 2.0 and later, which the stylesheet declares";

/// An error that XPath 1.0 does not have.
#[cold]
pub(crate) fn type_error(problem: impl std::fmt::Display, way_on: &str) -> Error {
    error!(Evaluation, "{problem} ({TYPE_ERROR}; {way_on}, or declare version=\"1.0\")")
}

pub(crate) fn is_type_error(error: &Error) -> bool {
    error.kind() == ErrorKind::Evaluation && error.message().contains(TYPE_ERROR)
}

/// A number as it is written in an expression.
pub(super) fn literal(digits: &str) -> Result<Expr> {
    if digits.len() <= EXACT_DIGITS && !digits.contains('.') {
        return Ok(integer(Expr::Number(super::number::parse(digits))));
    }
    Ok(Typed::Decimal(atomic::parse_decimal(digits)?).of_type(Type::Number))
}

fn integer(whole: Expr) -> Expr {
    Typed::Integer(whole).of_type(Type::Number)
}

fn is_integer(expression: &Expr) -> bool {
    matches!(expression, Expr::Typed(_, typed) if matches!(**typed, Typed::Integer(_)))
}

/// Lets a whole number be a double where that cannot show, which keeps `[1]` and the like quick.
pub(super) fn without_integer_type(expression: Expr) -> Expr {
    match expression {
        Expr::Typed(result, typed) => match *typed {
            Typed::Integer(whole) => whole,
            other => other.of_type(result),
        },
        other => other,
    }
}

pub(super) fn sign(operand: Expr, negates: bool) -> Result<Expr> {
    expect_no_text(&operand)?;
    Ok(Typed::Sign { operand, negates }.of_type(Type::Any))
}

/// Gives one operator or call, whose operands are adapted already, the meaning of XPath 2.0.
pub(super) fn adapt(expression: Expr, name: &str) -> Result<Expr> {
    Ok(match expression {
        Expr::Arithmetic(first, rest) => {
            rest.iter().map(|it| &it.1).chain([&*first]).try_for_each(expect_no_text)?;
            Typed::Arithmetic(*first, rest).of_type(Type::Any)
        }
        Expr::Compare(left, mut rest) => match (rest.pop(), rest.is_empty()) {
            (Some((comparison, right)), true) => compare(*left, comparison, right)?,
            _ => return Err(static_error("comparisons follow one another", "add brackets")),
        },
        call => functions::adapt(call, name)?,
    })
}

fn compare(left: Expr, comparison: Comparison, right: Expr) -> Result<Expr> {
    use Type::{Boolean, Nodes, Number, String};
    let is_the_same = match (left.static_type(), right.static_type()) {
        (Nodes | String, Nodes | String) => comparison.is_equality(),
        (Number, Number) => is_integer(&left) && is_integer(&right),
        (a @ (Boolean | Number | String), b @ (Boolean | Number | String)) if a != b => {
            let problem = format!("{} is compared with {}", describe(a), describe(b));
            return Err(static_error(problem, "convert one side with number() or string()"));
        }
        _ => false,
    };
    if !is_the_same {
        return Ok(Typed::Compare(left, comparison, right).of_type(Boolean));
    }
    let (left, right) = (without_integer_type(left), without_integer_type(right));
    Ok(Expr::Compare(left.into(), vec![(comparison, right)]))
}

fn static_error(problem: impl std::fmt::Display, way_on: &str) -> Error {
    type_error(problem, way_on).with_kind(ErrorKind::XPath)
}

fn describe(known: Type) -> &'static str {
    match known {
        Type::Boolean => "a boolean",
        Type::Number => "a number",
        Type::String => "a string",
        Type::Nodes | Type::Any => "a value",
    }
}

fn expect_no_text(operand: &Expr) -> Result<()> {
    match operand.static_type() {
        known @ (Type::String | Type::Boolean) => Err(static_error(
            format_args!("arithmetic is done on {}", describe(known)),
            "convert it with number()",
        )),
        _ => Ok(()),
    }
}

/// Refuses a filter or a loop over something that is known not to be nodes.
pub(crate) fn expect_nodes(source: &Expr) -> Result<()> {
    match source.static_type() {
        Type::Nodes | Type::Any => Ok(()),
        known => bail!(Unsupported, "{} is used as a sequence: {NEEDS_2_0}", describe(known)),
    }
}

/// An expression for the text of all the items, with a space between them by default.
pub(crate) fn joined(items: Expr, separator: Option<Expr>) -> Expr {
    if matches!(items, Expr::ContextNode) || items.static_type() == Type::String {
        return items;
    }
    let separator = separator.unwrap_or_else(|| Expr::Literal(" ".into()));
    Typed::Join { items, separator }.of_type(Type::String)
}

/// Text nodes that follow one another count as one item, so nothing separates them.
fn join<'a>(items: Object<'a>, separator: &str, env: &impl Environment<'a>) -> Result<Text<'a>> {
    let budget = env.budget();
    let nodes = match items {
        Object::Nodes(nodes) if nodes.len() > 1 => nodes,
        one => return Ok(Atomic::of(one, "", budget)?.map_or(Text::EMPTY, Atomic::into_text)),
    };
    let (mut joined, mut previous) = (String::new(), None);
    for &node in nodes.iter() {
        let is_text = node.kind() == NodeKind::Text;
        if previous.replace(is_text).is_some_and(|was_text| !(was_text && is_text)) {
            joined.push_str(separator);
        }
        joined.push_str(&Text::of(node, budget)?);
        budget.check_output(joined.len())?;
    }
    Ok(Text::Owned(joined))
}
