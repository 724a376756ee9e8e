//! Names of headers, properties and parts of the payload.

use std::fmt::Display;

use aq_model::Error;

use super::Parser;
use crate::ast::{Dialect, Expr};
use crate::datum::excerpt;
use crate::header::Header;
use crate::lexer::{Kind, Parsed};
use crate::path::{FieldName, PathStep, count_each};

/// Oracle's error for an invalid identifier.
const ORA_INVALID_IDENTIFIER: u32 = 904;
/// Taken for properties, these would quietly be NULL.
const CLOCKS: &[&str] =
    &["sysdate", "systimestamp", "current_date", "current_timestamp", "localtimestamp"];
const XML_FUNCTIONS: &[&str] = &["existsNode", "extract", "extractValue"];

impl Parser<'_> {
    pub(super) fn reference(&mut self) -> Parsed<Expr> {
        let start = self.next;
        let aliases: &[&str] = match self.dialect {
            Dialect::Selector => return Ok(self.selector_identifier()),
            Dialect::Rule => &["tab"],
            Dialect::Condition => &["tab", "qtview"],
            Dialect::Mapping => &["source"],
        };
        let before_dot = |parser: &Self| parser.token(parser.next + 1).is(".");
        let qualified = before_dot(self) && aliases.iter().any(|alias| self.accept(alias));
        self.next += usize::from(qualified);
        if self.accept("user_data") {
            self.reads_body = true;
            let steps = self.path_steps(Vec::new())?;
            if count_each(&steps) > count_each(&self.leading_path) {
                self.leading_path.clone_from(&steps);
            }
            return self.xml_methods(Expr::Payload(steps));
        }
        if before_dot(self) && self.accept("properties") {
            self.next += 1;
            return self.field_name().map(Expr::Property);
        }
        let (word, has_fields) = (*self.peek(), before_dot(self));
        let name = self.field_name()?;
        match Header::named(word.text, self.dialect, qualified) {
            Some(header) => Ok(Expr::Header(header)),
            None if qualified || has_fields => {
                let at = if qualified { start + 2 } else { start };
                let (name, alias) = (excerpt(word.text), aliases[0]);
                let problem = format_args!(
                    "{name} is not known here; expected a header such as {alias}.priority, \
                     {alias}.user_data.FIELD or {alias}.properties.NAME"
                );
                Err(self.unknown(at, problem))
            }
            None if CLOCKS.iter().any(|clock| word.is(clock)) => {
                let problem = "expressions have no clock; expected a time such as \
                               TIMESTAMP '2026-01-31 12:00:00'";
                Err(self.unknown(start, problem))
            }
            None => Ok(Expr::Property(name)),
        }
    }

    fn selector_identifier(&mut self) -> Expr {
        let token = self.peek();
        let name =
            if token.kind == Kind::QuotedName { token.unquoted() } else { token.text.into() };
        self.next += 1;
        Header::named(&name, Dialect::Selector, false).map_or_else(
            || Expr::Property(FieldName { text: name.as_str().into(), exact: true }),
            Expr::Header,
        )
    }

    /// In a selector, `region = "EU"` is far more often a string in the wrong quotes than a
    /// comparison of two properties, and it would quietly match nothing. The test starts at `start`
    /// and has just been read.
    pub(super) fn check_quotes(&self, start: usize) -> Parsed<()> {
        let [left, operator, right] = [0, 1, 2].map(|offset| self.token(start + offset));
        let is_doubtful = self.is_selector()
            && self.next == start + 3
            && (left.kind, right.kind) == (Kind::Word, Kind::QuotedName)
            && (operator.is("=") || operator.is("<>"))
            && !(left.is("TRUE") || left.is("FALSE"));
        if !is_doubtful {
            return Ok(());
        }
        let problem = format_args!(
            "expected a string in single quotes, found the name {}; to compare two properties, \
             put both names in double quotes",
            excerpt(right.text)
        );
        Err(self.error(start + 2, problem))
    }

    pub(super) fn field_name(&mut self) -> Parsed<FieldName> {
        let token = self.peek();
        let name = match token.kind {
            Kind::Word => FieldName { text: token.text.into(), exact: false },
            Kind::QuotedName => FieldName { text: token.unquoted().into(), exact: true },
            _ => return Err(self.expected("a name")),
        };
        self.next += 1;
        Ok(name)
    }

    /// Adds each `.name` and `[index]` that follows.
    pub(super) fn path_steps(&mut self, mut steps: Vec<PathStep>) -> Parsed<Vec<PathStep>> {
        loop {
            if self.at_xml_method() {
                return Ok(steps);
            } else if self.accept(".") {
                steps.push(PathStep::Field(self.field_name()?));
                if self.peek().is("(") {
                    return Err(self.unknown_function(self.next - 1));
                }
            } else if self.peek().is("[") && self.token(self.next + 1).is("*") {
                if count_each(&steps) == self.most_each {
                    let problem =
                        "expected an index: [*] needs a [*] of its own in a mapping's field";
                    return Err(self.error(self.next + 1, problem));
                }
                steps.push(PathStep::Each);
                self.next += 2;
                self.expect("]")?;
            } else if self.accept("[") {
                let index = self.peek().text.parse();
                steps.push(PathStep::Index(index.map_err(|_| self.expected("an index from 0"))?));
                self.next += 1;
                self.expect("]")?;
            } else {
                return Ok(steps);
            }
            self.check_nesting(steps.len())?;
        }
    }

    pub(super) fn is_xml_function(&self, at: usize) -> bool {
        self.token(at + 1).is("(") && XML_FUNCTIONS.iter().any(|name| self.token(at).is(name))
    }

    pub(super) fn at_xml_method(&self) -> bool {
        self.peek().is(".") && self.is_xml_function(self.next + 1)
    }

    #[cfg(not(feature = "xml"))]
    pub(super) fn xml_function(&mut self) -> Parsed<Expr> {
        Err(self.error(self.next, "expressions read XML only with the feature \"xml\""))
    }

    #[cfg(not(feature = "xml"))]
    fn xml_methods(&mut self, operand: Expr) -> Parsed<Expr> {
        if self.at_xml_method() { self.xml_function() } else { Ok(operand) }
    }

    pub(super) fn unknown_function(&self, at: usize) -> Box<Error> {
        let name = excerpt(self.token(at).text);
        self.unknown(at, format_args!("{name} is not a known function"))
    }

    fn unknown(&self, at: usize, problem: impl Display) -> Box<Error> {
        Box::new(self.error(at, problem).with_ora(ORA_INVALID_IDENTIFIER))
    }
}
