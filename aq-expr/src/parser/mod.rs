//! The parser of every dialect. This file has its state and the operators.

mod operand;
mod reference;
#[cfg(feature = "xml")]
mod xml;

use std::fmt::Display;

use aq_model::ext::check_limit;
use aq_model::{Error, ErrorKind, Limits, Result};

use super::ast::{Comparison, Dialect, Expr, Junction, Operator, Pattern, Program, Test};
use super::datum::{Datum, excerpt};
use super::lexer::{self, Kind, Parsed, Token};
use super::like::LikePattern;
use super::path::PathStep;

/// No limit allows a higher tree than this, so that parsing, evaluating and dropping it fit in a
/// thread's stack even in an unoptimised build.
const MAX_HEIGHT: usize = 640;

pub(super) fn parse(source: &str, dialect: Dialect, limits: &Limits) -> Result<Program> {
    parse_with_each(source, dialect, 0, limits)
}

/// Allows each path up to `most_each` of `[*]`.
pub(super) fn parse_with_each(
    source: &str,
    dialect: Dialect,
    most_each: usize,
    limits: &Limits,
) -> Result<Program> {
    let (root, reads_body, leading_path) = Parser::run(source, dialect, limits, |parser| {
        parser.most_each = most_each;
        let root = match dialect {
            Dialect::Mapping => parser.expression(Level::Or)?,
            _ if parser.peek().kind == Kind::End => Expr::Literal(Datum::Bool(true)),
            _ => parser.condition(Level::Or)?,
        };
        parser.expect_end("an operator or the end")?;
        Ok((root, parser.reads_body, std::mem::take(&mut parser.leading_path)))
    })?;
    Ok(Program { source: source.to_owned(), dialect, root, reads_body, leading_path })
}

pub(super) fn parse_path(source: &str, limits: &Limits) -> Result<Vec<PathStep>> {
    Parser::run(source, Dialect::Mapping, limits, |parser| {
        parser.most_each = usize::MAX;
        let mut steps = Vec::new();
        if !parser.peek().is("[") {
            steps.push(PathStep::Field(parser.field_name()?));
        }
        let steps = parser.path_steps(steps)?;
        parser.expect_end("'.', '[' or the end (put an unusual name in double quotes)")?;
        Ok(steps)
    })
}

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Or,
    And,
    Not,
    Test,
    Sum,
    Product,
    Operand,
}

struct Parser<'s> {
    source: &'s str,
    tokens: Vec<Token<'s>>,
    next: usize,
    dialect: Dialect,
    reads_body: bool,
    most_each: usize,
    leading_path: Vec<PathStep>,
    /// The brackets, calls, `CASE`s and prefix operators that are open, and their limit.
    nesting: usize,
    max_nesting: usize,
    #[cfg(feature = "xml")]
    xml_limits: aq_xml::Limits,
    /// How many calls of `expression` are under way.
    depth: usize,
    /// The depth of the lowest leaf of the innermost of those calls.
    height: usize,
}

impl<'s> Parser<'s> {
    fn run<T>(
        source: &'s str,
        dialect: Dialect,
        limits: &Limits,
        parse: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Result<T> {
        let length = "the length of the expression in bytes";
        check_limit(length, source.len(), "expression_bytes", limits.expression_bytes)?;
        let mut parser = Self {
            source,
            tokens: lexer::tokenize(source, dialect).map_err(|error| *error)?,
            next: 0,
            dialect,
            reads_body: false,
            most_each: 0,
            leading_path: Vec::new(),
            nesting: 0,
            max_nesting: limits.expression_depth,
            #[cfg(feature = "xml")]
            xml_limits: limits.for_xml(),
            depth: 0,
            height: 0,
        };
        parse(&mut parser).map_err(|error| *error)
    }

    fn is_selector(&self) -> bool {
        self.dialect == Dialect::Selector
    }

    fn token(&self, index: usize) -> &Token<'s> {
        &self.tokens[index.min(self.tokens.len() - 1)]
    }

