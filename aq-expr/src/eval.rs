//! The evaluator. It recurses over a tree whose height the parser has bounded.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::ast::{Case, Comparison, Dialect, Expr, Junction, Operator, Pattern, Test};
use super::budget::{Budget, Copies};
use super::datum::{Datum, Fault, Outcome};
use super::java;
use super::json::Turn;
use super::like::LikePattern;
use super::path::{FieldName, PathStep};
use super::subject::Subject;

/// The length of a `LIKE` pattern that is not a literal.
const COMPUTED_PATTERN_BYTES: usize = 64 << 10;

/// TRUE, FALSE or UNKNOWN.
type Truth = Option<bool>;

pub(super) struct Evaluator<'a> {
    pub(super) subject: &'a Subject<'a>,
    dialect: Dialect,
    pub(super) turns: &'a [Turn<'a>],
    pub(super) budget: Budget,
    /// A test gives its share back when it is done.
    copies: Copies,
    /// The first run-time error that made a test UNKNOWN.
    pub(super) forgiven: Option<Fault>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(subject: &'a Subject<'a>, dialect: Dialect) -> Self {
        Self {
            subject,
            dialect,
            turns: &[],
            budget: Budget::new(subject.deadline),
            copies: Copies::new(),
            forgiven: None,
        }
    }

    pub(super) fn truth(&mut self, expr: &'a Expr) -> Outcome<Truth> {
        let copies = self.copies;
        let truth = match expr {
            Expr::Not(operand) => self.truth(operand).map(|truth| truth.map(|truth| !truth)),
            Expr::Junction(junction, operands) => join(*junction, operands, |e| self.truth(e)),
            Expr::Test(operand, test) => self.test(operand, test),
            _ => self.value(expr).and_then(|datum| match datum {
                Datum::Null => Ok(None),
                Datum::Bool(truth) => Ok(Some(truth)),
                other => Err(other.is_not("TRUE or FALSE")),
            }),
        };
        self.copies = copies;
        self.forgive(truth)
    }

    /// An error makes its test UNKNOWN, except in a mapping, which has a way to report it.
    fn forgive(&mut self, truth: Outcome<Truth>) -> Outcome<Truth> {
        match truth {
            Err(fault) if self.dialect != Dialect::Mapping => {
                self.forgiven.get_or_insert(fault);
                Ok(None)
            }
            truth => truth,
        }
    }

    pub(super) fn value(&mut self, expr: &'a Expr) -> Outcome<Datum<'a>> {
        self.budget.step()?;
        match expr {
            Expr::Literal(datum) => Ok(datum.borrowed()),
            Expr::Header(header) => Ok(header.read(self.subject).unwrap_or(Datum::Null)),
            Expr::Property(name) => self.property(name),
            Expr::Payload(steps) => self.payload(steps),
            Expr::Not(_) | Expr::Junction(..) | Expr::Test(..) => self.truth(expr).map(Datum::from),
            Expr::Signed { negative, operand } => {
                self.value(operand).and_then(|datum| self.signed(*negative, datum))
            }
            Expr::Chain(first, rest) => self.chain(first, rest),
            Expr::Case(case) => self.case(case),
            Expr::Call(function, arguments) => function.call(self, arguments),
            #[cfg(feature = "xml")]
            Expr::Xml(query) => query.evaluate(self),
        }
    }

    fn payload(&mut self, steps: &[PathStep]) -> Outcome<Datum<'a>> {
        let datum = self.subject.payload(steps, self.turns)?.into_datum()?;
        self.copies.spend(datum.owned_bytes()).map(|()| datum)
    }

    fn property(&mut self, name: &FieldName) -> Outcome<Datum<'a>> {
        let datum = match self.subject.property(name) {
            None => Datum::Null,
            Some(value) if self.dialect == Dialect::Selector => java::datum(value),
            Some(value) => Datum::from_value(value),
        };
        self.copies.spend(datum.owned_bytes()).map(|()| datum)
    }

    fn test(&mut self, operand: &'a Expr, test: &'a Test) -> Outcome<Truth> {
        let left = self.value(operand)?;
        match test {
            Test::IsNull { negated } => Ok(Some(left.is_null() != *negated)),
            Test::Like { pattern, negated } => self.like(&left, pattern, *negated),
            Test::Compare(junction, comparisons) => join(*junction, comparisons, |(how, right)| {
                let truth = self.value(right).and_then(|right| self.compare(&left, *how, &right));
                self.forgive(truth)
            }),
        }
    }

    fn compare(&self, left: &Datum<'_>, how: Comparison, right: &Datum<'_>) -> Outcome<Truth> {
        if self.dialect == Dialect::Selector {
            return Ok(java::compare(left, how, right));
        }
        Ok(left.compare(right)?.map(|ordering| how.accepts(ordering)))
    }

    pub(super) fn equals(&mut self, left: &Datum<'_>, right: &Datum<'_>) -> Outcome<bool> {
        let truth = left.compare(right).map(|ordering| ordering.map(Ordering::is_eq));
        Ok(self.forgive(truth)? == Some(true))
    }

    fn like(&mut self, left: &Datum<'_>, pattern: &'a Pattern, negated: bool) -> Outcome<Truth> {
        match pattern {
            Pattern::Fixed(pattern) => self.match_pattern(left, pattern, negated),
            Pattern::Computed { text, escape } => match computed(self.value(text)?, *escape)? {
                Some(pattern) => self.match_pattern(left, &pattern, negated),
                None => Ok(None),
            },
        }
    }

    fn match_pattern(
        &mut self,
        left: &Datum<'_>,
        pattern: &LikePattern,
        negated: bool,
    ) -> Outcome<Truth> {
        match (left, left.as_str()) {
            (_, Some(text)) => {
                self.budget.spend(pattern.cost_per_byte().saturating_mul(text.len()))?;
                Ok(Some(pattern.matches(text) != negated))
            }
            (Datum::Null, _) => Ok(None),
            (Datum::Id(id), _) => Ok(Some(pattern.matches(&id.to_string()) != negated)),
            _ if self.dialect == Dialect::Selector => Ok(Some(false)),
            _ => Err(left.is_not("text, which LIKE needs; use to_char")),
        }
    }

    fn signed(&self, negative: bool, operand: Datum<'a>) -> Outcome<Datum<'a>> {
        Ok(match operand {
            Datum::Java(number) => Datum::Java(if negative { number.negated() } else { number }),
            _ if operand.is_null() || self.dialect == Dialect::Selector => Datum::Null,
            _ if negative => Datum::Number(operand.to_number()?.negated()),
            _ => Datum::Number(operand.to_number()?),
        })
    }

    fn chain(&mut self, first: &'a Expr, rest: &'a [(Operator, Expr)]) -> Outcome<Datum<'a>> {
        let mut result = self.value(first)?;
        for (operator, operand) in rest {
            result = self.value(operand).and_then(|right| self.apply(result, *operator, right))?;
        }
        Ok(result)
    }

    fn apply(&mut self, left: Datum<'a>, how: Operator, right: Datum<'a>) -> Outcome<Datum<'a>> {
        if let (Datum::Java(left), Datum::Java(right)) = (&left, &right) {
            return Ok(left.apply(how, *right).map_or(Datum::Null, Datum::Java));
        }
        match how {
            Operator::Concatenate => return self.concatenate(left, right),
            _ if left.is_null() || right.is_null() => return Ok(Datum::Null),
            _ if self.dialect == Dialect::Selector => return Ok(Datum::Null),
            Operator::Add => left.to_number()?.add(&right.to_number()?),
            Operator::Subtract => left.to_number()?.add(&right.to_number()?.negated()),
            Operator::Multiply => left.to_number()?.multiply(&right.to_number()?),
            Operator::Divide => left.to_number()?.divide(&right.to_number()?),
        }
        .map(Datum::Number)
    }

    /// NULL counts as empty, unless both sides are NULL.
    pub(super) fn concatenate(&mut self, left: Datum<'a>, right: Datum<'a>) -> Outcome<Datum<'a>> {
        match (left, right) {
            (Datum::Null, Datum::Null) => Ok(Datum::Null),
            (Datum::Null, only) | (only, Datum::Null) => only.into_text().map(Datum::Text),
            (left, right) => {
                let (mut left, right) = (left.into_text()?, right.into_text()?);
                let copied = if let Cow::Borrowed(text) = left { text.len() } else { 0 };
                self.budget.spend(copied + right.len())?;
                left.to_mut().push_str(&right);
                Ok(Datum::Text(left))
            }
        }
    }

    fn case(&mut self, case: &'a Case) -> Outcome<Datum<'a>> {
        let operand = case.operand.as_ref().map(|operand| self.value(operand)).transpose()?;
        for (when, then) in &case.branches {
            let chosen = match &operand {
                Some(operand) => self.value(when).and_then(|when| self.equals(operand, &when)),
                None => self.truth(when).map(|truth| truth == Some(true)),
            };
            if chosen? {
                return self.value(then);
            }
        }
        case.otherwise.as_ref().map_or(Ok(Datum::Null), |otherwise| self.value(otherwise))
    }
}

fn computed(pattern: Datum<'_>, escape: Option<char>) -> Outcome<Option<LikePattern>> {
    if pattern.is_null() {
        return Ok(None);
    }
    let pattern = pattern.into_text()?;
    if pattern.len() > COMPUTED_PATTERN_BYTES {
        return Err(Fault::new(format!("a LIKE pattern is over {COMPUTED_PATTERN_BYTES} bytes")));
    }
    LikePattern::with_escape(&pattern, escape).map(Some)
}

/// Three-valued AND or OR, which stops at the first operand that decides it.
pub(super) fn join<'a, T>(
    junction: Junction,
    operands: &'a [T],
    mut truth: impl FnMut(&'a T) -> Outcome<Truth>,
) -> Outcome<Truth> {
    let decisive = junction == Junction::Or;
    let mut result = Some(!decisive);
    for operand in operands {
        match truth(operand)? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}
