//! The twin of `explain.rs` in jsonpath: what an enqueue from PostgreSQL needs in order to tell, with no
//! Rust running, why a rule does not match. `aq-postgres/sql/interface/misses.sql` applies it.

use serde::Serialize;

use super::{MAX_BYTES, NUMERIC, at, compile, constant, evaluates_to, is_null, join, like, quote};
use crate::expr::Rule;
use crate::expr::ast::{Dialect, Expr, Junction, Test};
use crate::expr::datum::Datum;
use crate::expr::explain::{COMPARED_WITH_NULL, MAX_EXPLAINED, first_references};
use crate::expr::header::Header;
use crate::expr::path::PathStep;
use crate::expr::reference::{Reference, references};

/// Predicates and paths for the document of [`Rule::to_jsonpath`]. The serde form is the stored one.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// The rule's digest.
    rule: i64,
    /// Holds if some test may meet a run-time error. It is cheaper than `fails`, and so comes first.
    may_fail: String,
    /// Holds if a run-time error is to blame for the rule's being unknown.
    fails: String,
    /// Holds if a value that the message has in another place is to blame for it.
    is_misplaced: String,
    /// Holds if the rule is false.
    is_false: String,
    /// What to say in each of these cases, and if a value is merely missing. The first that holds counts.
    errors: Vec<Cause>,
    misplacements: Vec<Cause>,
    absences: Vec<Cause>,
    /// The values to show for a false rule.
    values: Vec<Cause>,
}

/// The sentence is `before`, then the value at the path `value` if there is one, then `after`.
#[derive(Debug, Serialize)]
struct Cause {
    when: String,
    before: String,
    value: Option<String>,
    after: String,
}

impl Cause {
    fn plain(when: String, before: String) -> Self {
        Self { when, before, value: None, after: String::new() }
    }
}

impl Rule {
    /// Says why the rule does not match, for each rule that has a [jsonpath](Self::to_jsonpath).
    #[doc(hidden)]
    pub fn to_diagnosis(&self) -> Option<Diagnosis> {
        let root = compile(&self.0).map(|_| &self.0.root)?;
        let (mut failing, mut misplaced) = (Blame::new(errors), Blame::new(misplacements));
        let (fails, is_misplaced) = (failing.predicate(root), misplaced.predicate(root));
        let conditions = Vec::from_iter(failing.causes.iter().map(|cause| cause.when.clone()));
        let absence = |it: Reference<'_>| Some(Cause::plain(is_null(it.0, true)?, it.absence()));
        let otherwise = Cause::plain(constant(true), COMPARED_WITH_NULL.to_owned());
        let absences = references(root).take(MAX_EXPLAINED).filter_map(absence).chain([otherwise]);
        let value = |it: Reference<'_>| {
            let cause = Cause::plain(is_null(it.0, false)?, format!("{it} is "));
            Some(Cause { value: Some(path_to(it.0)?), ..cause })
        };
        Some(Diagnosis {
            rule: self.digest(),
            may_fail: whole(Some(join(Junction::Or, &conditions))),
            fails: whole(fails),
            is_misplaced: whole(is_misplaced),
            is_false: whole(evaluates_to(root, false)),
            errors: finish(failing.causes),
            misplacements: finish(misplaced.causes),
            absences: finish(absences),
            values: finish(first_references(root).into_iter().filter_map(value)),
        })
    }
}

/// A predicate on the whole document. With none, it never holds.
fn whole(predicate: Option<String>) -> String {
    format!("strict exists($ ? ({}))", predicate.unwrap_or_else(|| constant(false)))
}

fn finish(causes: impl IntoIterator<Item = Cause>) -> Vec<Cause> {
    let finish = |cause: Cause| Cause { when: whole(Some(cause.when)), ..cause };
    causes.into_iter().map(finish).collect()
}

/// Builds the predicate that some test has one of its causes, and that all around it is unknown.
struct Blame {
    causes_of: fn(&Expr) -> Vec<Cause>,
    causes: Vec<Cause>,
    /// Each level of a rule repeats those below it. Past this many bytes, the inner ones are left out.
    room: usize,
}

impl Blame {
    fn new(causes_of: fn(&Expr) -> Vec<Cause>) -> Self {
        Self { causes_of, causes: Vec::new(), room: 2 * MAX_BYTES }
    }

