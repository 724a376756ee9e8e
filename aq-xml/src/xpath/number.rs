//! Conversions between numbers and strings, and XPath's rounding.

use std::fmt::Write;

use crate::chars;

/// Integers below this are exact in an `f64`.
pub(crate) const EXACT_LIMIT: f64 = 9_007_199_254_740_992.0;

/// Reads a number as `number()` does: no plus sign, no exponent, and NaN for anything else.
pub(crate) fn parse(text: &str) -> f64 {
    const POWERS: [f64; 16] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    let text = chars::trim(text);
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (mut mantissa, mut digits, mut point) = (0_u64, 0_usize, None);
    for byte in unsigned.bytes() {
        match byte {
            b'0'..=b'9' => {
                mantissa = mantissa.wrapping_mul(10).wrapping_add(u64::from(byte - b'0'));
                digits += 1;
            }
            b'.' if point.is_none() => point = Some(digits),
            _ => return f64::NAN,
        }
    }
    if digits == 0 || digits >= POWERS.len() {
        return text.parse().unwrap_or(f64::NAN);
    }
    // Both operands are exact, so the quotient is correctly rounded.
    let magnitude = mantissa as f64 / POWERS[point.map_or(0, |point| digits - point)];
    if unsigned.len() < text.len() { -magnitude } else { magnitude }
}

/// Writes a number as `string()` does: the fewest digits that identify it, and never an exponent.
pub(crate) fn write(number: f64, out: &mut String) {
    let magnitude = to_integer(number.abs());
    if number.is_infinite() {
        out.push_str(if number > 0.0 { "Infinity" } else { "-Infinity" });
    } else if number.abs() < EXACT_LIMIT && magnitude as f64 == number.abs() {
        if number < 0.0 {
            out.push('-');
        }
        write_integer(magnitude, out);
    } else {
        let _ = write!(out, "{number}");
    }
}

pub(crate) fn write_integer(mut value: u64, out: &mut String) {
    let mut digits = [0; 20];
    let mut start = digits.len();
    loop {
        start -= 1;
        digits[start] = b'0' + (value % 10) as u8;
        value /= 10;
        if value == 0 {
            break;
        }
    }
    out.extend(digits[start..].iter().map(|&digit| char::from(digit)));
}

pub(crate) fn to_string(number: f64) -> String {
    let mut text = String::new();
    write(number, &mut text);
    text
}

/// Rounds halves towards positive infinity, and keeps the sign of a zero.
pub(crate) fn round(number: f64) -> f64 {
    let floor = number.floor();
    (if number - floor >= 0.5 { floor + 1.0 } else { floor }).copysign(number)
}

/// The whole part of `number`, clamped to the range of the result. NaN gives 0.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub(crate) fn to_integer(number: f64) -> u64 {
    number as u64
}

/// Like [`to_integer`], for an index or a length.
pub(crate) fn to_index(number: f64) -> usize {
    usize::try_from(to_integer(number)).unwrap_or(usize::MAX)
}
