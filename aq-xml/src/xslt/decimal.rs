//! `format-number()`, whose pictures are those of Java's `DecimalFormat`.

use crate::error::{Result, error, excerpt};
use crate::xpath::number;

/// The characters of an `xsl:decimal-format`.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Symbols {
    pub(super) decimal_separator: char,
    pub(super) grouping_separator: char,
    pub(super) minus_sign: char,
    pub(super) percent: char,
    pub(super) per_mille: char,
    pub(super) zero_digit: char,
    pub(super) digit: char,
    pub(super) pattern_separator: char,
    pub(super) infinity: String,
    pub(super) not_a_number: String,
}

impl Default for Symbols {
    fn default() -> Self {
        Self {
            decimal_separator: '.',
            grouping_separator: ',',
            minus_sign: '-',
            percent: '%',
            per_mille: '‰',
            zero_digit: '0',
            digit: '#',
            pattern_separator: ';',
            infinity: "Infinity".to_owned(),
            not_a_number: "NaN".to_owned(),
        }
    }
}

impl Symbols {
    pub(super) fn is_numeric(&self, c: char) -> bool {
        [self.digit, self.zero_digit, self.grouping_separator, self.decimal_separator].contains(&c)
    }
}

#[derive(Clone, Default, PartialEq)]
struct Affixes {
    prefix: String,
    suffix: String,
}

/// The half of a picture that is for positive numbers, or the half for negative ones.
#[derive(Default)]
struct Half {
    affixes: Affixes,
    digits: String,
    multiplier: Option<f64>,
}

pub(super) struct Picture {
    symbols: Symbols,
    positive: Affixes,
    negative: Affixes,
    multiplier: f64,
    min_integer_digits: usize,
    min_fraction_digits: usize,
    max_fraction_digits: usize,
    /// 0 for no grouping.
    group_size: usize,
    always_has_separator: bool,
}

impl Picture {
    pub(super) fn parse(text: &str, symbols: &Symbols) -> Result<Self> {
        Self::read(text, symbols)
            .map_err(|why| error!(Evaluation, "the number format `{}` {why}", excerpt(text)))
    }

    fn read(text: &str, symbols: &Symbols) -> Result<Self, &'static str> {
        let mut halves = halves(text, symbols)?.into_iter();
        let Half { affixes: positive, digits, multiplier } = halves.next().unwrap_or_default();
        let negative = halves.next().map(|half| half.affixes);
        let negative = negative.filter(|it| *it != positive && *it != Affixes::default());
        let negative = negative.unwrap_or_else(|| Affixes {
            prefix: format!("{}{}", symbols.minus_sign, positive.prefix),
            suffix: positive.suffix.clone(),
        });
        let (whole, fraction) = match digits.split_once(symbols.decimal_separator) {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (digits.as_str(), None),
        };
        let (zero, digit) = (symbols.zero_digit, symbols.digit);
        let decimals = fraction.unwrap_or("");
        if decimals.contains([symbols.decimal_separator, symbols.grouping_separator]) {
            return Err("has a separator after its decimal separator");
        }
        if whole.trim_start_matches(|c| c != zero).contains(digit)
            || decimals.trim_start_matches(zero).contains(zero)
        {
            return Err("has an optional digit between the decimal separator and a required one");
        }
        let group = whole.rsplit_once(symbols.grouping_separator).map(|(_, it)| it.chars().count());
        if group == Some(0) {
            return Err("has a grouping separator with no digit after it");
        }
        let mut picture = Self {
            symbols: symbols.clone(),
            positive,
            negative,
            multiplier: multiplier.unwrap_or(1.0),
            min_integer_digits: whole.matches(zero).count(),
            min_fraction_digits: decimals.matches(zero).count(),
            max_fraction_digits: decimals.chars().count(),
            group_size: group.unwrap_or(0),
            always_has_separator: fraction == Some(""),
        };
        // With no required digit, `#.##` means `0.##`, and `.##` means `.0#`.
        if fraction.is_some() && !digits.contains(zero) {
            picture.min_integer_digits = usize::from(!whole.is_empty());
            picture.min_fraction_digits = usize::from(whole.is_empty() && !decimals.is_empty());
        }
        Ok(picture)
    }

    pub(super) fn format(&self, value: f64) -> String {
        if value.is_nan() {
            return self.symbols.not_a_number.clone();
        }
        let affixes = if value < 0.0 { &self.negative } else { &self.positive };
        let magnitude = value.abs() * self.multiplier;
        let mut out = String::with_capacity(24);
        out.push_str(&affixes.prefix);
        if magnitude.is_infinite() {
            out.push_str(&self.symbols.infinity);
        } else {
            self.write_digits(magnitude, &mut out);
        }
        out.push_str(&affixes.suffix);
        out
    }

    fn write_digits(&self, magnitude: f64, out: &mut String) {
        let (digits, decimals) = round(magnitude, self.max_fraction_digits);
        let (whole, fraction) = digits.split_at(digits.len() - decimals);
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let fraction_width = fraction.len().max(self.min_fraction_digits);
        let width = self.min_integer_digits.max(usize::from(fraction_width == 0));
        let zero = self.symbols.zero_digit;
        let separator = self.symbols.grouping_separator;
        write_grouped(
            whole,
            width,
            zero,
            (self.group_size, separator.encode_utf8(&mut [0; 4])),
            out,
        );
        if fraction_width > 0 || self.always_has_separator {
            out.push(self.symbols.decimal_separator);
        }
        let padded = fraction.bytes().chain(std::iter::repeat(b'0')).take(fraction_width);
        out.extend(padded.map(|digit| localise(digit, zero)));
    }
}

