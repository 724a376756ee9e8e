//! The twin of `explain.rs` in jsonpath: what an enqueue from PostgreSQL needs in order to tell, with no
//! Rust running, why a rule does not match. `aq-postgres/sql/interface/misses.sql` applies it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    IS_PRESENT, MAX_BYTES, NUMERIC, at, at_by, compile, constant, evaluates_to, is_null, join,
    key_of, like, quote, similar_fields, whole,
};
use crate::Rule;
use crate::ast::{Dialect, Expr, Junction, Test};
use crate::datum::Datum;
use crate::explain::ReasonKind;
use crate::explain::{COMPARED_WITH_NULL, MAX_EXPLAINED, first_references};
use crate::path::{FieldName, PathStep};
use crate::reference::{Reference, references};

const HAS_NO_FIELDS: &str = r#"(@.body.type() != "object" && @.body.type() != "array")"#;

/// Predicates and paths for the document of [`crate::ext::to_jsonpath`]. The serde form is the stored one.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// The rule's digest.
    rule: i64,
    /// Holds if one of the `mistakes` does, and seldom otherwise. It is small, since every message
    /// that the rule declines is tested with it.
    suspicion: String,
    /// Each holds if a junction is true or false whatever its unknown operands are.
    guards: Vec<String>,
    /// Run-time errors and misplaced values, the surest first. The first that holds counts.
    mistakes: Vec<Cause>,
    /// Holds if the rule is false.
    is_false: String,
    /// What to say if the rule is unknown by no mistake.
    absences: Vec<Cause>,
    /// The values to show for a false rule.
    values: Vec<Cause>,
}

/// It holds if `when` does and none of the guards in `unless` does. Its sentence is `before`, then the
/// value at the path `value` if there is one, then `after`.
#[derive(Debug, Serialize)]
struct Cause {
    kind: ReasonKind,
    when: String,
    unless: Vec<usize>,
    before: String,
    value: Option<String>,
    after: String,
    /// Its part of the suspicion.
    #[serde(skip)]
    sign: String,
}

impl Cause {
    fn new(kind: ReasonKind, when: String, before: String) -> Self {
        let (sign, unless, after) = (when.clone(), Vec::new(), String::new());
        Self { kind, when, unless, before, value: None, after, sign }
    }

    fn error(when: String, before: String) -> Self {
        Self::new(ReasonKind::Error, when, before)
    }
}

/// Says why a rule does not match, if it has a [jsonpath](crate::ext::to_jsonpath).
pub fn to_diagnosis(rule: &Rule) -> Option<Diagnosis> {
    let root = compile(&rule.0).map(|_| &rule.0.root)?;
    let mut blame = Blame { room: 2 * MAX_BYTES, ..Blame::default() };
    blame.visit(root);
    blame.causes.sort_by_key(|cause| cause.kind);
    let (mut absences, mistakes): (Vec<_>, Vec<_>) =
        blame.causes.into_iter().partition(|cause| cause.kind == ReasonKind::Missing);
    absences.push(Cause::new(ReasonKind::Missing, constant(true), COMPARED_WITH_NULL.into()));
    let signs = BTreeSet::from_iter(mistakes.iter().map(|cause| cause.sign.clone()));
    let value = |it: Reference<'_>| {
        let cause = Cause::new(ReasonKind::Missing, is_null(it.0, false)?, format!("{it} is "));
        Some(Cause { value: Some(path_to(it.0)?), ..cause })
    };
    Some(Diagnosis {
        rule: crate::explain::digest(rule.source()),
        suspicion: whole(&join(Junction::Or, &Vec::from_iter(signs))),
        guards: blame.guards,
        mistakes: finish(mistakes),
        is_false: whole(&evaluates_to(root, false).unwrap_or_else(|| constant(false))),
        absences: finish(absences),
        values: finish(first_references(root).into_iter().filter_map(value)),
    })
}

fn finish(causes: impl IntoIterator<Item = Cause>) -> Vec<Cause> {
    causes.into_iter().map(|cause| Cause { when: whole(&cause.when), ..cause }).collect()
}

