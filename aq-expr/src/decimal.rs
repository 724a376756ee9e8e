//! Exact decimal numbers. Reading and comparing them is linear at any size; arithmetic is bounded.

use std::cmp::Ordering;
use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode};

use super::datum::{Fault, Outcome};

const HEAD_DIGITS: u32 = 19;
/// Arithmetic takes and gives this many digits on each side of the decimal point.
const ARITHMETIC_DIGITS: i64 = 1000;
/// The significant digits of a quotient, as in Oracle.
const QUOTIENT_DIGITS: NonZeroU64 = NonZeroU64::new(38).unwrap();
/// A number that needs more padding zeros than this is written with an exponent.
const PLAIN_ZEROS: usize = 130;

/// The number `±0.DIGITS × 10^point`, in one canonical form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Decimal {
    negative: bool,
    point: i64,
    /// The first significant digits, padded with zeros on the right, so that ordinary numbers need
    /// no allocation.
    head: u64,
    /// The significant digits after those.
    tail: Option<Arc<String>>,
}

impl Decimal {
    /// Reads a sign, digits with a decimal point, and an exponent; only the digits are required.
    pub(super) fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse::<i64>() {
            return Some(whole.into());
        }
        let (mantissa, exponent) = match text.bytes().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], text[at + 1..].parse::<i32>().ok()?),
            None => (text, 0),
        };
        let mut number = Self::parse_plain(mantissa)?;
        if !number.is_zero() {
            number.point += i64::from(exponent);
        }
        Some(number)
    }

    /// Reads a number that has no exponent.
    pub(super) fn parse_plain(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let Some(zeros) = digits().position(|digit| digit != b'0') else {
            return Some(Self::default());
        };
        let mut significant = digits().skip(zeros);
        let head = (0..HEAD_DIGITS)
            .fold(0, |head, _| head * 10 + u64::from(significant.next().unwrap_or(b'0') - b'0'));
        let mut tail: String = significant.map(char::from).collect();
        tail.truncate(tail.trim_end_matches('0').len());
        Some(Self {
            negative: text.starts_with('-'),
            point: i64::try_from(whole.len()).ok()? - i64::try_from(zeros).ok()?,
            head,
            tail: (!tail.is_empty()).then(|| Arc::new(tail)),
        })
    }

    pub(super) fn is_zero(&self) -> bool {
        self.head == 0
    }

    pub(super) fn owned_bytes(&self) -> usize {
        self.tail.as_ref().map_or(0, |tail| tail.capacity())
    }

    /// -1, 0 or 1.
    pub(super) fn sign(&self) -> i64 {
        if self.negative { -1 } else { i64::from(!self.is_zero()) }
    }

    pub(super) fn negated(self) -> Self {
        Self { negative: !self.negative && !self.is_zero(), ..self }
    }

    pub(super) fn abs(self) -> Self {
        Self { negative: false, ..self }
    }

    /// The number, if it is whole and in range.
    pub(super) fn to_i64(&self) -> Option<i64> {
        let unit = 10_u64.pow(HEAD_DIGITS.checked_sub(self.point.try_into().ok()?)?);
        let whole = i128::from(self.head / unit) * i128::from(self.sign());
        i64::try_from(whole).ok().filter(|_| self.head.is_multiple_of(unit) && self.tail.is_none())
    }

    fn digits(&self) -> String {
        let mut digits = self.head.to_string();
        match &self.tail {
            Some(tail) => digits.push_str(tail),
            None => digits.truncate(digits.trim_end_matches('0').len().max(1)),
        }
        digits
    }

    fn to_small(&self) -> Option<Small> {
        if self.tail.is_some() || self.point.abs() > 100 {
            return None;
        }
        let (mut units, mut exponent) = (self.head, self.point - i64::from(HEAD_DIGITS));
        for (zeros, power) in
            [(16, 10_u64.pow(16)), (8, 100_000_000), (4, 10_000), (2, 100), (1, 10)]
        {
            if units.is_multiple_of(power) {
                (units, exponent) = (units / power, exponent + zeros);
            }
        }
        Some(Small { units: i64::try_from(units).ok()? * self.sign(), exponent })
    }

    fn from_small(small: Small) -> Option<Self> {
        let whole = Self::from(small.units);
        let point = if whole.is_zero() { 0 } else { whole.point.checked_add(small.exponent)? };
        Some(Self { point, ..whole })
    }

    fn to_big(&self) -> Outcome<BigDecimal> {
        let digits = self.digits();
        let scale = i64::try_from(digits.len()).map_err(|_| out_of_range())? - self.point;
        if self.point > ARITHMETIC_DIGITS || scale > ARITHMETIC_DIGITS {
            return Err(out_of_range());
        }
        let magnitude: BigInt = digits.parse().map_err(|_| out_of_range())?;
        Ok(BigDecimal::new(if self.negative { -magnitude } else { magnitude }, scale))
    }

    fn from_big(number: &BigDecimal) -> Outcome<Self> {
        let (digits, scale) = number.as_bigint_and_exponent();
        Self::parse(&format!("{digits}e{}", -scale))
            .filter(|number| number.point <= ARITHMETIC_DIGITS)
            .ok_or_else(out_of_range)
    }

    fn to_divisor(&self) -> Outcome<BigDecimal> {
        if self.is_zero() { Err(Fault::new("division by zero")) } else { self.to_big() }
    }

    pub(super) fn add(&self, other: &Self) -> Outcome<Self> {
        if let (Some(a), Some(b)) = (self.to_small(), other.to_small())
            && let Some(sum) = a.add(b).and_then(Self::from_small)
        {
            return Ok(sum);
        }
        Self::from_big(&(self.to_big()? + other.to_big()?))
    }

    pub(super) fn multiply(&self, other: &Self) -> Outcome<Self> {
        if let (Some(a), Some(b)) = (self.to_small(), other.to_small())
            && let Some(product) = a.multiply(b).and_then(Self::from_small)
        {
            return Ok(product);
        }
        Self::from_big(&(self.to_big()? * other.to_big()?))
    }

    pub(super) fn divide(&self, other: &Self) -> Outcome<Self> {
        let quotient = self.to_big()? / other.to_divisor()?;
        Self::from_big(&quotient.with_precision_round(QUOTIENT_DIGITS, RoundingMode::HalfUp))
    }

    /// The remainder, with the sign of `self`.
    pub(super) fn remainder(&self, other: &Self) -> Outcome<Self> {
        Self::from_big(&(self.to_big()? % other.to_divisor()?))
    }

    pub(super) fn power(&self, exponent: i64) -> Outcome<Self> {
        let mut result = Self::from(1);
        let magnitude = exponent.unsigned_abs();
        for bit in (0..u64::BITS - magnitude.leading_zeros()).rev() {
            result = result.multiply(&result)?;
            if magnitude >> bit & 1 == 1 {
                result = result.multiply(self)?;
            }
        }
        if exponent < 0 { Self::from(1).divide(&result) } else { Ok(result) }
    }

    pub(super) fn round(&self, places: i64, mode: RoundingMode) -> Outcome<Self> {
        let places = places.clamp(-ARITHMETIC_DIGITS - 1, ARITHMETIC_DIGITS);
        Self::from_big(&self.to_big()?.with_scale_round(places, mode))
    }
}

