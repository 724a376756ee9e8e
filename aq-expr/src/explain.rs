//! Why a rule does not match a message.
//!
//! A rule is `AND`, `OR` and `NOT` over *tests*. An unknown test is to blame only if everything around
//! it is unknown too: in `kind = 'order' AND amount > 100`, a bad amount explains nothing about a
//! message of another kind. `jsonpath/diagnosis.rs` repeats this for an enqueue from PostgreSQL.

use std::collections::BTreeMap;

use aq_model::BodyKind;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::Rule;
use super::ast::{Dialect, Expr, Junction};
use super::datum::{Datum, Fault, excerpt};
use super::eval::{Evaluator, join};
use super::path::{FieldName, PathStep};
use super::reference::{Reference, references};
use super::subject::{Item, Subject};

/// How many tests of a rule are explained, and how many references of each.
pub(super) const MAX_EXPLAINED: usize = 16;
/// How many values the explanation of a false rule shows.
pub(super) const MAX_VALUES: usize = 3;
/// How many names an explanation lists beside one that is missing.
const MAX_NAMES: usize = 8;

pub(super) const COMPARED_WITH_NULL: &str =
    "a test meets NULL, which makes it unknown; only IS NULL can find that";

/// Why a test is unknown.
#[derive(Debug)]
pub struct Reason {
    /// How sure a sign of a mistake it is.
    pub kind: ReasonKind,
    /// It may quote the message.
    pub text: String,
}

/// They sort by how surely something is wrong, the surest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReasonKind {
    /// A run-time error.
    Error,
    /// The run-time error of a body that has no fields, or is not XML. A topic may mix such bodies.
    OtherBody,
    /// A value is missing where the rule looks, and the message has it in another place.
    Misplaced,
    /// A value is missing.
    Missing,
}

/// An unknown test, with its run-time error if it met one.
type Blamed<'a> = (&'a Expr, Option<Fault>);

impl Rule {
    /// Why the rule is neither true nor false for a message: a sentence for each cause, the likeliest
    /// mistake first. There is none if it is true or false. The sentences may quote the message.
    ///
    /// ```
    /// use aq_expr::{Rule, Subject};
    /// use aq_model::{Body, Limits, Message};
    ///
    /// let rule = Rule::parse("region = 'EU'", &Limits::default())?;
    /// let order = Message::new(Body::json_text(r#"{"region": "EU"}"#)?);
    /// assert!(rule.why_unknown(&Subject::new(&order))[0].ends_with("write tab.user_data.region"));
    /// # Ok::<(), aq_model::Error>(())
    /// ```
    pub fn why_unknown(&self, subject: &Subject<'_>) -> Vec<String> {
        reasons(self, subject).into_iter().map(|reason| reason.text).collect()
    }

    fn blame(&self, subject: &Subject<'_>, with_missing: bool) -> (Option<bool>, Vec<Reason>) {
        let mut walk = Walk::new(self, subject);
        let truth = walk.truth(&self.0.root);
        let mut blamed = std::mem::take(&mut walk.blamed);
        blamed.sort_by_key(|(_, fault)| fault.is_none());
        let mut reasons: Vec<Reason> = Vec::new();
        for (test, fault) in blamed.into_iter().take(MAX_EXPLAINED) {
            let found = match fault {
                Some(fault) => vec![walk.error(test, &fault)],
                None => walk.absences(test, with_missing),
            };
            for reason in found {
                if reasons.iter().all(|known| known.text != reason.text) {
                    reasons.push(reason);
                }
            }
        }
        reasons.sort_by_key(|reason| reason.kind);
        (truth, reasons)
    }
}

/// The rule's truth and, if more than a missing value is to blame for its being unknown, the surest
/// reason. It costs no more than [`matches`](Rule::matches) unless the rule is unknown.
pub fn judge(rule: &Rule, subject: &Subject<'_>) -> (Option<bool>, Option<Reason>) {
    let (truth, reasons) = rule.blame(subject, false);
    (truth, reasons.into_iter().next())
}

/// What [`Rule::why_unknown`] says, with the kind of each cause.
pub fn reasons(rule: &Rule, subject: &Subject<'_>) -> Vec<Reason> {
    rule.blame(subject, true).1
}

/// The first values that the rule reads, such as `tab.user_data.region is 'US'`.
pub fn values_read(rule: &Rule, subject: &Subject<'_>) -> Vec<String> {
    let mut evaluator = Evaluator::new(subject, rule.0.dialect);
    let show = |reference| {
        let Reference(place) = reference;
        let value = evaluator.value(place).ok().filter(|value| !value.is_null())?;
        Some(format!("{reference} is {value}"))
    };
    first_references(&rule.0.root).into_iter().filter_map(show).collect()
}

/// Tells a rule's text from the one that replaces it. It is stored, so this is FNV-1a and not the
/// standard library's hash, which may change.
pub fn digest(rule: &str) -> i64 {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    rule.bytes().fold(0xcbf2_9ce4_8422_2325, mix).cast_signed()
}

/// The first few different references of a rule.
pub(super) fn first_references(root: &Expr) -> Vec<Reference<'_>> {
    let mut first: Vec<Reference<'_>> = references(root).take(MAX_EXPLAINED).collect();
    let mut names = std::collections::HashSet::new();
    first.retain(|reference| names.insert(reference.to_string()));
    first.truncate(MAX_VALUES);
    first
}

