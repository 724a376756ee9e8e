//! The parts of a message that a condition reads, and what its author may have meant instead.

use std::fmt;

use super::ast::{Dialect, Expr, Pattern, Test};
use super::datum::excerpt;
use super::header::Header;
use super::path::{FieldName, PathStep};

/// A header, a property or a part of the body. It displays as an explanation names it.
#[derive(Clone, Copy)]
pub(super) struct Reference<'a>(pub(super) &'a Expr);

/// Another place, which shows a mistake if it has a value while the reference has none.
pub(super) struct Alternative {
    pub(super) place: Expr,
    /// What follows "…is missing or null, but".
    pub(super) hint: String,
}

/// The references in an expression, in the order of its text. An XPath call counts as one.
pub(super) fn references(expr: &Expr) -> impl Iterator<Item = Reference<'_>> {
    let mut pending = vec![expr];
    std::iter::from_fn(move || {
        loop {
            let (expr, start) = (pending.pop()?, pending.len());
            match expr {
                Expr::Header(_) | Expr::Property(_) | Expr::Payload(_) => {
                    return Some(Reference(expr));
                }
                #[cfg(feature = "xml")]
                Expr::Xml(_) => return Some(Reference(expr)),
                Expr::Literal(_) => {}
                Expr::Not(operand) | Expr::Signed { operand, .. } => pending.push(operand),
                Expr::Junction(_, operands) | Expr::Call(_, operands) => pending.extend(operands),
                Expr::Test(operand, test) => {
                    pending.push(operand);
                    match &**test {
                        Test::Compare(_, rights) => pending.extend(rights.iter().map(|it| &it.1)),
                        Test::Like { pattern: Pattern::Computed { text, .. }, .. } => {
                            pending.push(text);
                        }
                        Test::Like { .. } | Test::IsNull { .. } => {}
                    }
                }
                Expr::Chain(first, rest) => {
                    pending.push(first);
                    pending.extend(rest.iter().map(|it| &it.1));
                }
                Expr::Case(case) => {
                    pending.extend(&case.operand);
                    pending.extend(case.branches.iter().flat_map(|(when, then)| [when, then]));
                    pending.extend(&case.otherwise);
                }
            }
            pending[start..].reverse();
        }
    })
}

impl Reference<'_> {
    /// What to say if it has no value.
    pub(super) fn absence(self) -> String {
        match self.0 {
            Expr::Header(_) => format!("{self} is not set"),
            Expr::Payload(steps) if steps.is_empty() => {
                format!("{self} is null, as it is for an empty, bytes or XML body")
            }
            Expr::Property(_) | Expr::Payload(_) => format!("{self} is missing or null"),
            _ => format!("{self} finds nothing"),
        }
    }

    /// Where else the value may be, the likeliest place first.
    pub(super) fn alternatives(self, dialect: Dialect) -> Vec<Alternative> {
        let in_body = |name: &FieldName| {
            let steps = vec![PathStep::Field(in_any_case(name))];
            let hint = match dialect {
                Dialect::Selector => "the body has that field, which a selector cannot read".into(),
                _ => format!("the body has that field; write {}", Path(&steps)),
            };
            Alternative { place: Expr::Payload(steps), hint }
        };
        let as_property = |name: &FieldName| {
            let name = in_any_case(name);
            let hint = match dialect {
                Dialect::Selector => "the message has a property of that name".into(),
                _ => format!("the message has that property; write tab.properties.{}", Name(&name)),
            };
            Alternative { place: Expr::Property(name), hint }
        };
        let in_other_case = |place| Alternative {
            place,
            hint: "the message has it under a name that differs only in case".into(),
        };
        let mut all = Vec::new();
        match self.0 {
            Expr::Property(name) => {
                all.extend(name.exact.then(|| in_other_case(Expr::Property(in_any_case(name)))));
                all.push(in_body(name));
            }
            Expr::Payload(steps) => {
                if steps.iter().any(|step| matches!(step, PathStep::Field(name) if name.exact)) {
                    let loosened = steps.iter().map(|step| match step {
                        PathStep::Field(name) => PathStep::Field(in_any_case(name)),
                        step => step.clone(),
                    });
                    all.push(in_other_case(Expr::Payload(loosened.collect())));
                }
                if let [PathStep::Field(name)] = &steps[..] {
                    all.push(as_property(name));
                }
            }
            Expr::Header(header) => {
                let name = FieldName { text: header_name(*header, dialect).into(), exact: false };
                all.extend([as_property(&name), in_body(&name)]);
            }
            _ => {}
        }
        all
    }
}

/// Only a plain word can be written without quotes, and so match in any case.
fn in_any_case(name: &FieldName) -> FieldName {
    FieldName { text: name.text.clone(), exact: name.exact && !is_word(&name.text) }
}

fn is_word(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

fn header_name(header: Header, dialect: Dialect) -> &'static str {
    match (header, dialect) {
        (Header::Correlation, Dialect::Selector) => "JMSCorrelationID",
        (Header::MessageType, Dialect::Selector) => "JMSType",
        (Header::Priority | Header::JmsPriority, _) => "priority",
        (Header::Correlation, _) => "correlation",
        (Header::Sender, _) => "sender_name",
        (Header::GroupKey, _) => "group_key",
        (Header::MessageType, _) => "message_type",
        (Header::JmsTimestamp, _) => "JMSTimestamp",
        (Header::JmsMessageId, _) => "JMSMessageID",
        (Header::JmsDeliveryMode, _) => "JMSDeliveryMode",
        (Header::JmsGroupId, _) => aq_model::ext::jms::GROUP_ID,
        (Header::Column(_), _) => "of the queue",
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Expr::Header(header) => write!(f, "the header {}", header_name(*header, Dialect::Rule)),
            Expr::Property(name) => write!(f, "the property {:?}", excerpt(name.as_str())),
            Expr::Payload(steps) => Path(steps).fmt(f),
            #[cfg(feature = "xml")]
            Expr::Xml(query) => write!(f, "the XPath {}", excerpt(query.xpath.as_str())),
            _ => f.write_str("a value"),
        }
    }
}

struct Path<'a>(&'a [PathStep]);

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tab.user_data")?;
        self.0.iter().try_for_each(|step| match step {
            PathStep::Field(name) => write!(f, ".{}", Name(name)),
            PathStep::Index(index) => write!(f, "[{index}]"),
            PathStep::Each => f.write_str("[*]"),
        })
    }
}

/// A name as a rule spells it.
struct Name<'a>(&'a FieldName);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = excerpt(self.0.as_str());
        if self.0.exact { write!(f, "\"{}\"", text.replace('"', "\"\"")) } else { text.fmt(f) }
    }
}
