//! Attributes that hold XPath: expressions, patterns and attribute value templates.

use super::reach::{self, Unit};
use super::{Compiler, Element};
use crate::Value;
use crate::error::{Error, ErrorKind, Result, bail, error, excerpt};
use crate::tree::{Axis, ExpandedName, Node};
use crate::xpath::ast::{Expr, Step, Variable};
use crate::xpath::functions::{BooleanFunction, StringFunction, complete_arguments};
use crate::xpath::later_versions::NEEDS_2_0;
use crate::xpath::parser::{self, Scope};
use crate::xpath::typed::{self, Parameter};
use crate::xslt::decimal::Picture;
use crate::xslt::later_picture::LaterPicture;
use crate::xslt::library::{self, Function, Question};
use crate::xslt::program::{self, Call, PathPattern, Pattern, Prepared, locate};
use crate::xslt::{Reach, availability, document_calls};

/// The names that are in scope at one element.
struct Names<'s, 'd> {
    compiler: &'s mut Compiler,
    element: &'s Element<'d>,
    /// Whether a local variable or `current()` has been used.
    is_volatile: bool,
    /// Whether the part that is being parsed is evaluated, if that is the same every time.
    is_evaluated: Option<bool>,
}

impl Scope for Names<'_, '_> {
    fn namespace(&self, prefix: &str) -> Option<&str> {
        self.element.node.lookup_namespace(prefix)
    }

    fn default_namespace(&self) -> &str {
        self.element.context.default_namespace
    }

    fn is_typed(&self) -> bool {
        self.element.is_later()
    }

    fn is_evaluated(&mut self) -> Option<&mut Option<bool>> {
        Some(&mut self.is_evaluated)
    }

    fn truth(&self, test: &Expr) -> Option<bool> {
        self.compiler.truth(test, self.element.node)
    }

    fn variable(&mut self, name: &ExpandedName) -> Option<Variable> {
        if let Some(slot) = self.compiler.locals.iter().rposition(|local| local == name) {
            self.is_volatile = true;
            return Some(Variable::Local(slot));
        }
        let (index, reach) = (*self.compiler.globals.get(name)?, self.reach());
        self.compiler.uses.add(Unit::Global(index), reach);
        Some(Variable::Global(index))
    }

    fn function(&mut self, name: &ExpandedName, arguments: &mut Vec<Expr>) -> Result<Option<Expr>> {
        let program = &mut self.compiler.program;
        if program.declared_functions.contains(name) {
            bail!(Unsupported, "{}() is an <xsl:function>: {NEEDS_2_0}", excerpt(&name.local));
        }
        if let Some(function) = program.extensions.get(name) {
            program.calls_extensions = true;
            return Ok(Some(Expr::ExtensionCall(function.clone(), std::mem::take(arguments))));
        }
        let Some((function, arity, result)) = library::lookup(name) else { return Ok(None) };
        let given = arguments.len();
        complete_arguments(&name.local, arity, arguments)?;
        // A date that is left out is the present, and not the context node.
        if let Function::Dates(_) = function {
            arguments.truncate(given);
        }
        self.is_volatile |= matches!(function, Function::Current);
        if let Function::Ask(question) = function
            && let Some(answer) = self.answer(question, &arguments[0])?
        {
            return Ok(Some(answer));
        }
        if let (Function::Document, [name, base @ ..]) = (function, &arguments[..]) {
            self.note_document(name, base);
        }
        let is_later = self.is_typed();
        let prepared = self.prepare(function, arguments).transpose()?.unwrap_or(Prepared::Nothing);
        let mut arguments = std::mem::take(arguments);
        if is_later {
            arguments = typed_arguments(function, &name.local, arguments)?;
        }
        let calls = &mut self.compiler.program.calls;
        calls.push(Call { place: self.element.place(), function, prepared, is_later });
        Ok(Some(Expr::HostCall(calls.len() - 1, result, arguments)))
    }

    fn failed_call(&mut self, function: &ExpandedName, error: Error) -> Result<Expr> {
        let (reach, function) = (self.reach(), Some(function.clone()));
        Ok(Expr::Fail(self.compiler.defer_call(self.element, reach, function, error)))
    }
}

/// The arguments of one of XSLT's own functions, checked as XSLT 2.0 does.
fn typed_arguments(function: Function, name: &str, arguments: Vec<Expr>) -> Result<Vec<Expr>> {
    let check = |(index, value)| {
        let parameter = match (function, index) {
            (Function::GenerateId, _) | (Function::Document, 1) => Parameter::OptionalNode,
            (Function::FormatNumber, 0) => Parameter::OptionalNumber,
            (Function::FormatNumber | Function::UnparsedEntityUri, _) | (Function::Key, 0) => {
                Parameter::String
            }
            _ => return Ok(value),
        };
        typed::argument(parameter, &format!("{name}()"), value)
    };
    arguments.into_iter().enumerate().map(check).collect()
}