/// The number `units × 10^exponent`. Prices and counts are added and multiplied in this form,
/// which needs no allocation.
#[derive(Clone, Copy)]
struct Small {
    units: i64,
    exponent: i64,
}

impl Small {
    fn add(self, other: Self) -> Option<Self> {
        let exponent = self.exponent.min(other.exponent);
        let scaled = |number: Self| {
            let power = 10_i64.checked_pow((number.exponent - exponent).try_into().ok()?)?;
            number.units.checked_mul(power)
        };
        Some(Self { units: scaled(self)?.checked_add(scaled(other)?)?, exponent })
    }

    fn multiply(self, other: Self) -> Option<Self> {
        let units = self.units.checked_mul(other.units)?;
        Some(Self { units, exponent: self.exponent + other.exponent })
    }
}

fn out_of_range() -> Fault {
    Fault::new(format!(
        "arithmetic is limited to {ARITHMETIC_DIGITS} digits on each side of the decimal point"
    ))
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        let magnitude = number.unsigned_abs();
        let Some(log) = magnitude.checked_ilog10() else { return Self::default() };
        let head = magnitude * 10_u64.pow(HEAD_DIGITS - 1 - log);
        Self { negative: number < 0, point: i64::from(log) + 1, head, tail: None }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sign().cmp(&other.sign()).then_with(|| {
            let (a, b) = if self.negative { (other, self) } else { (self, other) };
            (a.point, a.head, &a.tail).cmp(&(b.point, b.head, &b.tail))
        })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The shortest exact form, which is also valid JSON.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_zero() {
            return f.write_str("0");
        }
        let sign = if self.negative { "-" } else { "" };
        let digits = self.digits();
        let distance = usize::try_from(self.point.unsigned_abs()).unwrap_or(usize::MAX);
        let zeros = if self.point > 0 { distance.saturating_sub(digits.len()) } else { distance };
        if zeros > PLAIN_ZEROS {
            let (first, rest) = digits.split_at(1);
            let dot = if rest.is_empty() { "" } else { "." };
            write!(f, "{sign}{first}{dot}{rest}e{}", self.point - 1)
        } else if self.point <= 0 {
            write!(f, "{sign}0.{}{digits}", "0".repeat(zeros))
        } else if distance >= digits.len() {
            write!(f, "{sign}{digits}{}", "0".repeat(zeros))
        } else {
            write!(f, "{sign}{}.{}", &digits[..distance], &digits[distance..])
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Decimal;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn small_numbers_give_the_same_results_as_big_ones(
            a in "-?[0-9]{1,12}(\\.[0-9]{1,9})?(e-?[0-9]{1,2})?",
            b in "-?[019]{1,10}(\\.[05]{1,3})?",
        ) {
            let (a, b) = (Decimal::parse(&a).unwrap(), Decimal::parse(&b).unwrap());
            let (big_a, big_b) = (a.to_big().unwrap(), b.to_big().unwrap());
            prop_assert_eq!(a.add(&b).unwrap(), Decimal::from_big(&(&big_a + &big_b)).unwrap());
            prop_assert_eq!(a.multiply(&b).unwrap(), Decimal::from_big(&(big_a * big_b)).unwrap());
        }
    }
}
