//! The comparison operators, whose meaning depends on the types of both sides.

use std::collections::HashSet;

use super::ast::{Comparison, Expr, Step, Type, Walk};
use super::eval::{Environment, Focus, release};
use super::number;
use super::object::{Object, Text};
use crate::budget::Budget;
use crate::error::Result;
use crate::tree::{Axis, Node};

impl Comparison {
    pub(super) fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    /// The comparison that holds when the sides change places.
    pub(super) fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }

    #[inline]
    pub(super) fn holds(self, left: f64, right: f64) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }
}

/// A string or a number, in the form in which text is compared with it.
enum Scalar<'a> {
    Text(Text<'a>),
    Number(f64),
}

impl<'a> Scalar<'a> {
    fn new(value: Object<'a>, comparison: Comparison, budget: &Budget) -> Result<Self> {
        if comparison.is_equality() && !matches!(value, Object::Number(_)) {
            value.into_text(budget).map(Self::Text)
        } else {
            value.into_number(budget).map(Self::Number)
        }
    }

    #[inline]
    fn is_right_of(&self, left: &str, comparison: Comparison) -> bool {
        match self {
            Self::Text(right) => (left == &**right) == (comparison == Comparison::Equal),
            Self::Number(right) => comparison.holds(number::parse(left), *right),
        }
    }
}

/// Evaluates `first < a < b …` from left to right.
pub(super) fn chain<'a>(
    first: &'a Expr,
    rest: &'a [(Comparison, Expr)],
    env: &mut impl Environment<'a>,
    at: &Focus<'a>,
) -> Result<bool> {
    let Some(((comparison, second), rest)) = rest.split_first() else {
        return first.boolean(env, at);
    };
    let mut result = pair(first, *comparison, second, env, at)?;
    for (comparison, right) in rest {
        env.budget().spend(1)?;
        result =
            objects(Object::Boolean(result), *comparison, right.object(env, at)?, env.budget())?;
    }
    Ok(result)
}

fn pair<'a>(
    left: &'a Expr,
    comparison: Comparison,
    right: &'a Expr,
    env: &mut impl Environment<'a>,
    at: &Focus<'a>,
) -> Result<bool> {
    let budget = &env.budget().clone();
    match (left.static_type(), right.static_type()) {
        (Type::Number, Type::Number) => {
            Ok(comparison.holds(left.number(env, at)?, right.number(env, at)?))
        }
        // The left side is the one that stops early, which `. = preceding::a` needs.
        (_, Type::Nodes) if is_wide(right) && !is_wide(left) => {
            pair(right, comparison.mirrored(), left, env, at)
        }
        (Type::Nodes, _) => {
            let value = match right.object(env, at)? {
                Object::Nodes(nodes) if nodes.len() == 1 => {
                    let text = Text::of(nodes[0], budget)?;
                    release(nodes, env);
                    Object::Text(text)
                }
                value @ (Object::Text(_) | Object::Number(_)) => value,
                value => return objects(left.object(env, at)?, comparison, value, budget),
            };
            let scalar = Scalar::new(value, comparison, budget)?;
            let mut found = false;
            left.visit_nodes(Walk::AnyOrder, env, at, |node| {
                found = scalar.is_right_of(&Text::of(node, budget)?, comparison);
                Ok(!found)
            })?;
            Ok(found)
        }
        (_, Type::Nodes) => pair(right, comparison.mirrored(), left, env, at),
        _ => objects(left.object(env, at)?, comparison, right.object(env, at)?, budget),
    }
}

/// Whether this is a path that can reach far from the context node.
fn is_wide(side: &Expr) -> bool {
    let is_near = |step: &Step| matches!(step.axis, Axis::Child | Axis::Attribute | Axis::Parent);
    matches!(side, Expr::Path(path) if !path.steps.iter().all(is_near))
}

fn objects<'a>(
    left: Object<'a>,
    comparison: Comparison,
    right: Object<'a>,
    budget: &Budget,
) -> Result<bool> {
    let (left, right) = (left.decimal_as_double(), right.decimal_as_double());
    let is_set = |value: &Object<'_>| matches!(value, Object::Nodes(_) | Object::Fragment(_));
    if matches!(left, Object::Boolean(_)) || matches!(right, Object::Boolean(_)) {
        let convert = |value: Object<'_>| match value {
            _ if comparison.is_equality() || is_set(&value) => Ok(f64::from(value.to_boolean())),
            _ => value.into_number(budget),
        };
        return Ok(comparison.holds(convert(left)?, convert(right)?));
    }
    match (left, right) {
        (Object::Nodes(left), Object::Nodes(right)) => sets(&left, comparison, &right, budget),
        (Object::Nodes(nodes), other) => {
            let scalar = Scalar::new(other, comparison, budget)?;
            any(&nodes, budget, |text| scalar.is_right_of(text, comparison))
        }
        (other, nodes @ Object::Nodes(_)) => objects(nodes, comparison.mirrored(), other, budget),
        (Object::Number(left), right) => Ok(comparison.holds(left, right.into_number(budget)?)),
        (left, right) => {
            let scalar = Scalar::new(right, comparison, budget)?;
            Ok(scalar.is_right_of(&left.into_text(budget)?, comparison))
        }
    }
}

fn any(nodes: &[Node<'_>], budget: &Budget, mut test: impl FnMut(&str) -> bool) -> Result<bool> {
    for &node in nodes {
        if test(&Text::of(node, budget)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether any pair of nodes compares true, in linear time.
pub(super) fn sets(
    left: &[Node<'_>],
    comparison: Comparison,
    right: &[Node<'_>],
    budget: &Budget,
) -> Result<bool> {
    if left.len() < right.len() {
        return sets(right, comparison.mirrored(), left, budget);
    }
    let Some((&first, others)) = right.split_first() else { return Ok(false) };
    let first = Text::of(first, budget)?;
    match comparison {
        Comparison::Equal if others.is_empty() => any(left, budget, |text| text == &*first),
        Comparison::Equal => {
            let mut charge = budget.charge(0)?;
            let mut texts = HashSet::new();
            for &node in right {
                let text = Text::of(node, budget)?;
                if let Text::Owned(text) = &text {
                    budget.raise(&mut charge, text.len())?;
                }
                texts.insert(text.into_cow());
            }
            any(left, budget, |text| texts.contains(text))
        }
        Comparison::NotEqual => {
            let differs = |text: &str| text != &*first;
            Ok(any(left, budget, differs)? || any(others, budget, differs)?)
        }
        _ => {
            let wants_largest = matches!(comparison, Comparison::Less | Comparison::LessOrEqual);
            let mut extreme = number::parse(&first);
            for &node in others {
                let value = number::parse(&Text::of(node, budget)?);
                extreme = if wants_largest { extreme.max(value) } else { extreme.min(value) };
            }
            any(left, budget, |text| comparison.holds(number::parse(text), extreme))
        }
    }
}
