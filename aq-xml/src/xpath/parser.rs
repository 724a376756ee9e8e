//! Compiles an expression, resolving its prefixes, variables and functions.

use super::ast::{
    Comparison, Expr, Guarded, Operator, Path, Predicate, Step, Type, Variable, Walk,
};
use super::functions::{self, NumberFunction};
use super::later_versions::{self, NEEDS_2_0};
use super::lexer::{self, Token};
use super::typed;
use crate::budget::with_stack;
use crate::error::{Error, ErrorKind, Result, bail, error, excerpt};
use crate::tree::{Axis, ExpandedName, NodeKind, NodeTest};
use crate::{Limits, chars};

/// The evaluator checks its stack once in this many levels of brackets.
const GUARD_INTERVAL: usize = 4;
/// A depth-first walk recurses for each step, so longer paths go step by step.
const MAX_WALKED_STEPS: usize = 8;

/// What the names in an expression mean.
pub(crate) trait Scope {
    fn namespace(&self, prefix: &str) -> Option<&str>;

    /// The namespace of element names that have no prefix.
    fn default_namespace(&self) -> &str {
        ""
    }

    /// Whether operators and functions have the meanings of XPath 2.0.
    fn is_typed(&self) -> bool {
        false
    }

    /// Where the scope wants to be told whether the part that is being parsed is evaluated.
    /// `None` there means sometimes.
    fn is_evaluated(&mut self) -> Option<&mut Option<bool>> {
        None
    }

    /// Whether `test` holds, if that is known before it runs.
    fn truth(&self, _test: &Expr) -> Option<bool> {
        None
    }

    fn variable(&mut self, name: &ExpandedName) -> Option<Variable>;

    /// Compiles a call of a function that is not XPath's own. Takes `arguments` if it knows it.
    fn function(&mut self, name: &ExpandedName, arguments: &mut Vec<Expr>) -> Result<Option<Expr>>;

    /// Decides what becomes of a call that cannot be compiled.
    fn failed_call(&mut self, _function: &ExpandedName, error: Error) -> Result<Expr> {
        Err(error)
    }
}

/// `and`, where `None` is unknown.
fn both(first: Option<bool>, second: Option<bool>) -> Option<bool> {
    if first == Some(false) || second == Some(false) { Some(false) } else { first.and(second) }
}

/// An error, with the offset in the expression that it is about.
pub(crate) type Located = (Error, usize);

pub(crate) fn parse(text: &str, scope: &mut dyn Scope, limits: &Limits) -> Result<Expr, Located> {
    run(text, scope, limits, Parser::expression)
}

/// Parses the paths of an XSLT pattern. Their steps are kept as written.
pub(crate) fn parse_pattern(
    text: &str,
    scope: &mut dyn Scope,
    limits: &Limits,
) -> Result<Vec<(Expr, Vec<Step>)>, Located> {
    run(text, scope, limits, |parser| {
        let mut paths = Vec::new();
        loop {
            if parser.peek() == Token::Symbol("(") {
                return Err(parser.unexpected().note(NEEDS_2_0));
            }
            paths.push(parser.raw_path()?);
            if !parser.eat("|") {
                return Ok(paths);
            }
        }
    })
}

fn run<'p, T>(
    text: &'p str,
    scope: &'p mut dyn Scope,
    limits: &Limits,
    read: impl FnOnce(&mut Parser<'p>) -> Result<T>,
) -> Result<T, Located> {
    let limit = limits.expression_bytes;
    if text.len() > limit {
        let error = error!(Limit, "an expression is longer than the limit of {limit} bytes");
        return Err((error.note("Limits::expression_bytes"), 0));
    }
    let mut parser = Parser {
        text,
        tokens: lexer::tokens(text),
        next: 0,
        scope,
        depth: 0,
        max_depth: limits.expression_depth,
        uses: Uses::default(),
    };
    read(&mut parser)
        .and_then(
            |all| if parser.peek() == Token::End { Ok(all) } else { Err(parser.unexpected()) },
        )
        .map_err(|error| (error, parser.offset()))
}