/// Lists the causes of each test, with the guards of the junctions around it.
#[derive(Default)]
struct Blame {
    causes: Vec<Cause>,
    guards: Vec<String>,
    /// The guards around the present test, and whether each can hold for a body with no fields.
    around: Vec<(usize, bool)>,
    /// Each level's guard repeats those below it. Past this many bytes, further ones are left out.
    room: usize,
}

impl Blame {
    fn visit(&mut self, expr: &Expr) {
        let junction = match expr {
            Expr::Not(operand) => return self.visit(operand),
            Expr::Junction(junction, _) => Some(*junction),
            Expr::Test(_, test) => match &**test {
                Test::Compare(junction, rights) if rights.len() > 1 => Some(*junction),
                _ => None,
            },
            _ => None,
        };
        let (depth, junction) = (self.around.len(), junction.filter(|_| self.room > 0));
        if let Some(guard) = junction.and_then(|it| evaluates_to(expr, it == Junction::Or)) {
            self.room = self.room.saturating_sub(guard.len());
            self.around.push((self.guards.len(), !needs_fields(expr)));
            self.guards.push(whole(&guard));
        }
        if let Expr::Junction(_, operands) = expr {
            operands.iter().for_each(|operand| self.visit(operand));
        } else {
            for cause in errors(expr).into_iter().chain(absences(expr)) {
                let has_fields = cause.kind != ReasonKind::OtherBody;
                let unless = self.around.iter().filter(|guard| has_fields || guard.1);
                self.causes.push(Cause { unless: unless.map(|guard| guard.0).collect(), ..cause });
            }
        }
        self.around.truncate(depth);
    }
}

/// Whether a condition is sure to be unknown for a body with no fields.
fn needs_fields(expr: &Expr) -> bool {
    match expr {
        Expr::Not(operand) => needs_fields(operand),
        Expr::Junction(_, operands) => operands.iter().all(needs_fields),
        Expr::Test(left, _) => left.is_field(),
        place => place.is_field(),
    }
}

/// Holds wherever [`at`] does, and is a third of its size, as it tries every spelling of a name.
fn at_any_spelling(place: &Expr, predicate: String) -> Option<String> {
    let in_field = |name: &FieldName, predicate: &str| match name.exact {
        true => in_own_spelling(name, predicate),
        false => Some(format!("exists({}.value ? ({predicate}))", similar_fields(name)?)),
    };
    at_by(in_field, place, predicate)
}

fn in_own_spelling(name: &FieldName, predicate: &str) -> Option<String> {
    Some(format!("exists(@.{} ? ({predicate}))", quote(name.as_str())?))
}

/// The run-time errors that a test can meet. Only its literals and the type of its value decide that.
fn errors(test: &Expr) -> Vec<Cause> {
    let mut causes = Vec::new();
    if let Some(field) = references(test).find(|it| it.0.is_field()) {
        let text = format!("in the test of {field}, this body has no fields");
        causes.extend(field.alternatives(Dialect::Rule).into_iter().filter_map(|other| {
            let when = format!("({HAS_NO_FIELDS} && {})", is_null(&other.place, false)?);
            let cause = Cause::error(when, format!("{text}, but {}", other.hint));
            Some(Cause { sign: HAS_NO_FIELDS.to_owned(), ..cause })
        }));
        causes.push(Cause::new(ReasonKind::OtherBody, HAS_NO_FIELDS.to_owned(), text));
    }
    let Expr::Test(left, test) = test else {
        let problem = "is not TRUE or FALSE";
        causes.extend(match test {
            Expr::Literal(Datum::Null | Datum::Bool(_)) => None,
            Expr::Literal(other) => {
                Some(Cause::error(constant(true), format!("{other} {problem}")))
            }
            place => wrong_type(place, &["boolean"], None, problem),
        });
        return causes;
    };
    match &**test {
        Test::IsNull { .. } => {}
        Test::Like { .. } => {
            let problem = "is not text, which LIKE needs; use to_char";
            causes.extend(wrong_type(left, &["string"], None, problem));
        }
        Test::Compare(_, rights) => {
            let known = causes.len();
            for (_, right) in rights {
                // A long list of literals has only a few types.
                let is_new =
                    |new: &Cause| causes[known..].iter().take(4).all(|it| it.when != new.when);
                causes.extend(mismatch(left, right).filter(is_new));
            }
        }
    }
    causes
}