    /// `None` if it can never hold.
    fn predicate(&mut self, expr: &Expr) -> Option<String> {
        let junction = match expr {
            Expr::Not(operand) => return self.predicate(operand),
            Expr::Junction(junction, _) => Some(*junction),
            Expr::Test(_, test) => match &**test {
                Test::Compare(junction, rights) if rights.len() > 1 => Some(*junction),
                _ => None,
            },
            _ => None,
        };
        let decided = junction.filter(|_| self.room > 0);
        let decided = decided.and_then(|junction| evaluates_to(expr, junction == Junction::Or));
        self.room = self.room.saturating_sub(decided.as_ref().map_or(0, String::len));
        let parts: Vec<String> = match expr {
            Expr::Junction(_, operands) => {
                operands.iter().filter_map(|operand| self.predicate(operand)).collect()
            }
            test => (self.causes_of)(test).into_iter().map(|cause| self.note(cause)).collect(),
        };
        let any = (!parts.is_empty()).then(|| join(Junction::Or, &parts))?;
        Some(match decided {
            Some(decided) => format!("({any} && !exists(@ ? ({decided})))"),
            None => any,
        })
    }

    fn note(&mut self, cause: Cause) -> String {
        let when = cause.when.clone();
        self.causes.push(cause);
        when
    }
}

/// The run-time errors that a test can meet. Only its literals and the type of its value decide that.
fn errors(test: &Expr) -> Vec<Cause> {
    let mut causes = Vec::new();
    let is_field = |it: &Reference<'_>| matches!(it.0, Expr::Payload(steps) if !steps.is_empty());
    if let Some(field) = references(test).find(is_field) {
        let when = r#"(@.body.type() != "object" && @.body.type() != "array")"#.to_owned();
        causes.push(Cause::plain(when, format!("in the test of {field}, this body has no fields")));
    }
    let Expr::Test(left, test) = test else {
        let problem = "is not TRUE or FALSE";
        causes.extend(match test {
            Expr::Literal(Datum::Null | Datum::Bool(_)) => None,
            Expr::Literal(other) => {
                Some(Cause::plain(constant(true), format!("{other} {problem}")))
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
            return Some(Cause::plain(constant(true), left.compare(right).err()?.to_string()));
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
    Some(Cause {
        when: at(place, join(Junction::And, &Vec::from_iter(others.chain(unconverted))))?,
        before: format!("in the test of {}, ", Reference(place)),
        value: path_to(place),
        after: format!(" {problem}"),
    })
}

fn misplacements(test: &Expr) -> Vec<Cause> {
    if matches!(test, Expr::Test(_, test) if matches!(**test, Test::IsNull { .. })) {
        return Vec::new();
    }
    let of_reference = |reference: Reference<'_>| {
        let alternatives = reference.alternatives(Dialect::Rule).into_iter();
        Vec::from_iter(alternatives.filter_map(|other| {
            let (absent, present) = (is_null(reference.0, true)?, is_null(&other.place, false)?);
            let text = format!("{}, but {}", reference.absence(), other.hint);
            Some(Cause::plain(format!("({absent} && {present})"), text))
        }))
    };
    references(test).take(MAX_EXPLAINED).flat_map(of_reference).collect()
}

/// The path to a value, if the message spells its names as the rule does.
fn path_to(place: &Expr) -> Option<String> {
    let step = |step: &PathStep| match step {
        PathStep::Field(name) => Some(format!(".{}", quote(name.as_str())?)),
        PathStep::Index(index) => Some(format!("[{index}]")),
        PathStep::Each => None,
    };
    let path = match place {
        Expr::Header(Header::Priority) => "priority".to_owned(),
        Expr::Header(Header::Correlation) => "correlation".to_owned(),
        Expr::Header(Header::Sender) => "sender".to_owned(),
        Expr::Header(Header::GroupKey) => "group_key".to_owned(),
        Expr::Header(Header::MessageType) => "message_type".to_owned(),
        Expr::Property(name) => format!("properties.{}", quote(name.as_str())?),
        Expr::Payload(steps) => {
            format!("body{}", steps.iter().map(step).collect::<Option<String>>()?)
        }
        _ => return None,
    };
    Some(format!("strict $.{path}"))
}
