//! The content of templates.

use std::collections::HashSet;

use super::expressions::concatenation;
use super::reach::{self, Unit};
use super::syntax::{Child, is_instruction, is_later_element};
use super::{Compiler, Element, index_of, later};
use crate::budget::with_stack;
use crate::chars;
use crate::error::{Error, ErrorKind, Result, error, excerpt};
use crate::tree::{Axis, NodeKind, NodeTest};
use crate::xpath::ast::Expr;
use crate::xpath::later_versions::NEEDS_2_0;
use crate::xpath::typed;
use crate::xslt::Reach;
use crate::xslt::document_calls::constant_binding;
use crate::xslt::program::{
    Action, Argument, Binding, Body, Branch, ComputedName, Instruction, Level, Numbering, Selected,
    Selection, Sort, Source, locate,
};

impl Compiler {
    pub(super) fn body(&mut self, element: &Element<'_>) -> Result<Body> {
        self.sequence(element, element.children()?)
    }

    /// Compiles some of the children of `parent`. Variables among them end with the last.
    pub(super) fn sequence(
        &mut self,
        parent: &Element<'_>,
        children: Vec<Child<'_>>,
    ) -> Result<Body> {
        let outer_locals = self.locals.len();
        let mut body = Body::new();
        for child in children {
            let (element, action) = match &child {
                Child::Text(text) => (parent, self.text(text, false)),
                Child::Element(element) if element.is("fallback") => continue,
                Child::Element(element) => (element, with_stack(|| self.action(element))),
            };
            let action = action.map_err(|error| locate(error, element.node))?;
            body.push(Instruction { place: element.place(), action });
        }
        self.locals.truncate(outer_locals);
        Ok(body)
    }

    fn text(&mut self, text: &str, unescaped: bool) -> Result<Action> {
        self.account(text.len() / 8)?;
        Ok(Action::ValueOf { value: Expr::Literal(text.into()), unescaped })
    }

    fn action(&mut self, element: &Element<'_>) -> Result<Action> {
        self.account(16)?;
        self.program.is_later |= element.is_later();
        let outer_locals = self.locals.len();
        match self.checked_action(element) {
            Err(error) if error.kind() == ErrorKind::Unsupported && element.is_later() => {
                self.locals.truncate(outer_locals);
                // What follows may refer to the variable.
                if element.is("variable") {
                    self.declare_local(element, None)?;
                }
                Ok(Action::Fail(self.defer(element, error)))
            }
            action => action,
        }
    }

    fn checked_action(&mut self, element: &Element<'_>) -> Result<Action> {
        match (element.xslt_name(), element.node.namespace_uri()) {
            (Some(name), _) if is_instruction(name) => {
                element.check_attributes().and_then(|()| self.instruction(name, element))
            }
            // A processor of the declared version would run the instruction, not its fallback.
            (Some(name), _) if element.is_later() && is_later_element(name) => {
                Err(element.misplaced())
            }
            (Some(_), _) if element.is_forwards() => self.fallback(element, element.misplaced()),
            (Some(_), _) => Err(element.misplaced()),
            (None, Some(uri)) if element.context.extensions.contains(&uri) => {
                let name = excerpt(element.node.name());
                let error = error!(Unsupported, "the extension element <{name}> is not available");
                self.fallback(element, error)
            }
            (None, _) => Ok(Action::LiteralElement(self.literal_element(element)?.into())),
        }
    }

    /// The `xsl:fallback` children of an unknown instruction, or else `error` when it is reached.
    fn fallback(&mut self, element: &Element<'_>, error: Error) -> Result<Action> {
        let mut fallback: Option<Body> = None;
        for child in element.children()? {
            if let Child::Element(child) = child
                && child.is("fallback")
            {
                fallback.get_or_insert_default().extend(self.body(&child)?);
            }
        }
        let run = |otherwise| Action::Choose { branches: Vec::new(), otherwise };
        Ok(fallback.map_or_else(|| Action::Fail(self.defer(element, error)), run))
    }

