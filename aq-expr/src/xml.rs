//! `existsNode`, `extract` and `extractValue`: XPath on a body, or on text that holds XML.

use std::borrow::Cow;
use std::time::Instant;

use aq_model::BodyKind;
use aq_xml::{Document, Limits, Node, NodeKind, Parser, Value, XPath};

use super::ast::Expr;
use super::datum::{Datum, Fault, Outcome};
use super::decimal::Decimal;
use super::eval::Evaluator;

pub(super) struct Query {
    pub(super) operand: Expr,
    pub(super) xpath: XPath,
    pub(super) wanted: Wanted,
    /// For the documents that it parses.
    pub(super) limits: Limits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    /// 1 or 0.
    Presence,
    /// Elements as markup, and other nodes as their text.
    Fragment,
    /// The text of one node.
    Text,
    /// The text of one node, as a number.
    Number,
}

impl Query {
    pub(super) fn evaluate<'a>(&'a self, evaluator: &mut Evaluator<'a>) -> Outcome<Datum<'a>> {
        let subject = evaluator.subject;
        let is_body = matches!(&self.operand, Expr::Payload(steps) if steps.is_empty());
        let datum = match subject.message.body().kind() {
            BodyKind::Xml | BodyKind::Text | BodyKind::Bytes if is_body => {
                self.ask(subject.xml(self.limits)?, subject.deadline)
            }
            _ => {
                let operand = evaluator.value(&self.operand)?;
                if operand.is_null() {
                    return Ok(Datum::Null);
                }
                let text =
                    operand.as_str().ok_or_else(|| operand.is_not("XML").of_other_body(is_body))?;
                evaluator.budget.spend(text.len())?;
                self.ask(&parse(text, self.limits, subject.deadline)?, subject.deadline)
            }
        }?;
        evaluator.budget.spend(datum.owned_bytes()).map(|()| datum)
    }

    fn ask(&self, document: &Document, deadline: Option<Instant>) -> Outcome<Datum<'static>> {
        let root = document.root();
        let found = match deadline.map(|end| end.saturating_duration_since(Instant::now())) {
            Some(left) => self.xpath.evaluate_within(root, left),
            None if self.wanted == Wanted::Presence => self.xpath.matches(root).map(Value::from),
            None => self.xpath.evaluate(root),
        };
        let found = found.map_err(|error| fault("the XPath failed", &error))?;
        let text = match (self.wanted, &found) {
            (Wanted::Presence, _) => return Ok(Datum::integer(found.to_boolean())),
            (_, Value::Nodes(nodes)) if nodes.is_empty() => return Ok(Datum::Null),
            (Wanted::Fragment, Value::Nodes(nodes)) => fragment(nodes)?.into(),
            (_, Value::Nodes(nodes)) if nodes.len() > 1 => {
                let (xpath, count) = (self.xpath.as_str(), nodes.len());
                return Err(Fault::new(format!("{xpath:.80} finds {count} nodes, not one")));
            }
            _ => found.to_text(),
        };
        match (self.wanted, text.trim()) {
            (Wanted::Number, "") => Ok(Datum::Null),
            (Wanted::Number, digits) => Decimal::parse(digits)
                .map(Datum::Number)
                .ok_or_else(|| Datum::text(digits).is_not("a number")),
            _ => Ok(Datum::text(text.into_owned())),
        }
    }
}

/// Nodes inside one another are each written whole, so the size needs a bound of its own.
fn fragment(nodes: &[Node<'_>]) -> Outcome<String> {
    let (mut text, mut room) = (String::new(), super::budget::Copies::new());
    for node in nodes {
        let part = match node.kind() {
            NodeKind::Text | NodeKind::Attribute | NodeKind::Namespace => node.string_value(),
            _ => Cow::Owned(node.to_xml()),
        };
        room.spend(part.len())?;
        text.push_str(&part);
    }
    Ok(text)
}

pub(super) fn parse(
    text: &str,
    mut limits: Limits,
    deadline: Option<Instant>,
) -> Outcome<Document> {
    if let Some(deadline) = deadline {
        limits = limits.time(deadline.saturating_duration_since(Instant::now()));
    }
    let parsed = Parser::new().limits(limits).parse_str(text);
    parsed.map_err(|error| fault("the text is not well-formed XML", &error))
}

fn fault(what: &str, error: &aq_xml::Error) -> Fault {
    match error.kind() {
        aq_xml::ErrorKind::Limit => Fault::past_limit(error.to_string()),
        _ => Fault::new(format!("{what}: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use crate::{Rule, Subject};
    use aq_model::Message;

    #[test]
    fn all_the_rules_of_a_subject_read_one_tree() {
        let message = Message::xml("<a/>").unwrap();
        let subject = Subject::new(&message);
        let other = aq_xml::Document::parse_str("<b/>").unwrap();
        assert!(subject.xml.set(Ok(Box::new(other))).is_ok());
        for rule in ["tab.user_data.existsNode('/b') = 1", "extract(user_data, '/*') = '<b/>'"] {
            assert!(Rule::parse(rule, &Default::default()).unwrap().matches(&subject), "{rule}");
        }
    }
}