impl Names<'_, '_> {
    fn reach(&self) -> Reach {
        self.element.context.reach.min(reach::of_branch(self.is_evaluated))
    }

    /// The answer as a constant, if the name that is asked about is known.
    fn answer(&mut self, question: Question, name: &Expr) -> Result<Option<Expr>> {
        let (node, is_later) = (self.element.node, self.is_typed());
        let name = self.compiler.value(name, node);
        let name = name.and_then(|name| program::expand(&name.to_text(), node).ok());
        if let Question::Function = question {
            self.compiler.uses.tests_computed_name |= name.is_none();
            self.compiler.uses.tested.extend(name.clone());
        }
        let Some(name) = name else { return Ok(None) };
        let answer = availability::answer(&self.compiler.program, question, &name, node, is_later)?;
        Ok(Some(match answer {
            Value::Boolean(true) => Expr::BooleanCall(BooleanFunction::True, Vec::new()),
            Value::Boolean(false) => Expr::BooleanCall(BooleanFunction::False, Vec::new()),
            Value::Number(number) => Expr::Number(number),
            text => Expr::Literal(text.to_text().into()),
        }))
    }

    /// Keeps what a call of `document()` tells about the files that the stylesheet needs.
    fn note_document(&mut self, name: &Expr, base: &[Expr]) {
        let reach = self.reach();
        let Compiler { program, uses, local_constants, .. } = &mut *self.compiler;
        let is_base_known = matches!(base, [] | [Expr::Root | Expr::ContextNode]);
        uses.document_units.push(uses.unit);
        program.document_calls.push(document_calls::Call {
            place: self.element.place(),
            name: document_calls::constant(name, local_constants).filter(|_| is_base_known),
            is_literal: matches!(name, Expr::Literal(_)) && base.is_empty(),
            is_beside_source: !base.is_empty(),
            reach,
        });
    }

    /// Looks up literal arguments ahead of time. Under XSLT 1.0, faults in them are reported
    /// when the call is made.
    fn prepare(&self, function: Function, arguments: &[Expr]) -> Option<Result<Prepared>> {
        let program = &self.compiler.program;
        let expand = |name: &str| program::expand(name, self.element.node).ok();
        let (picture, symbols) = match (function, arguments) {
            (Function::Key, [Expr::Literal(name), _]) => {
                return program.key_names.get(&expand(name)?).map(|key| Ok(Prepared::Key(*key)));
            }
            (Function::FormatNumber, [_, Expr::Literal(picture)]) => {
                (picture, &program.default_decimal_format)
            }
            (Function::FormatNumber, [_, Expr::Literal(picture), Expr::Literal(name)]) => {
                (picture, program.decimal_formats.get(&expand(name)?)?)
            }
            _ => return None,
        };
        if self.is_typed() {
            let picture = LaterPicture::parse(picture, symbols);
            return Some(picture.map(|picture| Prepared::LaterPicture(picture.into())));
        }
        Picture::parse(picture, symbols).ok().map(|picture| Ok(Prepared::Picture(picture.into())))
    }
}

fn in_attribute(error: Error, attribute: Node<'_>) -> Error {
    let remark = format!("in {}=\"{}\"", excerpt(attribute.name()), excerpt(attribute.value()));
    locate(error.note(remark), attribute)
}

impl Compiler {
    /// Compiles `text`, which is the value of `attribute` or a part of it.
    fn expression(
        &mut self,
        element: &Element<'_>,
        attribute: Node<'_>,
        text: &str,
    ) -> Result<Expr> {
        self.account(text.len())?;
        let limits = *self.budget.limits();
        let mut names =
            Names { compiler: self, element, is_volatile: false, is_evaluated: Some(true) };
        match parser::parse(text, &mut names, &limits).map_err(|it| in_attribute(it.0, attribute)) {
            Err(error) if element.is_forwards() && error.kind() != ErrorKind::Limit => {
                let error = self.defer(element, error);
                Ok(self.version_test(element, text).unwrap_or(Expr::Fail(error)))
            }
            result => result,
        }
    }

    /// A test such as `system-property('xsl:version') >= 2`, which is an error in later versions.
    /// XSLT 1.0 prescribes it for forwards compatibility, so it gets that version's answer, though
    /// `Stylesheet::check_version` refuses it.
    fn version_test(&mut self, element: &Element<'_>, text: &str) -> Option<Expr> {
        if !element.is_later() || !text.contains("system-property") {
            return None;
        }
        let (element, limits) = (&element.in_version_1(), *self.budget.limits());
        let mut names =
            Names { compiler: self, element, is_volatile: false, is_evaluated: Some(false) };
        let test = parser::parse(text, &mut names, &limits).ok()?;
        (matches!(test, Expr::Compare(..)) && names.truth(&test).is_some()).then_some(test)
    }

