//! Runs instructions.

use super::Runtime;
use crate::budget::Charge;
use crate::error::{Result, bail};
use crate::tree::{Node, NodeKind};
use crate::xpath::eval::{Environment, Focus, release};
use crate::xpath::object::{Nodes, Object, Text};
use crate::xpath::typed::atomic::Atomic;
use crate::xslt::program::{Action, Body, Branch, Instruction, Selected, Selection};

/// Selections of fewer nodes are not worth counting as memory.
const SMALL_SELECTION: usize = 256;

impl<'a> Runtime<'a> {
    pub(super) fn execute(&mut self, body: &'a Body, at: &Focus<'a>) -> Result<()> {
        self.deeper(|this| {
            for instruction in body {
                this.perform(instruction, at).map_err(|it| this.locate(it, instruction.place))?;
                if let Some(problem) = this.out.take_dropped() {
                    this.recover(instruction.place, problem, "it was left out")?;
                }
            }
            Ok(())
        })
    }

    #[inline]
    fn perform(&mut self, instruction: &'a Instruction, at: &Focus<'a>) -> Result<()> {
        self.budget.spend(1)?;
        let place = instruction.place;
        match &instruction.action {
            Action::ValueOf { value, unescaped } => {
                let text = value.string(self, at)?;
                // XSLT 2.0 disables escaping only in the final result.
                let unescaped = *unescaped && (!self.program.is_later || self.out.is_serializing());
                self.out.text(&text, unescaped)
            }
            Action::LiteralElement(element) => self.literal_element(element, at),
            Action::Element { name, attribute_sets, body } => {
                self.computed_element(place, name, attribute_sets, body, at)
            }
            Action::Attribute { name, value } => self.attribute(place, name, value, at),
            Action::Comment(content) => self.comment(content, at),
            Action::ProcessingInstruction { name, data } => {
                self.processing_instruction(place, name, data, at)
            }
            Action::Copy { attribute_sets, body } => self.copy(attribute_sets, body, at),
            Action::CopyOf { select, is_later } => {
                select.object(self, at).and_then(|it| self.copy_of(it, *is_later))
            }
            Action::ApplyTemplates { selection, mode, arguments } => {
                self.apply_templates(selection, *mode, arguments, at)
            }
            Action::ApplyImports => self.apply_imports(at),
            Action::CallTemplate { template, arguments } => {
                self.with_arguments(arguments, at, |this, given| this.invoke(*template, given, at))
            }
            Action::ForEach { selection, body } => {
                let rule = self.rule.take();
                self.for_each(selection, at, |this, item| this.execute(body, item))?;
                self.rule = rule;
                Ok(())
            }
            Action::Choose { branches, otherwise } => self.choose(branches, otherwise, at),
            Action::Variable { slot, value } => {
                let value = self.bind(value, at)?;
                self.slots[self.frame + slot] = value;
                Ok(())
            }
            Action::Number(numbering) => self.number(numbering, at),
            Action::Message { body, terminates } => self.message(body, *terminates, at),
            Action::Fail(error) => Err(error.clone()),
        }
    }

    fn choose(
        &mut self,
        branches: &'a [Branch],
        otherwise: &'a Body,
        at: &Focus<'a>,
    ) -> Result<()> {
        for Branch { place, test, body } in branches {
            self.budget.spend(1)?;
            if test.boolean(self, at).map_err(|error| self.locate(error, *place))? {
                return self.execute(body, at);
            }
        }
        if otherwise.is_empty() { Ok(()) } else { self.execute(otherwise, at) }
    }

    /// Runs `work` with each selected node as the current node.
    #[inline]
    pub(super) fn for_each(
        &mut self,
        selection: &'a Selection,
        at: &Focus<'a>,
        mut work: impl FnMut(&mut Self, &Focus<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut nodes = match &selection.nodes {
            Selected::Expression(select) => select.nodes(self, at)?,
            simple => {
                let mut children = self.new_list();
                if let Selected::AttributesAndChildren = simple {
                    children.extend(at.node.attributes());
                }
                children.extend(at.node.children());
                Nodes::Owned(children)
            }
        };
        let current = self.current;
        if !selection.sorts.is_empty() && nodes.len() > 1 {
            nodes = Nodes::Owned(self.sorted(&nodes, &selection.sorts, at)?);
        }
        let _memory = self.charge_selection(&nodes)?;
        self.budget.spend(nodes.len())?;
        for item in Focus::over(&nodes) {
            self.current = item.node;
            work(self, &item)?;
        }
        self.current = current;
        release(nodes, self);
        Ok(())
    }

    #[inline]
    fn charge_selection(&self, nodes: &Nodes<'a>) -> Result<Option<Charge>> {
        match nodes {
            Nodes::Owned(list) if list.capacity() > SMALL_SELECTION => {
                self.budget.charge(list.capacity() * size_of::<Node<'_>>()).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn copy_of(&mut self, value: Object<'a>, is_later: bool) -> Result<()> {
        match value {
            Object::Nodes(nodes) => {
                self.budget.spend(nodes.len())?;
                nodes.iter().try_for_each(|&node| self.copy_node(node))?;
                release(nodes, self);
                Ok(())
            }
            Object::Fragment(tree) => self.copy_node(tree.root()),
            other if is_later => {
                let item = Atomic::of(other, "", &self.budget)?;
                self.out.atomic(&item.map_or(Text::EMPTY, Atomic::into_text))
            }
            other => self.out.text(&other.into_text(&self.budget)?, false),
        }
    }

    #[inline]
    fn copy_node(&mut self, node: Node<'_>) -> Result<()> {
        if self.out.wants_item() && node.kind() != NodeKind::Text {
            return self.out.item(&Text::of(node, &self.budget)?);
        }
        self.out.copy(node)
    }

    #[inline(never)]
    fn message(&mut self, body: &'a Body, terminates: bool, at: &Focus<'a>) -> Result<()> {
        let tree = self.fragment(body, at)?;
        let text = tree.root().string_value();
        if terminates {
            bail!(Terminated, "the stylesheet stopped: {}", text.trim());
        }
        (self.on_message)(&text);
        // Nothing is known of the time that the receiver took.
        self.budget.spend(usize::MAX)
    }
}
