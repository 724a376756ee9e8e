//! The core functions with the signatures that XPath 2.0 gives them.

use bigdecimal::{BigDecimal, RoundingMode, Signed};

use super::atomic::{self, Atomic, EMPTY};
use super::{Typed, describe, integer, is_integer, static_error, type_error, without_integer_type};
use crate::budget::Budget;
use crate::error::Result;
use crate::xpath::ast::{Expr, Type};
use crate::xpath::functions::{BooleanFunction, NumberFunction, StringFunction};
use crate::xpath::number;
use crate::xpath::object::{Object, Text};

/// What a function takes in one place. None takes more than one item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parameter {
    OptionalNode,
    OptionalString,
    String,
    OptionalNumber,
    Number,
    /// Any item or none, which is converted to a string.
    AsString,
    /// Any item or none, which is converted to a double.
    AsNumber,
}

impl Parameter {
    pub(super) fn convert<'a>(
        self,
        value: Object<'a>,
        user: &str,
        budget: &Budget,
    ) -> Result<Object<'a>> {
        if self == Self::OptionalNode {
            if let Object::Nodes(nodes) = &value {
                atomic::at_most_one(nodes, user)?;
            }
            return Ok(value);
        }
        Ok(match (self, Atomic::of(value, user, budget)?) {
            (Self::AsNumber, item) => Object::Number(item.map_or(f64::NAN, |it| it.to_double())),
            (Self::AsString, Some(item)) => Object::Text(item.into_text()),
            (Self::AsString | Self::OptionalString, None) => Object::Text(Text::EMPTY),
            (Self::OptionalNumber, None) => EMPTY,
            (_, None) => {
                let problem = format!("{user} needs a value, but got an empty sequence");
                return Err(type_error(problem, "convert it with string() or number()"));
            }
            (Self::Number | Self::OptionalNumber, Some(item)) => item.into_numeric(user)?.into(),
            (_, Some(Atomic::Text(text) | Atomic::Untyped(text))) => Object::Text(text),
            (_, Some(item)) => {
                let problem = format!("{user} needs a string, but got {}", item.describe());
                return Err(type_error(problem, "convert it with string()"));
            }
        })
    }
}

/// `value` as an argument of `user`. A type that can never fit is an error at once.
pub(crate) fn argument(parameter: Parameter, user: &str, value: Expr) -> Result<Expr> {
    use Parameter as P;
    let is_arithmetic =
        matches!(&value, Expr::Typed(_, it) if matches!(**it, Typed::Arithmetic(..)));
    let known = if is_arithmetic { Type::Number } else { value.static_type() };
    let misfit = |wanted: &str| {
        let problem = format!("{user} needs a {wanted}, but gets {}", describe(known));
        Err(static_error(problem, &format!("convert it with {wanted}()")))
    };
    let result = match (parameter, known) {
        (P::OptionalString | P::String | P::AsString, Type::String) => return Ok(value),
        (P::OptionalString | P::String, Type::Number | Type::Boolean) => return misfit("string"),
        (P::OptionalNumber | P::Number, Type::String | Type::Boolean) => return misfit("number"),
        (P::Number | P::AsNumber, _) if is_integer(&value) => {
            return Ok(without_integer_type(value));
        }
        (P::OptionalString | P::String | P::AsString, _) => Type::String,
        (P::Number | P::AsNumber, _) => Type::Number,
        (P::OptionalNode | P::OptionalNumber, _) => Type::Any,
    };
    Ok(Typed::Argument(parameter, user.into(), value).of_type(result))
}

pub(super) fn adapt(call: Expr, name: &str) -> Result<Expr> {
    use {BooleanFunction as B, NumberFunction as N, Parameter as P, StringFunction as S};
    let user = format!("{name}()");
    // The last parameter stands for all further ones.
    let checked = |parameters: &[Parameter], values: Vec<Expr>| -> Result<Vec<Expr>> {
        let parameter = |index: usize| parameters[index.min(parameters.len() - 1)];
        values.into_iter().zip(0..).map(|(it, n)| argument(parameter(n), &user, it)).collect()
    };
    Ok(match call {
        Expr::BooleanCall(function @ (B::Lang | B::StartsWith | B::Contains), values) => {
            Expr::BooleanCall(function, checked(&[P::OptionalString], values)?)
        }
        Expr::StringCall(function, values) => {
            let parameters: &[Parameter] = match function {
                S::LocalName | S::NamespaceUri | S::Name => &[P::OptionalNode],
                S::String | S::Concat => &[P::AsString],
                S::SubstringBefore | S::SubstringAfter | S::NormalizeSpace => &[P::OptionalString],
                S::Substring => &[P::OptionalString, P::Number],
                S::Translate => &[P::OptionalString, P::String],
            };
            Expr::StringCall(function, checked(parameters, values)?)
        }
        Expr::NumberCall(function, mut values) => match function {
            N::Last | N::Position => integer(Expr::NumberCall(function, values)),
            N::StringLength => {
                integer(Expr::NumberCall(function, checked(&[P::OptionalString], values)?))
            }
            N::Number => Expr::NumberCall(function, checked(&[P::AsNumber], values)?),
            N::Count => integer(Typed::Call(function, values.remove(0)).of_type(Type::Number)),
            N::Sum => Typed::Call(function, values.remove(0)).of_type(Type::Number),
            N::Floor | N::Ceiling | N::Round => {
                let value = argument(P::OptionalNumber, &user, values.remove(0))?;
                Typed::Call(function, value).of_type(Type::Any)
            }
        },
        other => other,
    })
}

pub(super) fn call<'a>(
    function: NumberFunction,
    value: Object<'a>,
    budget: &Budget,
) -> Result<Object<'a>> {
    use NumberFunction::{Ceiling, Count, Floor, Sum};
    Ok(match (function, value) {
        (Count, Object::Nodes(nodes)) => Object::Number(nodes.len() as f64),
        (Count, _) => Object::Number(1.0),
        (Sum, Object::Nodes(nodes)) if !nodes.is_empty() => {
            let add = |sum: f64, &node| {
                let term = Atomic::of_node(node, budget)?.into_numeric("sum()");
                term.map(|term| sum + term.to_double())
            };
            Object::Number(nodes.iter().try_fold(-0.0, add)?)
        }
        (Sum, value) => match Atomic::of(value, "sum()", budget)? {
            Some(only) => only.into_numeric("sum()")?.into(),
            None => atomic::integer(0).into(),
        },
        (_, Object::Decimal(value)) => Object::Decimal(round(function, &value).into()),
        (Floor, Object::Number(value)) => Object::Number(value.floor()),
        (Ceiling, Object::Number(value)) => Object::Number(value.ceil()),
        (_, Object::Number(value)) => Object::Number(number::round(value)),
        _ => EMPTY,
    })
}

fn round(function: NumberFunction, value: &BigDecimal) -> BigDecimal {
    let mode = match function {
        NumberFunction::Floor => RoundingMode::Floor,
        NumberFunction::Ceiling => RoundingMode::Ceiling,
        _ if value.is_negative() => RoundingMode::HalfDown,
        _ => RoundingMode::HalfUp,
    };
    value.with_scale_round(0, mode)
}
