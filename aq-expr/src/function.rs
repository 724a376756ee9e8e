//! The scalar functions.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bigdecimal::RoundingMode;

use super::ast::Expr;
use super::budget::Budget;
use super::datum::{Datum, Fault, Outcome};
use super::decimal::Decimal;
use super::eval::Evaluator;

pub(super) struct Function {
    names: &'static [&'static str],
    pub(super) arity: RangeInclusive<usize>,
    body: Body,
}

enum Body {
    /// Gives NULL if any argument is NULL.
    Strict(for<'a> fn(&'a [Datum<'a>], &mut Budget) -> Outcome<Datum<'static>>),
    /// Evaluates only the arguments that it needs.
    Lazy(for<'a> fn(&mut Evaluator<'a>, &'a [Expr]) -> Outcome<Datum<'a>>),
}

use Body::{Lazy, Strict};

const MANY: usize = usize::MAX;

const fn function(
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    body: Body,
) -> Function {
    Function { names, arity, body }
}

static FUNCTIONS: &[Function] = &[
    function(&["upper"], 1..=1, Strict(|a, budget| rewrite(&a[0], budget, str::to_uppercase))),
    function(&["lower"], 1..=1, Strict(|a, budget| rewrite(&a[0], budget, str::to_lowercase))),
    function(&["initcap"], 1..=1, Strict(|a, budget| rewrite(&a[0], budget, initcap))),
    function(&["length", "char_length", "character_length"], 1..=1, Strict(length)),
    function(&["substr"], 2..=3, Strict(substr)),
    function(&["substring"], 2..=3, Strict(substring)),
    function(&["instr"], 2..=4, Strict(|a, budget| instr(&a[0], &a[1], &a[2..], budget))),
    function(&["position"], 2..=2, Strict(|a, budget| instr(&a[1], &a[0], &[], budget))),
    function(&["trim"], 1..=2, Strict(|a, budget| trim(a, budget, true, true))),
    function(&["ltrim"], 1..=2, Strict(|a, budget| trim(a, budget, true, false))),
    function(&["rtrim"], 1..=2, Strict(|a, budget| trim(a, budget, false, true))),
    function(&["lpad"], 2..=3, Strict(|a, budget| pad(a, budget, true))),
    function(&["rpad"], 2..=3, Strict(|a, budget| pad(a, budget, false))),
    function(&["replace"], 2..=3, Lazy(replace)),
    function(&["concat"], 2..=MANY, Lazy(concat)),
    function(&["round"], 1..=2, Strict(|a, _| round(a, RoundingMode::HalfUp))),
    function(&["trunc", "truncate"], 1..=2, Strict(|a, _| round(a, RoundingMode::Down))),
    function(&["floor"], 1..=1, Strict(|a, _| round(a, RoundingMode::Floor))),
    function(&["ceil", "ceiling"], 1..=1, Strict(|a, _| round(a, RoundingMode::Ceiling))),
    function(&["abs"], 1..=1, Strict(|a, _| Ok(Datum::Number(a[0].to_number()?.abs())))),
    function(&["sign"], 1..=1, Strict(|a, _| Ok(Datum::integer(a[0].to_number()?.sign())))),
    function(&["mod"], 2..=2, Strict(modulo)),
    function(&["power"], 2..=2, Strict(power)),
    function(&["coalesce"], 1..=MANY, Lazy(coalesce)),
    function(&["nvl"], 2..=2, Lazy(coalesce)),
    function(&["nvl2"], 3..=3, Lazy(nvl2)),
    function(&["nullif"], 2..=2, Lazy(nullif)),
    function(&["decode"], 3..=MANY, Lazy(decode)),
    function(&["greatest"], 1..=MANY, Lazy(|e, a| extreme(e, a, Ordering::Greater))),
    function(&["least"], 1..=MANY, Lazy(|e, a| extreme(e, a, Ordering::Less))),
    function(&["to_number"], 1..=1, Strict(to_number)),
    function(&["to_char"], 1..=1, Strict(|a, budget| rewrite(&a[0], budget, str::to_owned))),
    function(&["to_timestamp"], 1..=1, Strict(|a, _| a[0].to_time().map(Datum::Time))),
];

impl Function {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|f| f.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
    }

    pub(super) fn name(&self) -> &'static str {
        self.names[0]
    }

    /// The parser has checked the number of arguments.
    pub(super) fn call<'a>(
        &self,
        evaluator: &mut Evaluator<'a>,
        arguments: &'a [Expr],
    ) -> Outcome<Datum<'a>> {
        match self.body {
            Lazy(body) => body(evaluator, arguments),
            Strict(body) => {
                let mut values = [const { Datum::Null }; 4];
                for (value, argument) in values.iter_mut().zip(arguments) {
                    *value = evaluator.value(argument)?;
                }
                let values = &values[..arguments.len()];
                if values.iter().any(Datum::is_null) {
                    return Ok(Datum::Null);
                }
                body(values, &mut evaluator.budget)
            }
        }
    }
}