    fn peek(&self) -> &Token<'s> {
        self.token(self.next)
    }

    fn accept(&mut self, text: &str) -> bool {
        let found = self.peek().is(text);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.accept(text) { Ok(()) } else { Err(self.expected(format_args!("'{text}'"))) }
    }

    fn expect_end(&self, wanted: &str) -> Parsed<()> {
        if self.peek().kind == Kind::End { Ok(()) } else { Err(self.expected(wanted)) }
    }

    fn expected(&self, wanted: impl Display) -> Box<Error> {
        let token = self.peek();
        let found = match token.kind {
            Kind::End => "the end".into(),
            Kind::Text | Kind::QuotedName => excerpt(token.text),
            _ => format!("'{}'", excerpt(token.text)).into(),
        };
        self.error(self.next, format_args!("expected {wanted}, found {found}"))
    }

    fn error(&self, token: usize, problem: impl Display) -> Box<Error> {
        lexer::error_at(self.source, self.token(token).offset, problem)
    }

    fn check_nesting(&self, nesting: usize) -> Parsed<()> {
        let what = "the nesting of the expression";
        check_limit(what, nesting, "expression_depth", self.max_nesting)?;
        if nesting.max(self.height) <= MAX_HEIGHT {
            return Ok(());
        }
        let message = format!(
            "the expression has over {MAX_HEIGHT} levels of operators and brackets, which is past \
             what any value of Limits::expression_depth allows"
        );
        Err(Box::new(Error::new(ErrorKind::LimitExceeded, message)))
    }

    fn open(&mut self) -> Parsed<()> {
        self.nesting += 1;
        self.check_nesting(self.nesting)
    }

    /// Parses operands joined by operators that bind at least as tightly as `loosest`.
    fn expression(&mut self, loosest: Level) -> Parsed<Expr> {
        let (start, outer_height) = (self.next, self.height);
        self.depth += 1;
        self.height = self.depth;
        self.check_nesting(self.nesting)?;
        let negated = loosest <= Level::Not && self.peek().is("NOT");
        let mut left = if negated { self.negation() } else { self.operand() }?;
        let mut built = if negated { Level::Not } else { Level::Operand };
        while let Some(level) = self.operator_level().filter(|&l| loosest <= l && l < built) {
            self.height += 1;
            self.check_nesting(self.nesting)?;
            left = match level {
                Level::Or | Level::And => self.junction(left, start, level),
                Level::Test => self.test(left, start),
                _ => self.chain(left, level),
            }?;
            built = level;
        }
        self.depth -= 1;
        self.height = self.height.max(outer_height);
        Ok(left)
    }

    fn condition(&mut self, loosest: Level) -> Parsed<Expr> {
        let start = self.next;
        self.expression(loosest).and_then(|expr| self.require_condition(expr, start))
    }

    fn require_condition(&self, expr: Expr, start: usize) -> Parsed<Expr> {
        match expr {
            Expr::Literal(Datum::Bool(_) | Datum::Null) => Ok(expr),
            Expr::Literal(_) | Expr::Header(_) | Expr::Signed { .. } | Expr::Chain(..) => {
                // What stopped the operand is more likely the mistake than the operand is.
                let next = self.peek();
                if next.kind == Kind::End || [")", "AND", "OR", "THEN"].iter().any(|t| next.is(t)) {
                    return Err(self.error(start, "expected a condition, found a plain value"));
                }
                Err(self.expected("a comparison"))
            }
            #[cfg(feature = "xml")]
            Expr::Xml(_) => Err(self.expected("a comparison, such as = 1 after existsNode")),
            _ => Ok(expr),
        }
    }

    fn operator_level(&self) -> Option<Level> {
        let token = self.peek();
        match self.operator() {
            Some(Operator::Multiply | Operator::Divide) => Some(Level::Product),
            Some(_) => Some(Level::Sum),
            None if token.is("OR") => Some(Level::Or),
            None if token.is("AND") => Some(Level::And),
            None if self.comparison().is_some() => Some(Level::Test),
            None => {
                let keywords = ["IS", "NOT", "BETWEEN", "IN", "LIKE"];
                keywords.iter().any(|keyword| token.is(keyword)).then_some(Level::Test)
            }
        }
    }

    fn operator(&self) -> Option<Operator> {
        Some(match self.peek().text {
            "+" => Operator::Add,
            "-" => Operator::Subtract,
            "*" => Operator::Multiply,
            "/" => Operator::Divide,
            "||" => Operator::Concatenate,
            _ => return None,
        })
    }

    fn comparison(&self) -> Option<Comparison> {
        Some(match self.peek().text {
            "=" => Comparison::Equal,
            "<>" | "!=" | "^=" => Comparison::NotEqual,
            "<" => Comparison::Less,
            "<=" => Comparison::LessOrEqual,
            ">" => Comparison::Greater,
            ">=" => Comparison::GreaterOrEqual,
            _ => return None,
        })
    }

    /// Parses what follows a prefix operator, which with a bracket after it is one level, not two.
    fn prefixed(&mut self, level: Level) -> Parsed<Expr> {
        self.next += 1;
        let nesting = self.nesting;
        if !self.peek().is("(") {
            self.open()?;
        }
        let operand =
            if level == Level::Not { self.condition(level) } else { self.expression(level) };
        self.nesting = nesting;
        operand
    }

    fn negation(&mut self) -> Parsed<Expr> {
        self.prefixed(Level::Not).map(|operand| Expr::Not(Box::new(operand)))
    }

    fn junction(&mut self, first: Expr, start: usize, level: Level) -> Parsed<Expr> {
        let (junction, keyword, tighter) = match level {
            Level::Or => (Junction::Or, "OR", Level::And),
            _ => (Junction::And, "AND", Level::Not),
        };
        let mut operands = vec![self.require_condition(first, start)?];
        while self.accept(keyword) {
            operands.push(self.condition(tighter)?);
        }
        Ok(Expr::Junction(junction, operands))
    }

    fn chain(&mut self, first: Expr, level: Level) -> Parsed<Expr> {
        let tighter = if level == Level::Sum { Level::Product } else { Level::Operand };
        let mut rest = Vec::new();
        while let Some(operator) = self.operator().filter(|_| self.operator_level() == Some(level))
        {
            self.next += 1;
            rest.push((operator, self.expression(tighter)?));
        }
        Ok(Expr::Chain(Box::new(first), rest))
    }

    fn test(&mut self, operand: Expr, start: usize) -> Parsed<Expr> {
        let is_name = self.next == start + 1 && !matches!(operand, Expr::Literal(_));
        let test = if let Some(comparison) = self.comparison() {
            self.next += 1;
            self.compared(comparison).map(|only| Test::Compare(Junction::And, vec![only]))
        } else {
            self.keyword_test(start, is_name)
        };
        test.and_then(|test| self.finish_test(operand, start, test))
    }

    fn finish_test(&self, operand: Expr, start: usize, test: Test) -> Parsed<Expr> {
        let is_unordered =
            |expr: &Expr| matches!(expr, Expr::Literal(Datum::Text(_) | Datum::Bool(_)));
        if let Test::Compare(_, comparisons) = &test
            && self.is_selector()
            && comparisons.iter().any(|(comparison, right)| {
                comparison.is_ordering() && (is_unordered(&operand) || is_unordered(right))
            })
        {
            let problem = "expected numbers: a selector has only = and <> for strings and booleans";
            return Err(self.error(start, problem));
        }
        self.check_quotes(start)?;
        Ok(Expr::Test(Box::new(operand), Box::new(test)))
    }

    fn compared(&mut self, comparison: Comparison) -> Parsed<(Comparison, Expr)> {
        self.expression(Level::Sum).map(|right| (comparison, right))
    }

    fn keyword_test(&mut self, start: usize, is_name: bool) -> Parsed<Test> {
        let is_null_test = self.accept("IS");
        let negated = self.accept("NOT");
        if !is_null_test && self.accept("BETWEEN") {
            self.between(negated)
        } else if self.is_selector() && !is_name {
            Err(self.error(start, "expected an identifier before IN, LIKE or IS"))
        } else if is_null_test {
            self.expect("NULL").map(|()| Test::IsNull { negated })
        } else if self.accept("IN") {
            self.list(negated)
        } else if self.accept("LIKE") {
            self.like(negated)
        } else {
            Err(self.expected("BETWEEN, IN or LIKE"))
        }
    }

    fn between(&mut self, negated: bool) -> Parsed<Test> {
        let low = self.compared(Comparison::GreaterOrEqual.negated_if(negated))?;
        self.expect("AND")?;
        let high = self.compared(Comparison::LessOrEqual.negated_if(negated))?;
        Ok(Test::Compare(Junction::And.negated_if(negated), vec![low, high]))
    }

    fn list(&mut self, negated: bool) -> Parsed<Test> {
        self.expect("(")?;
        self.open()?;
        let mut items = Vec::new();
        while items.is_empty() || self.accept(",") {
            items.push((Comparison::Equal.negated_if(negated), self.string_or_sum()?));
        }
        self.close(")").map(|()| Test::Compare(Junction::Or.negated_if(negated), items))
    }

    fn close(&mut self, text: &str) -> Parsed<()> {
        self.nesting -= 1;
        self.expect(text)
    }

    /// An item of `IN` or a pattern, for which a selector allows only a string.
    fn string_or_sum(&mut self) -> Parsed<Expr> {
        if self.is_selector() {
            self.string().map(|text| Expr::Literal(Datum::text(text)))
        } else {
            self.expression(Level::Sum)
        }
    }

    fn string(&mut self) -> Parsed<String> {
        let token = *self.peek();
        if token.kind != Kind::Text {
            return Err(self.expected("a string in single quotes"));
        }
        self.next += 1;
        Ok(token.unquoted())
    }

    fn like(&mut self, negated: bool) -> Parsed<Test> {
        let start = self.next;
        let pattern = self.string_or_sum().and_then(|text| self.pattern(text, start));
        pattern.map(|pattern| Test::Like { pattern, negated })
    }

    fn pattern(&mut self, text: Expr, start: usize) -> Parsed<Pattern> {
        let mut escape = None;
        if self.accept("ESCAPE") {
            let at = self.next;
            let wrong_length = "expected exactly one character after ESCAPE";
            escape = Some(self.string()?.parse().map_err(|_| self.error(at, wrong_length))?);
        }
        match text {
            Expr::Literal(Datum::Text(text)) => LikePattern::with_escape(&text, escape)
                .map(Pattern::Fixed)
                .map_err(|fault| self.error(start, fault)),
            text => Ok(Pattern::Computed { text, escape }),
        }
    }
}