    fn instruction(&mut self, name: &str, element: &Element<'_>) -> Result<Action> {
        let is_later = element.is_later();
        if matches!(name, "value-of" | "copy-of" | "number" | "apply-imports") {
            if is_later
                && matches!(name, "value-of" | "apply-imports")
                && element.expect_empty().is_err()
            {
                return Err(error!(
                    Unsupported,
                    "content in <{}>: {NEEDS_2_0}",
                    element.node.name()
                ));
            }
            element.expect_empty()?;
        }
        let unescaped = || Ok(element.yes_or_no("disable-output-escaping")?.unwrap_or(false));
        Ok(match name {
            "text" => match &element.children()?[..] {
                [] => self.text("", unescaped()?)?,
                [Child::Text(text)] => self.text(text, unescaped()?)?,
                _ => return Err(element.error("may contain only text")),
            },
            "value-of" => {
                let value = match is_later {
                    true => self.selected_text(element)?.unwrap_or(Expr::Literal("".into())),
                    false => self.required_expression(element, "select")?,
                };
                Action::ValueOf { value, unescaped: unescaped()? }
            }
            "element" => Action::Element {
                name: self.computed_name(element)?,
                attribute_sets: self.used_attribute_sets(element, "")?,
                body: self.body(element)?,
            },
            "attribute" => Action::Attribute {
                name: self.computed_name(element)?,
                value: self.text_content(element)?,
            },
            "comment" => Action::Comment(self.text_content(element)?),
            "processing-instruction" => Action::ProcessingInstruction {
                name: self.template_value(element, element.required("name")?)?.into(),
                data: self.text_content(element)?,
            },
            "copy" => Action::Copy {
                attribute_sets: self.used_attribute_sets(element, "")?,
                body: self.body(element)?,
            },
            "copy-of" => {
                Action::CopyOf { select: self.required_expression(element, "select")?, is_later }
            }
            "apply-templates" => self.apply_templates(element)?,
            "apply-imports" => Action::ApplyImports,
            "call-template" => self.call_template(element)?,
            "for-each" => {
                let select = self.required_expression(element, "select")?;
                if is_later {
                    typed::expect_nodes(&select)?;
                }
                let nodes = selected(select);
                let (sorts, rest) = element.split_leading("sort")?;
                let selection = Selection { nodes, sorts: self.sorts(&sorts)? }.into();
                Action::ForEach { selection, body: self.sequence(element, rest)? }
            }
            "if" => {
                Action::Choose { branches: vec![self.branch(element)?.0], otherwise: Body::new() }
            }
            "choose" => self.choose(element)?,
            "variable" => {
                let value = self.binding(element)?;
                Action::Variable { slot: self.declare_local(element, Some(&value))?, value }
            }
            "number" => Action::Number(self.numbering(element)?.into()),
            "message" => Action::Message {
                terminates: element.yes_or_no("terminate")?.unwrap_or(false),
                body: self.body(element)?,
            },
            _ => return Err(element.misplaced()),
        })
    }

    fn computed_name(&mut self, element: &Element<'_>) -> Result<Box<ComputedName>> {
        Ok(Box::new(ComputedName {
            name: self.template_value(element, element.required("name")?)?,
            namespace: self.optional_template_value(element, "namespace")?,
        }))
    }

    /// Content that yields a string. Where it is only text and values, it becomes an expression.
    fn text_content(&mut self, element: &Element<'_>) -> Result<Source> {
        if element.is_later()
            && let Some(text) = self.selected_text(element)?
        {
            return Ok(Source::Select(text));
        }
        let body = self.body(element)?;
        if !body.iter().all(|it| matches!(it.action, Action::ValueOf { .. })) {
            return Ok(Source::Content(body));
        }
        let values =
            body.into_iter().filter_map(|mut instruction| match instruction.take_action() {
                Action::ValueOf { value, .. } => Some(value),
                _ => None,
            });
        Ok(Source::Select(concatenation(values.collect())))
    }