type Computed = Outcome<Datum<'static>>;

/// An argument as text, charged to the budget because the function will scan or copy it.
fn text<'a>(argument: &'a Datum<'_>, budget: &mut Budget) -> Outcome<Cow<'a, str>> {
    let text = argument.borrowed().into_text()?;
    budget.spend(text.len())?;
    Ok(text)
}

fn integer_or(argument: Option<&Datum<'_>>, default: i64) -> Outcome<i64> {
    argument.map_or(Ok(default), Datum::to_integer)
}

fn count(text: &str) -> i64 {
    text.chars().count().try_into().unwrap_or(i64::MAX)
}

/// The byte offset of a character counted from 0, kept within the text.
fn offset(text: &str, index: i64) -> usize {
    let index = index.max(0).try_into().unwrap_or(usize::MAX);
    text.char_indices().nth(index).map_or(text.len(), |(at, _)| at)
}

fn slice(text: &str, skipped: i64, taken: i64) -> Datum<'static> {
    let rest = &text[offset(text, skipped)..];
    Datum::text(rest[..offset(rest, taken)].to_owned())
}

fn rewrite(argument: &Datum<'_>, budget: &mut Budget, rewrite: fn(&str) -> String) -> Computed {
    Ok(Datum::text(rewrite(&text(argument, budget)?)))
}

fn initcap(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    let mut in_word = false;
    for letter in text.chars() {
        if in_word {
            result.extend(letter.to_lowercase());
        } else {
            result.extend(letter.to_uppercase());
        }
        in_word = letter.is_alphanumeric();
    }
    result
}

