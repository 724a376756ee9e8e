//! Compiles a rule to a PostgreSQL jsonpath predicate with exactly the evaluator's answers.
//!
//! Every piece is a predicate on `@` that is true in just the wanted cases, and is otherwise false
//! or unknown. `NOT` is pushed down to the tests, so those two never need telling apart. Strict mode
//! keeps arrays from being unwrapped.
//!
//! Text that holds JSON is a string as a whole, and yet has fields. `aq._path_for` tells the two uses of
//! `@.body` apart by this: only the predicate on a field starts with `exists`.

pub(crate) mod diagnosis;

use std::cmp::Ordering;

use super::ast::{Comparison, Dialect, Expr, Junction, Pattern, Program, Test};
use super::datum::Datum;
use super::decimal::Decimal;
use super::header::Header;
use super::path::{self, FieldName, PathStep};

/// Each unquoted name in a path doubles the predicate, so a very long path has none.
const MAX_BYTES: usize = 1 << 20;
/// PostgreSQL raises an error on a regular expression that is too complex. These stay well short.
const MAX_REGEX_BYTES: usize = 2000;
const MAX_NUMBER_BYTES: usize = 100;

const IS_PRESENT: &str = r#"@.type() != "null""#;
/// The strings that convert to numbers.
const NUMERIC: &str = r"^ *[+-]?([0-9]+\.?[0-9]*|\.[0-9]+) *$";

pub(super) fn compile(program: &Program) -> Option<String> {
    if program.dialect == Dialect::Selector {
        return None;
    }
    Some(whole(&evaluates_to(&program.root, true)?))
}

/// A predicate on the whole document.
fn whole(predicate: &str) -> String {
    format!("strict exists($ ? ({predicate}))")
}

/// A predicate that holds where the condition is `wanted`.
fn evaluates_to(expr: &Expr, wanted: bool) -> Option<String> {
    match expr {
        Expr::Literal(datum) => Some(constant(matches!(datum, Datum::Bool(is) if *is == wanted))),
        Expr::Not(operand) => evaluates_to(operand, !wanted),
        Expr::Junction(junction, operands) => {
            let parts = operands.iter().map(|operand| evaluates_to(operand, wanted));
            try_join(junction.negated_if(!wanted), parts)
        }
        Expr::Test(operand, test) => passes(operand, test, wanted),
        _ => at(expr, format!("@ == {wanted}")),
    }
}

fn passes(operand: &Expr, test: &Test, wanted: bool) -> Option<String> {
    match test {
        Test::IsNull { negated } => is_null(operand, *negated != wanted),
        Test::Like { pattern: Pattern::Fixed(pattern), negated }
            if pattern.cost_per_byte() == 0 =>
        {
            at(operand, not_if(*negated == wanted, like("@", &pattern.to_regex())?))
        }
        Test::Like { .. } => None,
        Test::Compare(junction, comparisons) => {
            let comparisons =
                comparisons.iter().map(|(how, right)| (how.negated_if(!wanted), right));
            compares(operand, junction.negated_if(!wanted), &comparisons.collect::<Vec<_>>())
        }
    }
}