    pub(super) fn binding(&mut self, element: &Element<'_>) -> Result<Binding> {
        let source = match self.optional_expression(element, "select")? {
            Some(select) => {
                let has_content = |_| element.error("may have `select` or content, but not both");
                element.expect_empty().map_err(has_content)?;
                Source::Select(select)
            }
            None => match element.children()? {
                children if children.is_empty() => {
                    Source::Select(match later::required_value(element)? {
                        Some(failure) => failure,
                        None if element.is_later() && element.attribute("as").is_some() => {
                            Expr::Union(Vec::new())
                        }
                        None => Expr::Literal("".into()),
                    })
                }
                children => Source::Content(self.sequence(element, children)?),
            },
        };
        let declared = later::declared_type(element, &source)?;
        Ok(Binding { place: element.place(), source, declared })
    }

    /// Brings a variable or a parameter into scope, and returns its slot. Only a variable has
    /// a `binding` that always holds.
    pub(super) fn declare_local(
        &mut self,
        element: &Element<'_>,
        binding: Option<&Binding>,
    ) -> Result<usize> {
        let name = element.name()?;
        // Later versions allow this.
        if self.locals.contains(&name) && !element.is_forwards() {
            return Err(element.error(format_args!("declares ${name} twice in one template")));
        }
        let text = binding.and_then(|it| constant_binding(it, &self.local_constants));
        self.local_constants.truncate(self.locals.len());
        self.local_constants.push(text);
        let value = binding.and_then(|it| self.bound_value(it, element.node));
        self.values.locals.truncate(self.locals.len());
        self.values.locals.push(value);
        self.locals.push(name);
        self.frame_size = self.frame_size.max(self.locals.len());
        Ok(self.locals.len() - 1)
    }

    fn apply_templates(&mut self, element: &Element<'_>) -> Result<Action> {
        let (sorts, others): (Vec<_>, Vec<_>) =
            element.child_elements()?.into_iter().partition(|child| child.is("sort"));
        let nodes =
            self.optional_expression(element, "select")?.map_or(Selected::Children, selected);
        let mode = self.mode(element)?;
        self.uses.add(Unit::Mode(mode), element.context.reach.min(Reach::PerNode));
        Ok(Action::ApplyTemplates {
            selection: Selection { nodes, sorts: self.sorts(&sorts)? }.into(),
            mode,
            arguments: self.arguments(&others)?,
        })
    }

    fn call_template(&mut self, element: &Element<'_>) -> Result<Action> {
        let name = element.name()?;
        let Some(&template) = self.named_templates.get(&name) else {
            return Err(
                element.error(format_args!("calls `{name}`, but no template has that name"))
            );
        };
        self.uses.add(Unit::Template(template), element.context.reach);
        let passed = element.child_elements()?;
        let arguments = self.arguments(&passed)?;
        if element.is_later() {
            self.check_passed(element, template, &passed)?;
        }
        Ok(Action::CallTemplate { template, arguments })
    }

    fn arguments(&mut self, elements: &[Element<'_>]) -> Result<Vec<Argument>> {
        let mut seen = HashSet::new();
        let compile = |element: &Element<'_>| {
            if !element.is("with-param") {
                return Err(element.misplaced());
            }
            element.check_attributes()?;
            let name = index_of(&mut self.param_names, element.name()?);
            if !seen.insert(name) {
                return Err(element.error(format_args!("passes ${} twice", element.name()?)));
            }
            Ok(Argument { name, value: self.binding(element)? })
        };
        elements.iter().map(compile).collect()
    }

    fn sorts(&mut self, elements: &[Element<'_>]) -> Result<Vec<Sort>> {
        let compile = |element: &Element<'_>| {
            element.check_attributes()?;
            element.expect_empty()?;
            Ok(Sort {
                place: element.place(),
                key: self.optional_expression(element, "select")?.unwrap_or(Expr::ContextNode),
                is_later: element.is_later(),
                lang: self.optional_template_value(element, "lang")?,
                data_type: self.choice(element, "data-type", ["text", "number"])?,
                order: self.choice(element, "order", ["ascending", "descending"])?,
                case_order: self.choice(element, "case-order", ["lower-first", "upper-first"])?,
            })
        };
        elements.iter().map(compile).collect()
    }

