//! Java's numbers and comparisons, which JMS selectors use.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Sub};

use JavaNumber::{Double, Float, Int, Long};
use aq_model::Value;

use super::ast::{Comparison, Operator};
use super::datum::Datum;

#[derive(Clone, Copy)]
pub(super) enum JavaNumber {
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
}

/// Two numbers after Java's promotion to a common type.
enum Promoted {
    Int(i32, i32),
    Long(i64, i64),
    Float(f32, f32),
    Double(f64, f64),
}

impl JavaNumber {
    /// Reads a literal. Its sign comes with it, as the smallest long has no positive twin.
    pub(super) fn parse(literal: &str, negative: bool) -> Option<Self> {
        let literal = literal.to_ascii_lowercase();
        if literal.starts_with("0x") || !literal.contains(['.', 'e', 'f', 'd']) {
            return Self::parse_integer(&literal, negative);
        }
        let number = match literal.strip_suffix('f') {
            Some(digits) => Float(digits.parse().ok()?),
            None => Double(literal.strip_suffix('d').unwrap_or(&literal).parse().ok()?),
        };
        number.to_f64().is_finite().then(|| if negative { number.negated() } else { number })
    }

    fn parse_integer(literal: &str, negative: bool) -> Option<Self> {
        let digits = literal.strip_suffix('l').unwrap_or(literal);
        let bits = |digits, radix| {
            let number = u64::from_str_radix(digits, radix).ok()?.cast_signed();
            Some(if negative { number.wrapping_neg() } else { number })
        };
        let number = match digits.strip_prefix("0x") {
            Some(hex) => bits(hex, 16)?,
            None if digits.starts_with('0') => bits(digits, 8)?,
            None if negative => format!("-{digits}").parse().ok()?,
            None => digits.parse().ok()?,
        };
        Some(i32::try_from(number).ok().filter(|_| digits == literal).map_or(Long(number), Int))
    }

    pub(super) fn to_f64(self) -> f64 {
        match self {
            Int(number) => number.into(),
            Long(number) => number as f64,
            Float(number) => number.into(),
            Double(number) => number,
        }
    }

    fn promote(self, other: Self) -> Promoted {
        match (self, other) {
            (Double(_), _) | (_, Double(_)) => Promoted::Double(self.to_f64(), other.to_f64()),
            (Float(a), Float(b)) => Promoted::Float(a, b),
            (Float(a), Long(b)) => Promoted::Float(a, b as f32),
            (Float(a), Int(b)) => Promoted::Float(a, b as f32),
            (Long(a), Float(b)) => Promoted::Float(a as f32, b),
            (Int(a), Float(b)) => Promoted::Float(a as f32, b),
            (Long(a), Long(b)) => Promoted::Long(a, b),
            (Long(a), Int(b)) => Promoted::Long(a, b.into()),
            (Int(a), Long(b)) => Promoted::Long(a.into(), b),
            (Int(a), Int(b)) => Promoted::Int(a, b),
        }
    }

    pub(super) fn negated(self) -> Self {
        match self {
            Int(number) => Int(number.wrapping_neg()),
            Long(number) => Long(number.wrapping_neg()),
            Float(number) => Float(-number),
            Double(number) => Double(-number),
        }
    }

    /// The result, or `None` for an integer divided by zero.
    pub(super) fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        use std::num::Wrapping;
        match self.promote(other) {
            Promoted::Int(_, 0) | Promoted::Long(_, 0) if operator == Operator::Divide => None,
            Promoted::Int(a, b) => calculate(Wrapping(a), operator, Wrapping(b)).map(|n| Int(n.0)),
            Promoted::Long(a, b) => {
                calculate(Wrapping(a), operator, Wrapping(b)).map(|n| Long(n.0))
            }
            Promoted::Float(a, b) => calculate(a, operator, b).map(Float),
            Promoted::Double(a, b) => calculate(a, operator, b).map(Double),
        }
    }

    fn order(self, other: Self) -> Option<Ordering> {
        match self.promote(other) {
            Promoted::Int(a, b) => a.partial_cmp(&b),
            Promoted::Long(a, b) => a.partial_cmp(&b),
            Promoted::Float(a, b) => a.partial_cmp(&b),
            Promoted::Double(a, b) => a.partial_cmp(&b),
        }
    }
}

fn calculate<N>(a: N, operator: Operator, b: N) -> Option<N>
where
    N: Add<Output = N> + Sub<Output = N> + Mul<Output = N> + Div<Output = N>,
{
    match operator {
        Operator::Add => Some(a + b),
        Operator::Subtract => Some(a - b),
        Operator::Multiply => Some(a * b),
        Operator::Divide => Some(a / b),
        Operator::Concatenate => None,
    }
}

/// A property as a selector sees it.
pub(super) fn datum(value: &Value) -> Datum<'_> {
    Datum::Java(match *value {
        Value::Byte(number) => Int(number.into()),
        Value::Short(number) => Int(number.into()),
        Value::Int(number) => Int(number),
        Value::Long(number) => Long(number),
        Value::Float(number) => Float(number),
        Value::Double(number) => Double(number),
        // Not a type of JMS: it is there, but equals nothing.
        Value::Bytes(_) => return Datum::Composite("[]".into()),
        _ => return Datum::from_value(value),
    })
}

/// Nothing converts: unlike types are FALSE under every comparison.
pub(super) fn compare(left: &Datum<'_>, comparison: Comparison, right: &Datum<'_>) -> Option<bool> {
    Some(match (left, right) {
        (Datum::Null, _) | (_, Datum::Null) => return None,
        (Datum::Java(a), Datum::Java(b)) => a
            .order(*b)
            .map_or(comparison == Comparison::NotEqual, |order| comparison.accepts(order)),
        _ if comparison.is_ordering() => false,
        (Datum::Text(a), Datum::Text(b)) => comparison.accepts(a.cmp(b)),
        (Datum::Bool(a), Datum::Bool(b)) => comparison.accepts(a.cmp(b)),
        _ => false,
    })
}
