//! `format-number()` in XSLT 2.0 and later, whose pictures and rounding are no longer Java's.

use bigdecimal::{BigDecimal, RoundingMode, Signed};

use super::decimal::{Symbols, localise};
use crate::error::{Result, error, excerpt};
use crate::xpath::later_versions::NEEDS_2_0;
use crate::xpath::typed::atomic::Atomic;

pub(super) struct LaterPicture {
    symbols: Symbols,
    positive: Half,
    negative: Half,
}

/// The half of a picture that is for positive numbers, or the half for negative ones.
#[derive(Clone)]
struct Half {
    prefix: String,
    suffix: String,
    multiplier: u16,
    min_integer_digits: usize,
    min_fraction_digits: usize,
    max_fraction_digits: usize,
    /// How many digits lie between each grouping separator and the decimal separator, ascending.
    integer_groups: Vec<usize>,
    fraction_groups: Vec<usize>,
    /// The size of all integer groups, if they are regular and so go on to the left.
    interval: Option<usize>,
}

impl LaterPicture {
    pub(super) fn parse(text: &str, symbols: &Symbols) -> Result<Self> {
        let read = |half| {
            let named = format!("the number format `{}`", excerpt(text));
            Half::read(half, symbols).map_err(|why| match why {
                Some(why) => error!(Evaluation, "{named} {why}"),
                None => error!(Unsupported, "{named} has an exponent or 1 to 9: {NEEDS_2_0}"),
            })
        };
        let (positive, negative) = match text.split_once(symbols.pattern_separator) {
            Some((positive, negative)) => (read(positive)?, read(negative)?),
            None => {
                let positive = read(text)?;
                let prefix = format!("{}{}", symbols.minus_sign, positive.prefix);
                (positive.clone(), Half { prefix, ..positive })
            }
        };
        Ok(Self { symbols: symbols.clone(), positive, negative })
    }

    /// A double is rounded as the shortest decimal that identifies it.
    pub(super) fn format(&self, value: Option<Atomic<'_>>) -> String {
        let half = |is_negative| if is_negative { &self.negative } else { &self.positive };
        let (half, magnitude) = match value {
            Some(Atomic::Decimal(value)) => {
                let half = half(value.is_negative());
                (half, Some(value.abs() * BigDecimal::from(half.multiplier)))
            }
            Some(Atomic::Double(value)) if !value.is_nan() => {
                let half = half(value.is_sign_negative());
                (half, (value.abs() * f64::from(half.multiplier)).to_string().parse().ok())
            }
            _ => return self.symbols.not_a_number.clone(),
        };
        let digits = magnitude.map(|magnitude| half.digits(&magnitude, &self.symbols));
        [&half.prefix, digits.as_ref().unwrap_or(&self.symbols.infinity), &*half.suffix].concat()
    }
}

impl Half {
    /// The error is `None` for a picture that is valid in XSLT 3.0 alone.
    fn read(text: &str, symbols: &Symbols) -> Result<Self, Option<&'static str>> {
        let Symbols { zero_digit: zero, digit, grouping_separator: group, .. } = *symbols;
        let is_active = |c| symbols.is_numeric(c);
        if text.contains(|c| (b'1'..=b'9').any(|digit| localise(digit, zero) == c)) {
            return Err(None);
        }
        let rest = text.trim_start_matches(|c| !is_active(c));
        let digits = rest.trim_end_matches(|c| !is_active(c));
        let (whole, fraction) =
            digits.split_once(symbols.decimal_separator).unwrap_or((digits, ""));
        let signs: Vec<_> = text.matches([symbols.percent, symbols.per_mille]).collect();
        let fault = if digits.contains('e') && !is_active('e') {
            return Err(None);
        } else if text.contains(symbols.pattern_separator) {
            "has more than one pattern separator"
        } else if !digits.contains([zero, digit]) {
            "has no digit"
        } else if !digits.chars().all(is_active) {
            "has text between its digits"
        } else if fraction.contains(symbols.decimal_separator) {
            "has more than one decimal separator"
        } else if whole.ends_with(group) || fraction.starts_with(group) {
            "has a grouping separator with no digit beside it"
        } else if whole.trim_start_matches(|c| c != zero).contains(digit)
            || fraction.trim_start_matches(|c| c != digit).contains(zero)
        {
            "has an optional digit between the decimal separator and a required one"
        } else if signs.len() > 1 {
            "has more than one percent or per-mille sign"
        } else {
            ""
        };
        if !fault.is_empty() {
            return Err(Some(fault));
        }
        let integer_groups = groups(whole.chars().rev(), group);
        let places = whole.chars().count() - integer_groups.len();
        let interval = integer_groups.first().copied().filter(|&size| {
            integer_groups.iter().zip(1..).all(|(&at, count)| at == size * count)
                && places <= size * (integer_groups.len() + 1)
        });
        let mut half = Self {
            prefix: text[..text.len() - rest.len()].to_owned(),
            suffix: rest[digits.len()..].to_owned(),
            multiplier: signs
                .first()
                .map_or(1, |sign| if sign.starts_with(symbols.percent) { 100 } else { 1000 }),
            min_integer_digits: whole.matches(zero).count(),
            min_fraction_digits: fraction.matches(zero).count(),
            max_fraction_digits: fraction.matches([zero, digit]).count(),
            integer_groups,
            fraction_groups: groups(fraction.chars(), group),
            interval,
        };
        match (half.min_integer_digits + half.min_fraction_digits, half.max_fraction_digits) {
            (0, 0) => half.min_integer_digits = 1,
            (0, _) => half.min_fraction_digits = 1,
            _ => {}
        }
        Ok(half)
    }

    fn digits(&self, magnitude: &BigDecimal, symbols: &Symbols) -> String {
        let places = i64::try_from(self.max_fraction_digits).unwrap_or(i64::MAX);
        let places = places.min(magnitude.fractional_digit_count().max(0));
        let text = magnitude.with_scale_round(places, RoundingMode::HalfEven).to_plain_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let zeros = |least: usize, digits: &str| "0".repeat(least.saturating_sub(digits.len()));
        let whole = zeros(self.min_integer_digits, whole) + whole;
        let fraction = fraction.to_owned() + &zeros(self.min_fraction_digits, fraction);
        let mut out = String::new();
        for (digit, left) in whole.bytes().zip((0..whole.len()).rev()) {
            out.push(localise(digit, symbols.zero_digit));
            let ends_group = match self.interval {
                Some(size) => left.is_multiple_of(size),
                None => self.integer_groups.binary_search(&left).is_ok(),
            };
            out.extend((ends_group && left > 0).then_some(symbols.grouping_separator));
        }
        for (index, digit) in fraction.bytes().enumerate() {
            if index == 0 {
                out.push(symbols.decimal_separator);
            } else if self.fraction_groups.binary_search(&index).is_ok() {
                out.push(symbols.grouping_separator);
            }
            out.push(localise(digit, symbols.zero_digit));
        }
        out
    }
}

/// How many digits come before each separator.
fn groups(picture: impl Iterator<Item = char>, separator: char) -> Vec<usize> {
    let separators = picture.enumerate().filter(|&(_, c)| c == separator);
    separators.enumerate().map(|(earlier, (index, _))| index - earlier).collect()
}