/// The twin of the errors of [`Datum::compare`].
fn mismatch(left: &Expr, right: &Expr) -> Option<Cause> {
    let (place, literal) = match (left, right) {
        (Expr::Literal(left), Expr::Literal(right)) => {
            return Some(Cause::error(constant(true), left.compare(right).err()?.to_string()));
        }
        (place, Expr::Literal(literal)) | (Expr::Literal(literal), place) => (place, literal),
        _ => return None,
    };
    let unlike = format!("cannot be compared with {literal}");
    match literal {
        Datum::Bool(_) => wrong_type(place, &["boolean"], None, &unlike),
        Datum::Number(_) => wrong_type(place, &["number"], like("@", NUMERIC), "is not a number"),
        Datum::Text(_) if literal.to_number().is_ok() => {
            wrong_type(place, &["string", "number"], None, &unlike)
        }
        Datum::Text(_) => wrong_type(place, &["string"], None, &unlike),
        _ => None,
    }
}

/// The error of a value that has none of these types, and does not pass the test `converts` either.
fn wrong_type(
    place: &Expr,
    types: &[&str],
    converts: Option<String>,
    problem: &str,
) -> Option<Cause> {
    let others = ["null"].iter().chain(types).map(|name| format!(r#"@.type() != "{name}""#));
    let unconverted = converts.map(|test| format!(r#"(@.type() != "string" || !({test}))"#));
    let is_wrong = join(Junction::And, &Vec::from_iter(others.chain(unconverted)));
    let before = format!("in the test of {}, ", Reference(place));
    let cause = Cause::error(at(place, is_wrong.clone())?, before);
    let (value, after) = (path_to(place), format!(" {problem}"));
    Some(Cause { value, after, sign: at_any_spelling(place, is_wrong)?, ..cause })
}

/// The values that a test may miss, each first with the places where the message may have it instead.
fn absences(test: &Expr) -> Vec<Cause> {
    let mut causes = Vec::new();
    if matches!(test, Expr::Test(_, test) if matches!(**test, Test::IsNull { .. })) {
        return causes;
    }
    for reference in references(test).take(MAX_EXPLAINED) {
        let Some(absent) = is_null(reference.0, true) else { continue };
        causes.extend(reference.alternatives(Dialect::Rule).into_iter().filter_map(|other| {
            let when = format!("({absent} && {})", is_null(&other.place, false)?);
            let text = format!("{}, but {}", reference.absence(), other.hint);
            let here = at_by(in_own_spelling, reference.0, IS_PRESENT.to_owned())?;
            let there = at_any_spelling(&other.place, IS_PRESENT.to_owned())?;
            let sign = format!("(!exists(@ ? ({here})) && {there})");
            Some(Cause { sign, ..Cause::new(ReasonKind::Misplaced, when, text) })
        }));
        causes.push(Cause::new(ReasonKind::Missing, absent, reference.absence()));
    }
    causes
}

/// The path to a value, if the message spells its names as the rule does.
fn path_to(place: &Expr) -> Option<String> {
    let step = |step: &PathStep| match step {
        PathStep::Field(name) => Some(format!(".{}", quote(name.as_str())?)),
        PathStep::Index(index) => Some(format!("[{index}]")),
        PathStep::Each => None,
    };
    let path = match place {
        Expr::Header(header) => key_of(*header)?.to_owned(),
        Expr::Property(name) => format!("properties.{}", quote(name.as_str())?),
        Expr::Payload(steps) => {
            format!("body{}", steps.iter().map(step).collect::<Option<String>>()?)
        }
        _ => return None,
    };
    Some(format!("strict $.{path}"))
}