struct Walk<'a> {
    evaluator: Evaluator<'a>,
    dialect: Dialect,
    blamed: Vec<Blamed<'a>>,
}

impl<'a> Walk<'a> {
    fn new(rule: &Rule, subject: &'a Subject<'a>) -> Self {
        let dialect = rule.0.dialect;
        let evaluator = Evaluator::new(subject, dialect);
        Self { evaluator, dialect, blamed: Vec::new() }
    }

    fn truth(&mut self, expr: &'a Expr) -> Option<bool> {
        match expr {
            Expr::Not(operand) => self.truth(operand).map(|truth| !truth),
            Expr::Junction(junction, operands) => {
                let before = self.blamed.len();
                let truth = join(*junction, operands, |it| Ok(self.truth(it))).unwrap_or(None);
                if truth == Some(*junction == Junction::Or) {
                    self.blamed.truncate(before);
                }
                truth
            }
            test => {
                let truth = self.evaluator.truth(test).unwrap_or(None);
                let fault = self.evaluator.forgiven.take();
                if truth.is_none() {
                    self.blamed.push((test, fault));
                }
                truth
            }
        }
    }

    fn error(&mut self, test: &'a Expr, fault: &Fault) -> Reason {
        let mut kind = if fault.is_other_body { ReasonKind::OtherBody } else { ReasonKind::Error };
        let Some(reference) = references(test).next() else {
            return Reason { kind, text: fault.to_string() };
        };
        let mut text = format!("in the test of {reference}, {fault}");
        if reference.0.is_field() && self.evaluator.value(reference.0).is_err() {
            if let Some(hint) = self.hint(reference) {
                text += &format!(", but {hint}");
                kind = ReasonKind::Error;
            } else if self.evaluator.subject.message.body().kind() == BodyKind::Xml {
                text += "; read XML with extractValue(tab.user_data, XPATH)";
            }
        }
        Reason { kind, text }
    }

    fn absences(&mut self, test: &'a Expr, with_missing: bool) -> Vec<Reason> {
        let mut reasons = Vec::new();
        for reference in references(test).take(MAX_EXPLAINED) {
            if !self.evaluator.value(reference.0).is_ok_and(|value| value.is_null()) {
                continue;
            }
            let (kind, mut text) = match self.hint(reference) {
                Some(hint) => {
                    (ReasonKind::Misplaced, format!("{}, but {hint}", reference.absence()))
                }
                None if with_missing => (ReasonKind::Missing, reference.absence()),
                None => continue,
            };
            text.extend(self.neighbours(reference, kind == ReasonKind::Missing));
            reasons.push(Reason { kind, text });
        }
        if with_missing && reasons.is_empty() {
            let text = match self.dialect {
                Dialect::Selector => {
                    "a test computes with a value that is not a number, divides by zero, or takes \
                     a value that is not a boolean for a condition"
                }
                _ => COMPARED_WITH_NULL,
            };
            reasons.push(Reason { kind: ReasonKind::Missing, text: text.to_owned() });
        }
        reasons
    }

    fn hint(&self, reference: Reference<'_>) -> Option<String> {
        let has_value = |place: &Expr| {
            let mut evaluator = Evaluator::new(self.evaluator.subject, self.dialect);
            evaluator.value(place).is_ok_and(|value| !value.is_null())
        };
        let mut alternatives = reference.alternatives(self.dialect).into_iter();
        alternatives.find(|other| has_value(&other.place)).map(|other| other.hint)
    }

    /// The names that the message has where the reference's is missing: those that differ from it only
    /// in case or, failing that and if `lists_any`, the first few.
    fn neighbours(&self, reference: Reference<'_>, lists_any: bool) -> Option<String> {
        let subject = self.evaluator.subject;
        let (name, mut names) = match reference.0 {
            Expr::Property(name) => (name, subject.message.properties().keys().cloned().collect()),
            Expr::Payload(steps) => last_object(subject, steps)?,
            _ => return None,
        };
        let sought = name.as_str().to_lowercase();
        let is_alike = |other: &String| other.to_lowercase() == sought;
        if names.iter().any(|other| other == name.as_str()) {
            return None;
        } else if names.iter().any(is_alike) {
            names.retain(is_alike);
        } else if !lists_any || names.is_empty() {
            return None;
        }
        let shown = names.iter().take(MAX_NAMES).map(|name| format!("{:?}", excerpt(name)));
        let more = if names.len() > MAX_NAMES { ", …" } else { "" };
        Some(format!(" (found: {}{more})", Vec::from_iter(shown).join(", ")))
    }
}

/// The step at which a path leaves the body, and the names of the object that it leaves.
fn last_object<'p>(
    subject: &Subject<'_>,
    steps: &'p [PathStep],
) -> Option<(&'p FieldName, Vec<String>)> {
    let (item, step) = (0..steps.len()).rev().find_map(|depth| {
        let item = subject.field(&steps[..depth], &[]).ok()?;
        (!matches!(item, Item::Other(Datum::Null))).then(|| (item, &steps[depth]))
    })?;
    let PathStep::Field(name) = step else { return None };
    let names = match item {
        Item::Json(node) if node.opens_with(b'{') => {
            node.children().step_by(2).filter_map(|key| Some(key.string()?.into_owned())).collect()
        }
        Item::Other(Datum::Composite(json)) => {
            serde_json::from_str::<BTreeMap<String, IgnoredAny>>(&json).ok()?.into_keys().collect()
        }
        _ => return None,
    };
    Some((name, names))
}
