//! The parsed form of an expression. Runs of one operator are lists, so their length costs no stack.

use std::cmp::Ordering;

use super::datum::Datum;
use super::function::Function;
use super::header::Header;
use super::like::LikePattern;
use super::path::{FieldName, PathStep};

/// Where an expression is used, which decides its names and, for a selector, its syntax and types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Rule,
    Condition,
    Selector,
    Mapping,
}

pub(super) struct Program {
    pub(super) source: String,
    pub(super) dialect: Dialect,
    pub(super) root: Expr,
    pub(super) reads_body: bool,
    /// The first path with the most `[*]`. Its arrays are the ones to go through.
    pub(super) leading_path: Vec<PathStep>,
}

pub(super) enum Expr {
    Literal(Datum<'static>),
    Header(Header),
    Property(FieldName),
    Payload(Vec<PathStep>),
    Not(Box<Expr>),
    Junction(Junction, Vec<Expr>),
    Test(Box<Expr>, Box<Test>),
    Signed {
        negative: bool,
        operand: Box<Expr>,
    },
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    Case(Box<Case>),
    Call(&'static Function, Vec<Expr>),
    #[cfg(feature = "xml")]
    Xml(Box<super::xml::Query>),
}

impl Expr {
    /// Whether it names a part of the body, and not the whole.
    pub(super) fn is_field(&self) -> bool {
        matches!(self, Self::Payload(steps) if !steps.is_empty())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Junction {
    And,
    Or,
}

impl Junction {
    pub(super) fn negated_if(self, negate: bool) -> Self {
        if (self == Self::And) == negate { Self::Or } else { Self::And }
    }
}

/// What is asked about one value.
pub(super) enum Test {
    /// One comparison, or the several that `BETWEEN` and `IN` stand for.
    Compare(Junction, Vec<(Comparison, Expr)>),
    Like {
        pattern: Pattern,
        negated: bool,
    },
    IsNull {
        negated: bool,
    },
}

pub(super) enum Pattern {
    Fixed(LikePattern),
    Computed { text: Expr, escape: Option<char> },
}

pub(super) struct Case {
    /// What each `WHEN` is compared with; without it, each is a condition.
    pub(super) operand: Option<Expr>,
    pub(super) branches: Vec<(Expr, Expr)>,
    pub(super) otherwise: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Concatenate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub(super) fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    pub(super) fn is_ordering(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }

    pub(super) fn negated_if(self, negate: bool) -> Self {
        match self {
            _ if !negate => self,
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }

    /// The same comparison with its two sides exchanged.
    pub(super) fn mirrored(self) -> Self {
        match self {
            Self::Equal | Self::NotEqual => self,
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
        }
    }
}