/// Writes ASCII `digits` in the script of `zero`, padded to `width`, in groups of a size unless
/// that is 0.
pub(super) fn write_grouped(
    digits: &str,
    width: usize,
    zero: char,
    (group_size, separator): (usize, &str),
    out: &mut String,
) {
    let padding = width.saturating_sub(digits.len());
    let mut left = padding + digits.len();
    for digit in std::iter::repeat_n(b'0', padding).chain(digits.bytes()) {
        out.push(localise(digit, zero));
        left -= 1;
        if left >= group_size && group_size > 0 && left.is_multiple_of(group_size) {
            out.push_str(separator);
        }
    }
}

pub(super) fn localise(digit: u8, zero: char) -> char {
    char::from_u32(u32::from(zero) + u32::from(digit - b'0')).unwrap_or(char::from(digit))
}

/// Rounds to at most `places` decimals, halves to even. Returns the digits, and how many of them
/// are decimals.
fn round(magnitude: f64, places: usize) -> (String, usize) {
    const SCALES: [f64; 7] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];
    if let Some(scaled) = SCALES.get(places).map(|scale| magnitude * scale) {
        let whole = number::to_integer(scaled);
        let excess = scaled - whole as f64;
        // Away from a tie, the error of the multiplication cannot change the outcome.
        if scaled < 1e12 && (excess - 0.5).abs() > 1e-3 {
            let mut digits = String::with_capacity(20);
            number::write_integer(whole + u64::from(excess > 0.5), &mut digits);
            while digits.len() < places {
                digits.insert(0, '0');
            }
            return (digits, places);
        }
    }
    let decimals = |text: &str| text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let mut text = magnitude.to_string();
    if decimals(&text) > places {
        text = format!("{magnitude:.places$}");
    }
    (text.replace('.', ""), decimals(&text))
}

/// Splits a picture at its pattern separator, and each half into prefix, digits and suffix.
fn halves(text: &str, symbols: &Symbols) -> Result<Vec<Half>, &'static str> {
    let (mut halves, mut half) = (Vec::new(), Half::default());
    let (mut is_quoted, mut chars) = (false, text.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            _ if !is_quoted && symbols.is_numeric(c) && half.affixes.suffix.is_empty() => {
                half.digits.push(c);
                continue;
            }
            '\'' if chars.next_if_eq(&'\'').is_none() => {
                is_quoted = !is_quoted;
                continue;
            }
            _ if is_quoted => {}
            _ if c == symbols.pattern_separator => {
                halves.push(std::mem::take(&mut half));
                continue;
            }
            _ if c == symbols.digit || c == symbols.zero_digit => {
                return Err("has text between its digits");
            }
            _ if c == symbols.percent || c == symbols.per_mille => {
                let multiplier = if c == symbols.percent { 100.0 } else { 1000.0 };
                if half.multiplier.replace(multiplier).is_some() {
                    return Err("has more than one percent or per-mille sign");
                }
            }
            _ => {}
        }
        let Affixes { prefix, suffix } = &mut half.affixes;
        (if half.digits.is_empty() { prefix } else { suffix }).push(c);
    }
    halves.push(half);
    match halves.len() {
        _ if is_quoted => Err("has an unclosed quote"),
        3.. => Err("has more than one pattern separator"),
        _ => Ok(halves),
    }
}
