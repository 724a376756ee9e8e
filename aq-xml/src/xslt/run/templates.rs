//! Chooses and calls templates.

use std::ops::Range;

use super::Runtime;
use crate::error::{Result, bail};
use crate::tree::{Node, NodeKind, NodeTest};
use crate::xpath::eval::{Environment, Focus};
use crate::xslt::program::{Action, Argument, Instruction, Rule, Selected, Selection};

/// What the built-in rule for elements applies templates to.
static CHILDREN: Selection = Selection { nodes: Selected::Children, sorts: Vec::new() };

impl<'a> Runtime<'a> {
    pub(super) fn apply_templates(
        &mut self,
        selection: &'a Selection,
        mode: usize,
        arguments: &'a [Argument],
        at: &Focus<'a>,
    ) -> Result<()> {
        self.with_arguments(arguments, at, |this, given| {
            this.for_each(selection, at, |this, item| this.apply(item, mode, given.clone()))
        })
    }

    /// Evaluates `arguments`, and passes `work` their place in `self.arguments`.
    #[inline]
    pub(super) fn with_arguments(
        &mut self,
        arguments: &'a [Argument],
        at: &Focus<'a>,
        work: impl FnOnce(&mut Self, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let start = self.arguments.len();
        for argument in arguments {
            self.budget.spend(1)?;
            let value = self.bind(&argument.value, at)?;
            self.arguments.push((argument.name, value));
        }
        work(self, start..start + arguments.len())?;
        self.arguments.truncate(start);
        Ok(())
    }

    /// Runs the best rule for the context node.
    #[inline]
    pub(super) fn apply(&mut self, at: &Focus<'a>, mode: usize, given: Range<usize>) -> Result<()> {
        let rule = self.find_rule(at.node, mode, 0..usize::MAX)?;
        self.follow(rule, mode, given, at)
    }

    pub(super) fn apply_imports(&mut self, at: &Focus<'a>) -> Result<()> {
        let Some(Rule { mode, precedence, .. }) = self.rule else {
            bail!(Evaluation, "xsl:apply-imports needs a template rule, and xsl:for-each has none");
        };
        let rule = self.find_rule(at.node, *mode, precedence.lowest_imported..precedence.own)?;
        self.follow(rule, *mode, 0..0, at)
    }

    /// Runs `rule`, or else the built-in one.
    #[inline]
    fn follow(
        &mut self,
        rule: Option<&'a Rule>,
        mode: usize,
        given: Range<usize>,
        at: &Focus<'a>,
    ) -> Result<()> {
        match (rule, at.node.kind()) {
            // Most nodes that the identity template meets are text, and need no call.
            (Some(rule), NodeKind::Text) if self.only_copies(rule) => self.out.copy_leaf(at.node),
            (Some(rule), _) => {
                let outer = self.rule.replace(rule);
                self.invoke(rule.template, given, at)?;
                self.rule = outer;
                Ok(())
            }
            (None, NodeKind::Root | NodeKind::Element) => {
                // XSLT 2.0's built-in rule passes its parameters on.
                let given = if self.program.is_later { given } else { 0..0 };
                let apply =
                    |this: &mut Self, child: &Focus<'a>| this.apply(child, mode, given.clone());
                self.nested(|this| this.deeper(|this| this.for_each(&CHILDREN, at, apply)))
            }
            (None, NodeKind::Text | NodeKind::Attribute) => self.out.text(at.node.value(), false),
            (None, _) => Ok(()),
        }
    }

    #[inline]
    fn only_copies(&self, rule: &Rule) -> bool {
        let template = &self.program.templates[rule.template];
        matches!(
            (&template.params[..], &template.body[..]),
            ([], [Instruction { action: Action::Copy { .. }, .. }])
        )
    }

    #[inline]
    fn find_rule(
        &mut self,
        node: Node<'a>,
        mode: usize,
        precedences: Range<usize>,
    ) -> Result<Option<&'a Rule>> {
        let (program, kind) = (self.program, node.kind());
        let mode = &program.modes[mode];
        let mut general = &mode.by_kind[kind as usize][..];
        let mut named = &[][..];
        if matches!(kind, NodeKind::Element | NodeKind::Attribute | NodeKind::ProcessingInstruction)
        {
            let (names, name) = (node.document().names(), node.name_id());
            let found =
                mode.by_name.find(names.entry(name).expanded_hash, |it| names.is(name, &it.0));
            named = found.map_or(&[], |(_, rules)| rules);
        }
        loop {
            let next = match (named, general) {
                ([a, ..], [b, ..]) if b < a => general.split_off_first(),
                ([], _) => general.split_off_first(),
                _ => named.split_off_first(),
            };
            let Some(rule) = next.map(|&index| &program.rules[index]) else { return Ok(None) };
            let matches =
                match rule.path.last_step().filter(|_| rule.is_one_test).map(|step| &step.test) {
                    _ if !precedences.contains(&rule.precedence.own) => false,
                    Some(NodeTest::Any | NodeTest::Kind(_)) => true,
                    Some(NodeTest::Named(wanted, _)) => kind == *wanted,
                    Some(test) => test.accepts(node),
                    None => self
                        .path_matches(&rule.path, node)
                        .or_else(|error| self.pattern_failed(error, rule.place))?,
                };
            self.budget.spend(1)?;
            if matches {
                return Ok(Some(rule));
            }
        }
    }

    /// Runs a template, with the arguments at `given` in `self.arguments`.
    pub(super) fn invoke(
        &mut self,
        template: usize,
        given: Range<usize>,
        at: &Focus<'a>,
    ) -> Result<()> {
        let template = &self.program.templates[template];
        self.nested(|this| {
            this.in_frame(template.frame_size, |this| {
                for (slot, param) in template.params.iter().enumerate() {
                    this.budget.spend(1 + given.len())?;
                    let passed = this.arguments[given.clone()].iter().find(|it| it.0 == param.name);
                    let value = match passed {
                        Some((_, value)) => this.accept(&param.value, value.clone())?,
                        None => this.bind(&param.value, at)?,
                    };
                    this.slots[this.frame + slot] = value;
                }
                this.execute(&template.body, at)
            })
        })
    }

    #[inline]
    pub(super) fn nested(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let limit = self.budget.limits().call_depth;
        if self.depth >= limit {
            bail!(
                Limit,
                "template calls nest deeper than the limit of {limit} (Limits::call_depth)"
            );
        }
        self.depth += 1;
        work(self)?;
        self.depth -= 1;
        Ok(())
    }
}
