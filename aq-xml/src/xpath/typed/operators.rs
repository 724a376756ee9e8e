//! The arithmetic and the general comparisons of XPath 2.0.

use std::cmp::Ordering;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Signed, Zero};

use super::atomic::{self, Atomic, EMPTY};
use super::type_error;
use crate::budget::Budget;
use crate::error::Result;
use crate::tree::Node;
use crate::xpath::ast::{Comparison, Operator};
use crate::xpath::compare;
use crate::xpath::object::{Object, Text};

/// How many more decimals a quotient has than its operands. XPath asks for 18 digits at least.
const QUOTIENT_DECIMALS: i64 = 18;

fn operand<'a>(value: Object<'a>, budget: &Budget) -> Result<Option<Atomic<'a>>> {
    Atomic::of(value, "arithmetic", budget)?.map(|it| it.into_numeric("arithmetic")).transpose()
}

pub(super) fn sign<'a>(value: Object<'a>, negates: bool, budget: &Budget) -> Result<Object<'a>> {
    Ok(match operand(value, budget)? {
        Some(Atomic::Decimal(value)) if negates => Object::Decimal((-&*value).into()),
        Some(value) if negates => Object::Number(-value.to_double()),
        value => value.map_or(EMPTY, Object::from),
    })
}

pub(super) fn arithmetic<'a>(
    left: Object<'a>,
    operator: Operator,
    right: Object<'a>,
    budget: &Budget,
) -> Result<Object<'a>> {
    let (Some(left), Some(right)) = (operand(left, budget)?, operand(right, budget)?) else {
        return Ok(EMPTY);
    };
    let (Atomic::Decimal(left), Atomic::Decimal(right)) = (&left, &right) else {
        return Ok(Object::Number(operator.apply(left.to_double(), right.to_double())));
    };
    budget.spend(64)?;
    let (left, right) = (&**left, &**right);
    let result = match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        _ if right.is_zero() => {
            return Err(type_error("an exact number is divided by zero", "test the divisor first"));
        }
        Operator::Divide => quotient(left, right),
        Operator::Remainder => left % right,
    };
    atomic::bounded(result).map(Object::Decimal)
}

/// Halves round towards zero.
fn quotient(left: &BigDecimal, right: &BigDecimal) -> BigDecimal {
    let (divisor, divisor_scale) = right.normalized().into_bigint_and_exponent();
    let extra = left.normalized().fractional_digit_count() - divisor_scale;
    let scale = QUOTIENT_DECIMALS + extra.max(0);
    let (dividend, _) = left.with_scale(scale + divisor_scale).into_bigint_and_exponent();
    let (whole, rest) = (&dividend / &divisor, &dividend % &divisor);
    let rounds_away = rest.abs() * 2 > divisor.abs();
    let step = if rounds_away { dividend.signum() * divisor.signum() } else { BigInt::zero() };
    BigDecimal::new(whole + step, scale)
}

/// Whether any item on the left compares true with any on the right.
pub(super) fn compare<'a>(
    left: Object<'a>,
    comparison: Comparison,
    right: Object<'a>,
    budget: &Budget,
) -> Result<bool> {
    let (nodes, other) = match (left, right) {
        (Object::Nodes(left), Object::Nodes(right)) if comparison.is_equality() => {
            return compare::sets(&left, comparison, &right, budget);
        }
        (Object::Nodes(left), Object::Nodes(right)) => (left, extreme(&right, comparison, budget)?),
        (Object::Nodes(left), right) => (left, Atomic::of(right, "", budget)?),
        (left, right @ Object::Nodes(_)) => {
            return compare(right, comparison.mirrored(), left, budget);
        }
        (left, right) => {
            let both = Atomic::of(left, "", budget)?.zip(Atomic::of(right, "", budget)?);
            return both.map_or(Ok(false), |(left, right)| pair(left, comparison, &right));
        }
    };
    let Some(other) = other else { return Ok(false) };
    for &node in nodes.iter() {
        if pair(Atomic::of_node(node, budget)?, comparison, &other)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The text among `nodes` that is the likeliest to be on the right of `comparison`.
fn extreme<'a>(
    nodes: &[Node<'a>],
    comparison: Comparison,
    budget: &Budget,
) -> Result<Option<Atomic<'a>>> {
    let mut best: Option<Text<'a>> = None;
    for &node in nodes {
        let text = Text::of(node, budget)?;
        if best.as_deref().is_none_or(|best| holds(comparison, Some(best.cmp(&*text)))) {
            best = Some(text);
        }
    }
    Ok(best.map(Atomic::Untyped))
}

fn pair(left: Atomic<'_>, comparison: Comparison, right: &Atomic<'_>) -> Result<bool> {
    use Atomic::{Boolean, Decimal, Double, Text, Untyped};
    let order = match (&left, right) {
        (Untyped(left) | Text(left), Untyped(right) | Text(right)) => Some((**left).cmp(right)),
        (Boolean(left), Boolean(right)) => Some(left.cmp(right)),
        (Untyped(left), Boolean(right)) => Some(atomic::parse_boolean(left)?.cmp(right)),
        (Boolean(left), Untyped(right)) => Some(left.cmp(&atomic::parse_boolean(right)?)),
        (Decimal(left), Decimal(right)) => Some(left.cmp(right)),
        (Untyped(_) | Decimal(_) | Double(_), Untyped(_) | Decimal(_) | Double(_)) => {
            let number = |side: Atomic<'_>| {
                side.into_numeric("a comparison with a number").map(|it| it.to_double())
            };
            number(left)?.partial_cmp(&number(right.clone())?)
        }
        _ => {
            let problem = format!("{} is compared with {}", left.describe(), right.describe());
            return Err(type_error(problem, "convert one side with number() or string()"));
        }
    };
    Ok(holds(comparison, order))
}

/// `order` is `None` if a side is NaN.
fn holds(comparison: Comparison, order: Option<Ordering>) -> bool {
    comparison.holds(order.map_or(f64::NAN, |order| f64::from(order as i8)), 0.0)
}