/// The parts of the context that the innermost predicate has used so far.
#[derive(Clone, Copy, Default)]
struct Uses {
    node: bool,
    position: bool,
    size: bool,
}

struct Parser<'p> {
    text: &'p str,
    tokens: Vec<(Token<'p>, usize)>,
    next: usize,
    scope: &'p mut dyn Scope,
    depth: usize,
    max_depth: usize,
    uses: Uses,
}

impl<'p> Parser<'p> {
    fn peek(&self) -> Token<'p> {
        self.tokens.get(self.next).map_or(Token::End, |&(token, _)| token)
    }

    fn offset(&self) -> usize {
        self.tokens.get(self.next).map_or(self.text.len(), |&(_, offset)| offset)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let found = self.peek() == Token::Symbol(symbol);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Error {
        let (before, rest) = self.text.split_at(self.offset());
        let error = match rest {
            "" => return error!(XPath, "the expression ends too soon"),
            _ if self.peek() == Token::Invalid && rest.starts_with(['"', '\'']) => {
                return error!(XPath, "a string has no closing quote");
            }
            _ => error!(XPath, "unexpected `{}`", excerpt(rest)),
        };
        if later_versions::has_syntax(before, rest) {
            return error.note(NEEDS_2_0).with_kind(ErrorKind::Unsupported);
        }
        error
    }

    /// Parses an expression inside brackets.
    fn nested(&mut self) -> Result<Expr> {
        self.depth += 1;
        if self.depth > self.max_depth {
            let limit = self.max_depth;
            bail!(
                Limit,
                "brackets nest deeper than the limit of {limit} (Limits::expression_depth)"
            );
        }
        let inner = with_stack(|| self.expression())?;
        let is_leaf = matches!(inner, Expr::Literal(_) | Expr::Number(_) | Expr::Variable(_));
        let needs_guard = self.depth.is_multiple_of(GUARD_INTERVAL) && !is_leaf;
        self.depth -= 1;
        Ok(if needs_guard {
            Expr::Guarded(inner.static_type(), Guarded(inner.into()))
        } else {
            inner
        })
    }

    fn expression(&mut self) -> Result<Expr> {
        self.list("or", Expr::Or, |this| this.list("and", Expr::And, Self::equality))
    }

    fn list(
        &mut self,
        separator: &str,
        join: fn(Vec<Expr>) -> Expr,
        operand: fn(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let first = operand(self)?;
        if self.peek() != Token::Symbol(separator) {
            return Ok(first);
        }
        let (mut operands, mut goes_on) = (vec![first], Some(true));
        while self.eat(separator) {
            if let Some(last) = operands.last().filter(|_| separator != "|") {
                let passes = self.scope.truth(last).map(|holds| holds == (separator == "and"));
                goes_on = both(goes_on, passes);
            }
            operands.push(self.evaluated_if(goes_on, operand)?);
        }
        Ok(join(operands))
    }

    /// Parses something that is not evaluated every time that the expression is.
    fn sometimes(&mut self, read: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        self.evaluated_if(None, read)
    }

    fn evaluated_if(
        &mut self,
        condition: Option<bool>,
        read: fn(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let outer = self.scope.is_evaluated().map(|it| std::mem::replace(it, both(*it, condition)));
        let inner = read(self);
        if let Some((current, outer)) = self.scope.is_evaluated().zip(outer) {
            *current = outer;
        }
        inner
    }

    /// Gives an operator, or a call of the function `name`, the meaning of the scope's version.
    fn adapt(&self, expression: Expr, name: &str) -> Result<Expr> {
        if self.scope.is_typed() { typed::adapt(expression, name) } else { Ok(expression) }
    }

    fn chain<O>(
        &mut self,
        operator: impl Fn(Token<'p>) -> Option<O>,
        join: fn(Box<Expr>, Vec<(O, Expr)>) -> Expr,
        operand: fn(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = operator(self.peek()) {
            self.next += 1;
            rest.push((operator, operand(self)?));
        }
        if rest.is_empty() { Ok(first) } else { self.adapt(join(first.into(), rest), "") }
    }

    fn equality(&mut self) -> Result<Expr> {
        self.chain(comparison_of(true), Expr::Compare, |this| {
            this.chain(comparison_of(false), Expr::Compare, Self::additive)
        })
    }

    fn additive(&mut self) -> Result<Expr> {
        self.chain(operator_of(true), Expr::Arithmetic, |this| {
            this.chain(operator_of(false), Expr::Arithmetic, Self::unary)
        })
    }

    fn unary(&mut self) -> Result<Expr> {
        let first = self.next;
        while self.peek() == Token::Operator(Operator::Subtract) {
            self.next += 1;
        }
        let signs = self.next - first;
        let operand = self.list("|", Expr::Union, Self::path)?;
        Ok(match signs {
            0 => operand,
            _ if self.scope.is_typed() => typed::sign(operand, signs % 2 == 1)?,
            _ if signs % 2 == 1 => Expr::Negate(operand.into()),
            _ => Expr::NumberCall(NumberFunction::Number, vec![operand]),
        })
    }

    fn path(&mut self) -> Result<Expr> {
        let (start, written) = self.raw_path()?;
        if written.is_empty() {
            return Ok(start);
        }
        let mut steps: Vec<Step> = Vec::with_capacity(written.len());
        for mut step in written {
            // `//name` needs one pass, unless a predicate counts among siblings.
            if step.axis == Axis::Child
                && step.predicates.is_empty()
                && steps.pop_if(|last| last.is_bare(Axis::DescendantOrSelf)).is_some()
            {
                step.axis = Axis::Descendant;
            }
            if !step.is_bare(Axis::Itself) {
                steps.push(step);
            }
        }
        if steps.is_empty() && start.static_type() == Type::Nodes {
            return Ok(start);
        }
        Ok(Expr::Path(Path { start, walk: classify(&steps), steps }.into()))
    }

    fn raw_path(&mut self) -> Result<(Expr, Vec<Step>)> {
        let mut steps = Vec::new();
        let start = if matches!(self.peek(), Token::Symbol("/" | "//")) {
            self.uses.node = true;
            let after = self.tokens.get(self.next + 1).map(|&(token, _)| token);
            if !after.is_some_and(starts_step) && self.eat("/") {
                return Ok((Expr::Root, steps));
            }
            Expr::Root
        } else if starts_step(self.peek()) {
            self.uses.node = true;
            steps.push(self.step()?);
            Expr::ContextNode
        } else {
            let primary = self.primary()?;
            let predicates = self.predicates()?;
            if self.scope.is_typed() && !predicates.is_empty() {
                typed::expect_nodes(&primary)?;
            }
            if predicates.is_empty() { primary } else { Expr::Filter(primary.into(), predicates) }
        };
        loop {
            if self.eat("//") {
                steps.push(Step::bare(Axis::DescendantOrSelf));
            } else if !self.eat("/") {
                return Ok((start, steps));
            }
            steps.push(self.step()?);
        }
    }

    fn step(&mut self) -> Result<Step> {
        let axis = match self.peek() {
            _ if self.eat(".") => return Ok(Step::bare(Axis::Itself)),
            _ if self.eat("..") => return Ok(Step::bare(Axis::Parent)),
            _ if self.eat("@") => Axis::Attribute,
            Token::Axis(name) => {
                let axis = axis_named(name)?;
                self.next += 1;
                axis
            }
            _ => Axis::Child,
        };
        let mut step = Step { test: self.node_test(axis.principal_kind())?, ..Step::bare(axis) };
        for predicate in self.predicates()? {
            match predicate {
                Predicate::Condition(it) if step.predicates.is_empty() => step.conditions.push(it),
                other => step.predicates.push(other),
            }
        }
        Ok(step)
    }

    fn node_test(&mut self, kind: NodeKind) -> Result<NodeTest> {
        let mut test = match self.peek() {
            Token::Name("*") => NodeTest::Kind(kind),
            Token::Name(name) => match name.strip_suffix(":*") {
                Some(prefix) => NodeTest::InNamespace(kind, self.namespace(prefix)?.into()),
                None if kind == NodeKind::Element && !name.contains(':') => {
                    NodeTest::Named(kind, ExpandedName::new(self.scope.default_namespace(), name))
                }
                None => NodeTest::Named(kind, self.expand(name)?),
            },
            Token::Call(name) => node_type(name).ok_or_else(|| self.unexpected())?,
            _ => return Err(self.unexpected()),
        };
        let is_call = matches!(self.peek(), Token::Call(_));
        self.next += 1;
        if is_call {
            if let NodeTest::Kind(kind @ NodeKind::ProcessingInstruction) = test
                && let Token::Literal(target) = self.peek()
            {
                test = NodeTest::Named(kind, ExpandedName::new("", target));
                self.next += 1;
            }
            self.expect(")")?;
        }
        Ok(test)
    }

    fn predicates(&mut self) -> Result<Vec<Predicate>> {
        let mut predicates = Vec::new();
        while self.eat("[") {
            let outer = std::mem::take(&mut self.uses);
            let inner = typed::without_integer_type(self.sometimes(Self::nested)?);
            let uses = std::mem::replace(&mut self.uses, outer);
            self.expect("]")?;
            let may_be_number = matches!(inner.static_type(), Type::Number | Type::Any);
            predicates.push(match inner {
                _ if !may_be_number && !uses.position && !uses.size => Predicate::Condition(inner),
                _ if !uses.node && !uses.position => Predicate::Constant(inner),
                _ => {
                    compared_position(inner).map_or_else(Predicate::Positional, Predicate::Constant)
                }
            });
        }
        Ok(predicates)
    }

    fn primary(&mut self) -> Result<Expr> {
        let primary = match self.peek() {
            Token::Literal(text) => Expr::Literal(text.into()),
            Token::Number(_) if self.scope.is_typed() => {
                let rest = &self.text[self.offset()..];
                typed::literal(&rest[..lexer::number_len(rest)])?
            }
            Token::Number(value) => Expr::Number(value),
            Token::Variable(name) => match self.scope.variable(&self.expand(name)?) {
                Some(variable) => Expr::Variable(variable),
                None => bail!(XPath, "the variable ${} is not declared", excerpt(name)),
            },
            Token::Call(name) => return self.call(name),
            _ => {
                self.expect("(")?;
                let inner = self.nested()?;
                return self.expect(")").map(|()| inner);
            }
        };
        self.next += 1;
        Ok(primary)
    }

    fn call(&mut self, written: &str) -> Result<Expr> {
        let (name, start) = (self.expand(written)?, self.next);
        self.next += 1;
        let mut arguments = Vec::new();
        while !self.eat(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.nested()?);
        }
        let end = std::mem::replace(&mut self.next, start);
        let call = self.resolve_call(&name, written, arguments);
        let call = call.or_else(|error| self.scope.failed_call(&name, error))?;
        self.next = end;
        Ok(call)
    }

    fn resolve_call(
        &mut self,
        name: &ExpandedName,
        written: &str,
        mut arguments: Vec<Expr>,
    ) -> Result<Expr> {
        match written {
            "position" => self.uses.position = true,
            "last" => self.uses.size = true,
            _ => self.uses.node |= !functions::depends_only_on_arguments(written, arguments.len()),
        }
        if let Some(call) = functions::compile(written, &mut arguments)? {
            return self.adapt(call, written);
        }
        self.scope.function(name, &mut arguments)?.ok_or_else(|| {
            let error = error!(Unsupported, "the function {}() is not available", excerpt(written));
            match &*name.uri {
                uri if later_versions::has_function(uri, &name.local) => error.note(NEEDS_2_0),
                "" => error.with_kind(ErrorKind::XPath),
                uri => error
                    .note(format!("in the namespace {}", excerpt(uri)))
                    .for_missing_function(name.to_string()),
            }
        })
    }

    fn namespace(&self, prefix: &str) -> Result<&str> {
        let uri = self.scope.namespace(prefix);
        uri.ok_or_else(|| error!(XPath, "the prefix `{}` is not declared", excerpt(prefix)))
    }

    fn expand(&self, name: &str) -> Result<ExpandedName> {
        Ok(match chars::split_qname(name) {
            Some(("", _)) | None => ExpandedName::new("", name),
            Some((prefix, local)) => ExpandedName::new(self.namespace(prefix)?, local),
        })
    }
}

impl Step {
    fn bare(axis: Axis) -> Self {
        Self { axis, test: NodeTest::Any, conditions: Vec::new(), predicates: Vec::new() }
    }
}

fn comparison_of(is_equality: bool) -> impl Fn(Token<'_>) -> Option<Comparison> {
    move |token| match token {
        Token::Comparison(it) if it.is_equality() == is_equality => Some(it),
        _ => None,
    }
}

fn operator_of(is_additive: bool) -> impl Fn(Token<'_>) -> Option<Operator> {
    move |token| match token {
        Token::Operator(it) if matches!(it, Operator::Add | Operator::Subtract) == is_additive => {
            Some(it)
        }
        _ => None,
    }
}

/// Turns `position() = 3` or `position() = last()` into its right side.
fn compared_position(predicate: Expr) -> Result<Expr, Expr> {
    let Expr::Compare(left, mut rest) = predicate else { return Err(predicate) };
    if matches!(*left, Expr::NumberCall(NumberFunction::Position, _))
        && let [(Comparison::Equal, Expr::Number(_) | Expr::NumberCall(NumberFunction::Last, _))] =
            rest[..]
        && let Some((_, right)) = rest.pop()
    {
        return Ok(right);
    }
    Err(Expr::Compare(left, rest))
}

/// Steps to the parent lead to one node. Any one step from there finds no node twice, and nor do
/// steps down one level after it.
fn classify(steps: &[Step]) -> Walk {
    let upward = steps.iter().take_while(|step| step.axis == Axis::Parent).count();
    let keeps_apart =
        |step: &Step| matches!(step.axis, Axis::Child | Axis::Attribute | Axis::Itself);
    let descends = |step: &Step| matches!(step.axis, Axis::Descendant | Axis::DescendantOrSelf);
    if steps.len() > MAX_WALKED_STEPS || steps.iter().any(|step| !step.predicates.is_empty()) {
        return Walk::Unfit;
    }
    let Some((first, rest)) = steps[upward..].split_first() else { return Walk::DocumentOrder };
    // These find no node inside another, so what is below them comes in order too.
    let is_flat = keeps_apart(first) || first.axis == Axis::FollowingSibling;
    match rest {
        [] if !first.axis.is_reverse() => Walk::DocumentOrder,
        [middle @ .., last]
            if is_flat
                && middle.iter().all(keeps_apart)
                && (keeps_apart(last) || descends(last)) =>
        {
            Walk::DocumentOrder
        }
        _ if rest.iter().all(keeps_apart) => Walk::AnyOrder,
        _ => Walk::Unfit,
    }
}

fn starts_step(token: Token<'_>) -> bool {
    match token {
        Token::Name(_) | Token::Axis(_) | Token::Symbol("." | ".." | "@") => true,
        Token::Call(name) => node_type(name).is_some(),
        _ => false,
    }
}

fn node_type(name: &str) -> Option<NodeTest> {
    Some(match name {
        "node" => NodeTest::Any,
        "text" => NodeTest::Kind(NodeKind::Text),
        "comment" => NodeTest::Kind(NodeKind::Comment),
        "processing-instruction" => NodeTest::Kind(NodeKind::ProcessingInstruction),
        _ => return None,
    })
}

fn axis_named(name: &str) -> Result<Axis> {
    Ok(match name {
        "ancestor" => Axis::Ancestor,
        "ancestor-or-self" => Axis::AncestorOrSelf,
        "attribute" => Axis::Attribute,
        "child" => Axis::Child,
        "descendant" => Axis::Descendant,
        "descendant-or-self" => Axis::DescendantOrSelf,
        "following" => Axis::Following,
        "following-sibling" => Axis::FollowingSibling,
        "namespace" => Axis::Namespace,
        "parent" => Axis::Parent,
        "preceding" => Axis::Preceding,
        "preceding-sibling" => Axis::PrecedingSibling,
        "self" => Axis::Itself,
        _ => bail!(XPath, "there is no axis `{}`", excerpt(name)),
    })
}