    pub(super) fn optional_expression(
        &mut self,
        element: &Element<'_>,
        name: &str,
    ) -> Result<Option<Expr>> {
        element.attribute(name).map(|it| self.expression(element, it, it.value())).transpose()
    }

    pub(super) fn required_expression(
        &mut self,
        element: &Element<'_>,
        name: &str,
    ) -> Result<Expr> {
        let attribute = element.required(name)?;
        self.expression(element, attribute, attribute.value())
    }

    pub(super) fn pattern(
        &mut self,
        element: &Element<'_>,
        attribute: Node<'_>,
    ) -> Result<Pattern> {
        self.account(attribute.value().len())?;
        let limits = *self.budget.limits();
        let mut names =
            Names { compiler: self, element, is_volatile: false, is_evaluated: Some(true) };
        let paths = parser::parse_pattern(attribute.value(), &mut names, &limits);
        let is_stable = !names.is_volatile;
        paths
            .map_err(|(error, _)| error)
            .and_then(|paths| {
                paths.into_iter().map(|it| self.path_pattern(it, is_stable)).collect()
            })
            .map_err(|error| in_attribute(error, attribute))
    }

    fn path_pattern(
        &self,
        (anchor, steps): (Expr, Vec<Step>),
        is_stable: bool,
    ) -> Result<PathPattern> {
        match &anchor {
            Expr::ContextNode | Expr::Root | Expr::Id(_) => {}
            Expr::HostCall(call, ..)
                if matches!(self.program.calls[*call].function, Function::Key) => {}
            _ => bail!(XPath, "a pattern must start with a step, `/`, id() or key()"),
        }
        let (mut segments, mut segment) = (Vec::new(), Vec::new());
        let count = steps.len();
        for (step, position) in steps.into_iter().zip(1..) {
            if step.is_bare(Axis::DescendantOrSelf) && position < count {
                segments.push(std::mem::take(&mut segment));
            } else if matches!(step.axis, Axis::Child | Axis::Attribute) {
                segment.push(step);
            } else {
                bail!(XPath, "a pattern may use only the child and attribute axes, and `//`");
            }
        }
        segments.push(segment);
        Ok(PathPattern { anchor, segments, is_stable })
    }

    /// Compiles an attribute value template into one expression.
    pub(super) fn template_value(
        &mut self,
        element: &Element<'_>,
        attribute: Node<'_>,
    ) -> Result<Expr> {
        let fail = |problem: &str| in_attribute(error!(XPath, "{problem}"), attribute);
        let (mut parts, mut literal, mut rest) = (Vec::new(), String::new(), attribute.value());
        self.account(rest.len())?;
        while let Some(at) = rest.find(['{', '}']) {
            literal.push_str(&rest[..at]);
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                literal.push_str(brace);
                rest = after;
                continue;
            }
            if brace == "}" {
                return Err(fail("a `}` that closes no expression must be written `}}`"));
            }
            let end = closing_brace(after).ok_or_else(|| fail("a `{` is never closed"))?;
            if !literal.is_empty() {
                parts.push(Expr::Literal(std::mem::take(&mut literal).into()));
            }
            let value = self.expression(element, attribute, &after[..end])?;
            parts.push(if element.is_later() { typed::joined(value, None) } else { value });
            rest = &after[end + 1..];
        }
        literal.push_str(rest);
        if !literal.is_empty() {
            parts.push(Expr::Literal(literal.into()));
        }
        Ok(concatenation(parts))
    }

    pub(super) fn optional_template_value(
        &mut self,
        element: &Element<'_>,
        name: &str,
    ) -> Result<Option<Expr>> {
        element.attribute(name).map(|attribute| self.template_value(element, attribute)).transpose()
    }
}

/// An expression whose string value is those of `parts`, joined.
pub(super) fn concatenation(mut parts: Vec<Expr>) -> Expr {
    if parts.len() > 1 {
        return Expr::StringCall(StringFunction::Concat, parts);
    }
    parts.pop().unwrap_or(Expr::Literal("".into()))
}

/// The offset of the first `}` outside quotes.
fn closing_brace(text: &str) -> Option<usize> {
    let mut quote = None;
    text.bytes().position(|byte| {
        match (quote, byte) {
            (None, b'"' | b'\'') => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            _ => {}
        }
        quote.is_none() && byte == b'}'
    })
}
