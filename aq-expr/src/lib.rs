//! The expression language of subscriber rules, dequeue conditions, JMS selectors and mappings.
//!
//! ```
//! use aq_expr::{Rule, Subject};
//! use aq_model::{Body, Limits, Message};
//!
//! let rule = Rule::parse("tab.user_data.amount > 100 AND region = 'EU'", &Limits::default())?;
//! let message = Message::new(Body::json_text(r#"{"amount": 250}"#)?).with_property("region", "EU");
//! assert!(rule.matches(&Subject::new(&message)));
//! # Ok::<(), aq_model::Error>(())
//! ```

mod ast;
mod budget;
mod datum;
mod decimal;
mod editor;
mod eval;
mod explain;
pub mod ext;
mod function;
mod header;
mod java;
mod json;
mod jsonpath;
mod lexer;
mod like;
mod parser;
mod path;
mod reference;
mod subject;
#[cfg(test)]
mod tests;
#[cfg(feature = "xml")]
mod xml;

use std::sync::Arc;

use aq_model::{Limits, Result, Value, opaque_debug};

use ast::{Dialect, Expr, Program};
use eval::Evaluator;
use json::Turn;
use path::{FieldName, FieldPath, PathStep};
use subject::Item;

pub use subject::Subject;

/// A condition on a message. Cloning it is cheap.
///
/// A text that does not parse gives [`InvalidExpression`](aq_model::ErrorKind::InvalidExpression) with
/// a [position](aq_model::Error::position). A blank text matches every message.
#[derive(Clone)]
pub struct Rule(Arc<Program>);

impl Rule {
    /// Parses a subscriber's rule, which reads the headers, the properties and the payload.
    pub fn parse(source: &str, limits: &Limits) -> Result<Self> {
        Self::parse_as(Dialect::Rule, source, limits)
    }

    /// Parses the condition of a dequeue, browse, purge or redrive, which also reads what the queue
    /// knows about a message, such as `msgid`, `enq_time` and `retry_count`.
    pub fn parse_condition(source: &str, limits: &Limits) -> Result<Self> {
        Self::parse_as(Dialect::Condition, source, limits)
    }

    /// Parses a JMS message selector.
    pub fn parse_selector(source: &str, limits: &Limits) -> Result<Self> {
        Self::parse_as(Dialect::Selector, source, limits)
    }

    fn parse_as(dialect: Dialect, source: &str, limits: &Limits) -> Result<Self> {
        parser::parse(source, dialect, limits).map(|program| Self(Arc::new(program)))
    }

    /// Whether the condition is TRUE. A test that meets a run-time error is UNKNOWN.
    pub fn matches(&self, subject: &Subject<'_>) -> bool {
        matches!(Evaluator::new(subject, self.0.dialect).truth(&self.0.root), Ok(Some(true)))
    }

    /// For trying a rule out: TRUE, FALSE or, as `None`, UNKNOWN, and the first run-time error on
    /// the way, which [`matches`](Self::matches) passes over.
    pub fn explain(&self, subject: &Subject<'_>) -> (Option<bool>, Option<aq_model::Error>) {
        let mut evaluator = Evaluator::new(subject, self.0.dialect);
        let truth = evaluator.truth(&self.0.root).unwrap_or(None);
        (truth, evaluator.forgiven.map(Into::into))
    }

    /// The text that was parsed.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Whether the answer can depend on the body.
    pub fn reads_body(&self) -> bool {
        self.0.reads_body
    }
}

opaque_debug!(Rule(0.source));

/// An expression that gives a value, as in a mapping. It calls the payload `source.user_data`.
///
/// A run-time error, such as `'abc' * 2`, is a
/// [`TransformFailed`](aq_model::ErrorKind::TransformFailed) that names the cause.
#[derive(Clone)]
pub struct Expression(Arc<Program>);

impl Expression {
    /// Parses an expression.
    pub fn parse(source: &str, limits: &Limits) -> Result<Self> {
        parser::parse(source, Dialect::Mapping, limits).map(|program| Self(Arc::new(program)))
    }

    /// The result as JSON text. A part of a JSON body that is merely copied keeps its exact text.
    pub fn evaluate_json(&self, subject: &Subject<'_>) -> Result<String> {
        match self.copied(subject, &[])? {
            Some(Item::Json(node)) => Ok(node.text()?.to_owned()),
            _ => self.computed_json(subject, &[]),
        }
    }

    fn computed_json(&self, subject: &Subject<'_>, turns: &[Turn<'_>]) -> Result<String> {
        let mut evaluator = Evaluator::new(subject, self.0.dialect);
        evaluator.turns = turns;
        Ok(evaluator.value(&self.0.root)?.to_json())
    }

    /// The result as a typed value. A property or map entry that is merely copied keeps its type;
    /// any other number is a long if it is a whole number in range, and else the nearest double.
    pub fn evaluate_value(&self, subject: &Subject<'_>) -> Result<Value> {
        match self.copied(subject, &[])? {
            Some(Item::Typed(value)) => Ok(value.clone()),
            _ => Ok(Evaluator::new(subject, self.0.dialect).value(&self.0.root)?.into_value()?),
        }
    }

    fn copied<'a>(&self, subject: &'a Subject<'_>, turns: &[Turn<'a>]) -> Result<Option<Item<'a>>> {
        Ok(match &self.0.root {
            Expr::Payload(steps) => Some(subject.payload(steps, turns)?),
            Expr::Property(name) => subject.property(name).map(Item::Typed),
            _ => None,
        })
    }
}

opaque_debug!(Expression(0.source));