    /// An attribute value template with two possible values. A fixed value is checked now.
    fn choice(
        &mut self,
        element: &Element<'_>,
        name: &str,
        values: [&str; 2],
    ) -> Result<Option<Expr>> {
        let expected = format!("`{}` or `{}`", values[0], values[1]);
        let is_valid = |value: &str| {
            value.contains('{')
                || values.contains(&value)
                || (name == "data-type" && value.contains(':'))
        };
        match element.optional(name, &expected, |value| is_valid(value).then_some(()))? {
            Some(()) => self.optional_template_value(element, name),
            None => Ok(None),
        }
    }

    /// Also returns whether the test holds, if that is known.
    fn branch(&mut self, element: &Element<'_>) -> Result<(Branch, Option<bool>)> {
        let test = self.required_expression(element, "test")?;
        let truth = self.truth(&test, element.node);
        let body = self.body(&element.at_most(reach::of_branch(truth)))?;
        Ok((Branch { place: element.place(), test, body }, truth))
    }

    fn choose(&mut self, element: &Element<'_>) -> Result<Action> {
        let (mut branches, mut otherwise, mut rest) = (Vec::new(), None, Reach::Always);
        for child in element.child_elements()? {
            let child = child.at_most(rest);
            match child.xslt_name() {
                Some("when") if otherwise.is_none() => {
                    let (branch, truth) = self.branch(&child)?;
                    rest = rest.min(reach::of_branch(truth.map(|holds| !holds)));
                    branches.push(branch);
                }
                Some("otherwise") if otherwise.is_none() => otherwise = Some(self.body(&child)?),
                _ => return Err(child.misplaced()),
            }
            child.check_attributes()?;
        }
        if branches.is_empty() {
            return Err(element.error("needs at least one `when`"));
        }
        Ok(Action::Choose { branches, otherwise: otherwise.unwrap_or_default() })
    }

    fn numbering(&mut self, element: &Element<'_>) -> Result<Numbering> {
        let level =
            element.optional(
                "level",
                "`single`, `multiple` or `any`",
                |value| match chars::trim(value) {
                    "single" => Some(Level::Single),
                    "multiple" => Some(Level::Multiple),
                    "any" => Some(Level::Any),
                    _ => None,
                },
            )?;
        let format = self.optional_template_value(element, "format")?;
        if let Some(Expr::Literal(picture)) = format.as_ref().filter(|_| element.is_later()) {
            later::check_number_format(picture)?;
        }
        Ok(Numbering {
            is_later: element.is_later(),
            value: self.optional_expression(element, "value")?,
            level: level.unwrap_or(Level::Single),
            count: element.attribute("count").map(|it| self.pattern(element, it)).transpose()?,
            from: element.attribute("from").map(|it| self.pattern(element, it)).transpose()?,
            format,
            lang: self.optional_template_value(element, "lang")?,
            letter_value: self.choice(element, "letter-value", ["traditional", "alphabetic"])?,
            grouping_separator: self.optional_template_value(element, "grouping-separator")?,
            grouping_size: self.optional_template_value(element, "grouping-size")?,
        })
    }
}

/// Recognises `node()` and `@* | node()`.
fn selected(select: Expr) -> Selected {
    let is = |operand: &Expr, axis: Axis, test: NodeTest| match operand {
        Expr::Path(path) if matches!(path.start, Expr::ContextNode) => {
            matches!(&path.steps[..], [step] if step.axis == axis && step.test == test && !step.has_predicates())
        }
        _ => false,
    };
    let is_children = |operand: &Expr| is(operand, Axis::Child, NodeTest::Any);
    let is_attributes = |it: &Expr| is(it, Axis::Attribute, NodeTest::Kind(NodeKind::Attribute));
    match &select {
        Expr::Union(both)
            if both.len() == 2
                && both.iter().any(is_children)
                && both.iter().any(is_attributes) =>
        {
            Selected::AttributesAndChildren
        }
        _ if is_children(&select) => Selected::Children,
        _ => Selected::Expression(select),
    }
}
