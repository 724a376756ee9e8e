//! Compiled expressions. Chains of one operator are flat, so depth follows the brackets alone.

use super::extension::Extension;
use super::functions::{BooleanFunction, NumberFunction, StringFunction};
use super::typed::Typed;
use crate::Error;
use crate::budget::with_stack;
use crate::tree::{Axis, NodeTest};

pub(crate) enum Expr {
    Literal(Box<str>),
    Number(f64),
    Variable(Variable),
    Or(Vec<Expr>),
    And(Vec<Expr>),
    Compare(Box<Expr>, Vec<(Comparison, Expr)>),
    Arithmetic(Box<Expr>, Vec<(Operator, Expr)>),
    Negate(Box<Expr>),
    ContextNode,
    Root,
    Union(Vec<Expr>),
    Path(Box<Path>),
    Filter(Box<Expr>, Vec<Predicate>),
    Id(Box<Expr>),
    BooleanCall(BooleanFunction, Vec<Expr>),
    NumberCall(NumberFunction, Vec<Expr>),
    StringCall(StringFunction, Vec<Expr>),
    /// A function that the environment knows by this number.
    HostCall(usize, Type, Vec<Expr>),
    ExtensionCall(Extension, Vec<Expr>),
    /// Something that is an error only if it is evaluated.
    Fail(Error),
    Guarded(Type, Guarded),
    /// Something to which XPath 2.0 gives a meaning of its own.
    Typed(Type, Box<Typed>),
}

/// An expression before which the stack is checked, when it is evaluated and when it is dropped.
pub(crate) struct Guarded(pub(crate) Box<Expr>);

impl Drop for Guarded {
    fn drop(&mut self) {
        with_stack(|| *self.0 = Expr::Root);
    }
}

/// The type of an expression, as far as it is known before it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Boolean,
    Number,
    String,
    Nodes,
    Any,
}

impl Expr {
    #[inline]
    pub(crate) fn static_type(&self) -> Type {
        match self {
            Self::Or(_) | Self::And(_) | Self::Compare(..) | Self::BooleanCall(..) => Type::Boolean,
            Self::Number(_) | Self::Arithmetic(..) | Self::Negate(_) | Self::NumberCall(..) => {
                Type::Number
            }
            Self::Literal(_) | Self::StringCall(..) => Type::String,
            Self::ContextNode
            | Self::Root
            | Self::Union(_)
            | Self::Path(_)
            | Self::Filter(..)
            | Self::Id(_) => Type::Nodes,
            Self::HostCall(_, known, _) | Self::Guarded(known, _) | Self::Typed(known, _) => *known,
            Self::Variable(_) | Self::ExtensionCall(..) | Self::Fail(_) => Type::Any,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Variable {
    Local(usize),
    Global(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    #[inline]
    pub(super) fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }
    }
}

pub(crate) struct Path {
    pub(crate) start: Expr,
    pub(crate) steps: Vec<Step>,
    pub(crate) walk: Walk,
}

/// What a depth-first walk along a path from one node is good for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Walk {
    /// Nothing: it could meet a node many times, or a predicate needs positions.
    Unfit,
    /// It finds each node once.
    AnyOrder,
    /// It finds each node once, in document order.
    DocumentOrder,
}

pub(crate) struct Step {
    pub(crate) axis: Axis,
    pub(crate) test: NodeTest,
    /// The leading predicates that ask about a node alone, not about its position.
    pub(crate) conditions: Vec<Expr>,
    /// The other predicates.
    pub(crate) predicates: Vec<Predicate>,
}

impl Step {
    pub(crate) fn has_predicates(&self) -> bool {
        !self.conditions.is_empty() || !self.predicates.is_empty()
    }

    /// Whether this is `axis::node()` and no more.
    pub(crate) fn is_bare(&self, axis: Axis) -> bool {
        self.axis == axis && self.test == NodeTest::Any && !self.has_predicates()
    }
}

pub(crate) enum Predicate {
    /// Depends on the node but not on its position, and is not a number.
    Condition(Expr),
    /// Has the same value for every node, as `[1]`, `[$n]` and `[last()]` do.
    Constant(Expr),
    /// Anything else.
    Positional(Expr),
}