fn is_null(operand: &Expr, wanted: bool) -> Option<String> {
    let present = at(operand, IS_PRESENT.to_owned())?;
    if !wanted {
        return Some(present);
    }
    let absent = format!("!exists(@ ? ({present}))");
    Some(match operand {
        // A field of a body that has none is an error rather than NULL.
        _ if operand.is_field() => {
            format!(r#"((@.body.type() == "object" || @.body.type() == "array") && {absent})"#)
        }
        _ => absent,
    })
}

fn compares(left: &Expr, junction: Junction, rights: &[(Comparison, &Expr)]) -> Option<String> {
    if let Expr::Literal(literal) = left {
        let parts = rights.iter().map(|&(how, right)| match right {
            Expr::Literal(right) => {
                Some(constant(matches!(literal.compare(right), Ok(Some(is)) if how.accepts(is))))
            }
            _ => at(right, compares_with_literals(junction, &[(how.mirrored(), literal)])?),
        });
        return try_join(junction, parts);
    }
    let literals = rights.iter().map(|&(how, right)| match right {
        Expr::Literal(literal) => Some((how, literal)),
        _ => None,
    });
    at(left, compares_with_literals(junction, &literals.collect::<Option<Vec<_>>>()?)?)
}

/// One alternative for each type that `@` may have, as each converts differently.
fn compares_with_literals(
    junction: Junction,
    tests: &[(Comparison, &Datum<'_>)],
) -> Option<String> {
    let [mut booleans, mut numbers, mut strings, mut numeric_strings] = [const { Vec::new() }; 4];
    for &(how, literal) in tests {
        let compared = |json: &str| format!("@ {} {json}", operator(how));
        match literal {
            Datum::Null => {}
            Datum::Bool(truth) => booleans.push(compared(&truth.to_string())),
            Datum::Number(number) => {
                numbers.push(compared(&plain(number)?));
                numeric_strings.push(compares_as_number(how, number)?);
            }
            Datum::Text(text) => {
                if let Ok(number) = literal.to_number() {
                    numbers.push(compared(&plain(&number)?));
                }
                strings.push(compared(&quote(text)?));
                numeric_strings.push(compared(&quote(text)?));
            }
            _ => return None,
        }
    }
    if numeric_strings.len() == strings.len() {
        numeric_strings.clear();
    }
    let has_type = |name| format!(r#"@.type() == "{name}""#);
    let alternatives = [
        (has_type("boolean"), booleans),
        (has_type("number"), numbers),
        (has_type("string"), strings),
        (like("@", NUMERIC)?, numeric_strings),
    ];
    // A literal that is missing from a list is UNKNOWN for that type, which AND cannot get past.
    let needed = if junction == Junction::And { tests.len() } else { 1 };
    let alternatives = (alternatives.iter().filter(|(_, parts)| parts.len() >= needed))
        .map(|(guard, parts)| format!("({guard} && {})", join(junction, parts)));
    Some(join(Junction::Or, &alternatives.collect::<Vec<_>>()))
}

/// Compares a numeric string with a number digit by digit, as jsonpath's `double()` would round.
fn compares_as_number(how: Comparison, number: &Decimal) -> Option<String> {
    let magnitude = plain(&number.clone().abs())?;
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((&magnitude, ""));
    let whole = whole.trim_start_matches('0');
    let (sign, outward) =
        if number.sign() < 0 { ("-", Ordering::Less) } else { (r"\+?", Ordering::Greater) };

    let further_from_zero = format!("{sign}0*{}", greater_magnitude(whole, fraction));
    let equal = match (whole, fraction) {
        ("", "") => r"[+-]?[0.]* *$".to_owned(),
        (_, "") => format!(r"{sign}0*{whole}(\.0*)? *$"),
        _ => format!(r"{sign}0*{whole}\.{fraction}0* *$"),
    };
    // The third case has no pattern, so where it is accepted the rejected ones are listed instead.
    let inverted = how.accepts(outward.reverse());
    let listed: Vec<_> = [(outward, further_from_zero), (Ordering::Equal, equal)]
        .into_iter()
        .filter_map(|(ordering, regex)| (how.accepts(ordering) != inverted).then_some(regex))
        .collect();
    Some(not_if(inverted, like("@", &format!("^ *({})", listed.join("|")))?))
}

/// A pattern for the start of any greater unsigned number that has no leading zeros.
fn greater_magnitude(whole: &str, fraction: &str) -> String {
    let higher_or_same = |digit: u8, places: usize, rest: String| match char::from(digit) {
        '9' => format!("9{rest}"),
        same => format!("([{}-9][0-9]{{{places}}}|{same}{rest})", char::from(digit + 1)),
    };
    let after_point =
        fraction.bytes().rfold("0*[1-9]".to_owned(), |rest, digit| higher_or_same(digit, 0, rest));
    let as_long = (whole.bytes().rev().enumerate())
        .fold(format!(r"\.{after_point}"), |rest, (places, d)| higher_or_same(d, places, rest));
    format!("([1-9][0-9]{{{}}}|{as_long})", whole.len())
}

/// Applies a predicate to the value that a header, property or payload reference names.
fn at(reference: &Expr, predicate: String) -> Option<String> {
    at_by(in_field, reference, predicate)
}

/// Applies a predicate to a field of `@`.
type InField = fn(&FieldName, &str) -> Option<String>;

fn at_by(in_field: InField, reference: &Expr, predicate: String) -> Option<String> {
    let (key, predicate) = match reference {
        Expr::Header(header) => (key_of(*header)?, predicate),
        Expr::Property(name) => ("properties", in_field(name, &predicate)?),
        Expr::Payload(steps) => {
            let inward = |predicate: String, step: &PathStep| match step {
                PathStep::Field(name) => in_field(name, &predicate),
                PathStep::Each => None,
                PathStep::Index(index) => Some(format!("exists(@[{index}] ? ({predicate}))")),
            };
            ("body", steps.iter().try_rfold(predicate, inward)?)
        }
        _ => return None,
    };
    Some(format!("exists(@.{key} ? ({predicate}))"))
}

/// A header's key in the document, if it is there.
fn key_of(header: Header) -> Option<&'static str> {
    Some(match header {
        Header::Priority => "priority",
        Header::Correlation => "correlation",
        Header::Sender => "sender",
        Header::GroupKey => "group_key",
        Header::MessageType => "message_type",
        _ => return None,
    })
}

/// The twin of [`FieldName::select`].
fn in_field(name: &FieldName, predicate: &str) -> Option<String> {
    let field = format!("@.{}", quote(name.as_str())?);
    let exact = format!("exists({field} ? ({predicate}))");
    if name.exact {
        return Some(exact);
    }
    let similar = similar_fields(name)?;
    let either = format!(
        "({exact} || ((exists({field})) is unknown && exists({similar}.value ? ({predicate})) \
         && !({similar}.key < {similar}.key)))"
    );
    (either.len() <= MAX_BYTES).then_some(either)
}

/// The keys and values of the fields of `@` that have this name in any case.
fn similar_fields(name: &FieldName) -> Option<String> {
    let any_case = |letter| {
        let mut cases = path::cases(letter).to_vec();
        cases.sort_unstable();
        cases.dedup();
        format!("[{}]", String::from_iter(cases))
    };
    let letters: String = name.as_str().chars().map(any_case).collect();
    Some(format!("@.keyvalue() ? ({})", like("@.key", &format!("^{letters}$"))?))
}

fn try_join(junction: Junction, parts: impl Iterator<Item = Option<String>>) -> Option<String> {
    let mut bytes = 0;
    let mut joined = Vec::new();
    for part in parts {
        let part = part?;
        bytes += part.len();
        if bytes > MAX_BYTES {
            return None;
        }
        joined.push(part);
    }
    Some(join(junction, &joined))
}

/// Joins as a balanced tree, because PostgreSQL recurses on each operator.
fn join(junction: Junction, parts: &[String]) -> String {
    match parts {
        [] => constant(junction == Junction::And),
        [only] => only.clone(),
        _ => {
            let (left, right) = parts.split_at(parts.len() / 2);
            let operator = if junction == Junction::And { "&&" } else { "||" };
            format!("({} {operator} {})", join(junction, left), join(junction, right))
        }
    }
}

fn constant(truth: bool) -> String {
    format!("true == {truth}")
}

fn not_if(negate: bool, predicate: String) -> String {
    if negate { format!("!({predicate})") } else { predicate }
}

/// Unknown on anything but a string.
fn like(operand: &str, regex: &str) -> Option<String> {
    let regex = quote(regex).filter(|_| regex.len() <= MAX_REGEX_BYTES)?;
    Some(format!(r#"{operand} like_regex {regex} flag "s""#))
}

fn operator(how: Comparison) -> &'static str {
    match how {
        Comparison::Equal => "==",
        Comparison::NotEqual => "!=",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
    }
}

/// PostgreSQL's text cannot hold a NUL.
fn quote(text: &str) -> Option<String> {
    (!text.contains('\0')).then(|| crate::datum::quote(text))
}

fn plain(number: &Decimal) -> Option<String> {
    Some(number.to_string()).filter(|text| text.len() <= MAX_NUMBER_BYTES && !text.contains('e'))
}