fn length(arguments: &[Datum<'_>], budget: &mut Budget) -> Computed {
    Ok(Datum::integer(count(&text(&arguments[0], budget)?)))
}

/// Oracle's: 0 means 1, and a negative start counts from the end.
fn substr(arguments: &[Datum<'_>], budget: &mut Budget) -> Computed {
    let text = text(&arguments[0], budget)?;
    let start = arguments[1].to_integer()?;
    let skipped = if start < 0 { count(&text) + start } else { start.max(1) - 1 };
    let taken = integer_or(arguments.get(2), i64::MAX)?;
    Ok(slice(&text, skipped, if skipped < 0 { 0 } else { taken }))
}

/// The standard's: positions before 1 exist and hold nothing.
fn substring(arguments: &[Datum<'_>], budget: &mut Budget) -> Computed {
    let skipped = arguments[1].to_integer()?.saturating_sub(1);
    let taken = match arguments.get(2) {
        Some(length) => length.to_integer()?.saturating_add(skipped.min(0)),
        None => i64::MAX,
    };
    Ok(slice(&text(&arguments[0], budget)?, skipped, taken))
}

/// Occurrences may overlap, and a negative start searches backward from the end.
fn instr(
    haystack: &Datum<'_>,
    needle: &Datum<'_>,
    options: &[Datum<'_>],
    budget: &mut Budget,
) -> Computed {
    let (haystack, needle) = (text(haystack, budget)?, text(needle, budget)?);
    let (start, occurrence) = (integer_or(options.first(), 1)?, integer_or(options.get(1), 1)?);
    if occurrence < 1 {
        return Err(Fault::new("instr counts occurrences from 1"));
    }
    let first = if start < 0 { count(&haystack) + start } else { start - 1 };
    let mut from = (first >= 0).then(|| offset(&haystack, first));
    let mut found = None;
    for _ in 0..occurrence {
        budget.spend(needle.len())?;
        found = from.and_then(|from| {
            if start < 0 {
                haystack[..haystack.floor_char_boundary(from + needle.len())].rfind(&*needle)
            } else {
                Some(from + haystack[from..].find(&*needle)?)
            }
        });
        let Some(at) = found else { break };
        from = if start < 0 {
            haystack[..at].chars().next_back().map(|before| at - before.len_utf8())
        } else {
            haystack[at..].chars().next().map(|first| at + first.len_utf8())
        };
    }
    Ok(Datum::integer(found.map_or(0, |at| count(&haystack[..at]) + 1)))
}

fn trim(arguments: &[Datum<'_>], budget: &mut Budget, start: bool, end: bool) -> Computed {
    let whole = text(&arguments[0], budget)?;
    let mut set = BTreeSet::new();
    set.extend(arguments.get(1).map_or(Ok(" ".into()), |set| text(set, budget))?.chars());
    let unwanted = |symbol| set.contains(&symbol);
    let rest = if start { whole.trim_start_matches(unwanted) } else { &whole };
    Ok(Datum::text(if end { rest.trim_end_matches(unwanted) } else { rest }.to_owned()))
}

fn pad(arguments: &[Datum<'_>], budget: &mut Budget, on_left: bool) -> Computed {
    let original = text(&arguments[0], budget)?;
    let width = arguments[1].to_integer()?;
    let filler = arguments.get(2).map_or(Ok(" ".into()), |filler| text(filler, budget))?;
    let Ok(missing @ 1..) = usize::try_from(width.saturating_sub(count(&original))) else {
        return Ok(slice(&original, 0, width));
    };
    budget.spend(missing.saturating_mul(filler.len().min(char::MAX.len_utf8())))?;
    let padding: String = filler.chars().cycle().take(missing).collect();
    Ok(Datum::text(if on_left { padding + &original } else { original.into_owned() + &padding }))
}

/// As in Oracle, a NULL to search for changes nothing, and a NULL replacement removes.
fn replace<'a>(evaluator: &mut Evaluator<'a>, arguments: &'a [Expr]) -> Outcome<Datum<'a>> {
    let mut texts = [const { None }; 3];
    for (text, argument) in texts.iter_mut().zip(arguments) {
        let value = evaluator.value(argument)?;
        *text = if value.is_null() { None } else { Some(value.into_text()?) };
    }
    match texts {
        [Some(text), Some(from), to] if !from.is_empty() => {
            replace_all(&text, &from, &to.unwrap_or_default(), &mut evaluator.budget)
        }
        [text, ..] => Ok(text.map_or(Datum::Null, Datum::Text)),
    }
}

fn replace_all(text: &str, from: &str, to: &str, budget: &mut Budget) -> Computed {
    budget.spend(text.len())?;
    budget.spend(text.matches(from).count().saturating_mul(to.len()))?;
    Ok(Datum::text(text.replace(from, to)))
}

fn concat<'a>(evaluator: &mut Evaluator<'a>, arguments: &'a [Expr]) -> Outcome<Datum<'a>> {
    let mut result = Datum::Null;
    for argument in arguments {
        result = evaluator.value(argument).and_then(|next| evaluator.concatenate(result, next))?;
    }
    Ok(result)
}

fn round(arguments: &[Datum<'_>], mode: RoundingMode) -> Computed {
    arguments[0].to_number()?.round(integer_or(arguments.get(1), 0)?, mode).map(Datum::Number)
}

/// As in Oracle, `mod(n, 0)` is `n`.
fn modulo(arguments: &[Datum<'_>], _: &mut Budget) -> Computed {
    let (number, divisor) = (arguments[0].to_number()?, arguments[1].to_number()?);
    Ok(Datum::Number(if divisor.is_zero() { number } else { number.remainder(&divisor)? }))
}

fn power(arguments: &[Datum<'_>], _: &mut Budget) -> Computed {
    arguments[0].to_number()?.power(arguments[1].to_integer()?).map(Datum::Number)
}

fn to_number(arguments: &[Datum<'_>], _: &mut Budget) -> Computed {
    let parsed = arguments[0].as_str().and_then(|text| Decimal::parse(text.trim()));
    parsed.map_or_else(|| arguments[0].to_number(), Ok).map(Datum::Number)
}

fn coalesce<'a>(evaluator: &mut Evaluator<'a>, arguments: &'a [Expr]) -> Outcome<Datum<'a>> {
    for argument in arguments {
        match evaluator.value(argument) {
            Ok(Datum::Null) => {}
            outcome => return outcome,
        }
    }
    Ok(Datum::Null)
}

fn nvl2<'a>(evaluator: &mut Evaluator<'a>, arguments: &'a [Expr]) -> Outcome<Datum<'a>> {
    let chosen = if evaluator.value(&arguments[0])?.is_null() { 2 } else { 1 };
    evaluator.value(&arguments[chosen])
}

fn nullif<'a>(evaluator: &mut Evaluator<'a>, arguments: &'a [Expr]) -> Outcome<Datum<'a>> {
    let (value, other) = (evaluator.value(&arguments[0])?, evaluator.value(&arguments[1])?);
    Ok(if evaluator.equals(&value, &other)? { Datum::Null } else { value })
}

/// Unlike `CASE`, it holds two NULLs equal.
fn decode<'a>(evaluator: &mut Evaluator<'a>, arguments: &'a [Expr]) -> Outcome<Datum<'a>> {
    let value = evaluator.value(&arguments[0])?;
    let (pairs, default) = arguments[1..].as_chunks();
    for [search, result] in pairs {
        let search = evaluator.value(search)?;
        if (value.is_null() && search.is_null()) || evaluator.equals(&value, &search)? {
            return evaluator.value(result);
        }
    }
    default.first().map_or(Ok(Datum::Null), |default| evaluator.value(default))
}

fn extreme<'a>(
    evaluator: &mut Evaluator<'a>,
    arguments: &'a [Expr],
    wanted: Ordering,
) -> Outcome<Datum<'a>> {
    let mut best = evaluator.value(&arguments[0])?;
    for argument in &arguments[1..] {
        let value = evaluator.value(argument)?;
        match value.compare(&best)? {
            None => return Ok(Datum::Null),
            Some(ordering) if ordering == wanted => best = value,
            Some(_) => {}
        }
    }
    Ok(best)
}
