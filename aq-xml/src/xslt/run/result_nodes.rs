//! The instructions that create nodes.

use super::Runtime;
use crate::chars;
use crate::error::{Result, excerpt};
use crate::output::NamespaceSet;
use crate::tree::{NodeKind, QName, XML_NAMESPACE, XMLNS_NAMESPACE};
use crate::xpath::ast::Expr;
use crate::xpath::eval::{Environment, Focus};
use crate::xslt::program::{Body, ComputedName, LiteralElement, Place, Source};

impl<'a> Runtime<'a> {
    pub(super) fn literal_element(
        &mut self,
        element: &'a LiteralElement,
        at: &Focus<'a>,
    ) -> Result<()> {
        let set = element.namespace_set;
        self.out.start_element(element.name.as_qname())?;
        self.out.namespaces(NamespaceSet::Literal(set), &self.program.namespace_sets[set])?;
        self.use_attribute_sets(&element.attribute_sets, at)?;
        for (name, value) in &element.attributes {
            let value = value.string(self, at)?;
            self.out.attribute(name.as_qname(), &value)?;
        }
        self.execute(&element.body, at)?;
        self.out.end_element()
    }

    pub(super) fn computed_element(
        &mut self,
        place: Place,
        name: &'a ComputedName,
        attribute_sets: &'a [usize],
        body: &'a Body,
        at: &Focus<'a>,
    ) -> Result<()> {
        let start = |this: &mut Self, name: QName<'_>| this.out.start_element(name);
        if !self.with_name(place, name, NodeKind::Element, at, start)? {
            // The content stays, but its attributes must not land on the element around it.
            self.out.end_attributes()?;
            return self.execute(body, at);
        }
        self.use_attribute_sets(attribute_sets, at)?;
        self.execute(body, at)?;
        self.out.end_element()
    }

    pub(super) fn attribute(
        &mut self,
        place: Place,
        name: &'a ComputedName,
        value: &'a Source,
        at: &Focus<'a>,
    ) -> Result<()> {
        let add = |this: &mut Self, name: QName<'_>| {
            let value = this.text_content(value, "", at)?;
            this.out.attribute(name, &value)
        };
        self.with_name(place, name, NodeKind::Attribute, at, add).map(drop)
    }

    /// Computes a name and passes it to `create`. Warns instead, and returns false, if it is
    /// invalid.
    #[inline]
    fn with_name(
        &mut self,
        place: Place,
        name: &'a ComputedName,
        kind: NodeKind,
        at: &Focus<'a>,
        create: impl FnOnce(&mut Self, QName<'_>) -> Result<()>,
    ) -> Result<bool> {
        let written = name.name.string(self, at)?;
        let written = if self.program.is_later { chars::trim(&written) } else { &written };
        let namespace = self.optional_text(&name.namespace, at)?;
        let is_attribute = kind == NodeKind::Attribute;
        let resolved = chars::split_qname(written).and_then(|(prefix, local)| {
            let uri = match (namespace.as_deref(), prefix) {
                (Some(uri), _) => uri,
                (None, "") if is_attribute => "",
                (None, "") => self.program.node(place).lookup_namespace("").unwrap_or(""),
                (None, _) => self.program.node(place).lookup_namespace(prefix)?,
            };
            let is_reserved = uri == XMLNS_NAMESPACE || (is_attribute && written == "xmlns");
            (!is_reserved).then_some((prefix, local, uri))
        });
        let Some((prefix, local, uri)) = resolved else {
            let name = excerpt(written);
            self.recover(
                place,
                format_args!("`{name}` is not a valid name here"),
                "the node was left out",
            )?;
            return Ok(false);
        };
        match (prefix, uri) {
            (_, XML_NAMESPACE) => create(self, QName::new(&format!("xml:{local}"), uri)),
            (_, "") | ("" | "xml" | "xmlns", _) => {
                create(self, QName { qualified: local, local_start: 0, uri })
            }
            _ => create(self, QName { qualified: written, local_start: prefix.len() + 1, uri }),
        }
        .map(|()| true)
    }

    #[inline]
    fn use_attribute_sets(&mut self, sets: &'a [usize], at: &Focus<'a>) -> Result<()> {
        for &set in sets {
            self.deeper(|this| this.use_attribute_set(set, at))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn use_attribute_set(&mut self, set: usize, at: &Focus<'a>) -> Result<()> {
        for definition in &self.program.attribute_sets[set] {
            self.budget.spend(1)?;
            self.use_attribute_sets(&definition.uses, at)?;
            self.nested(|this| {
                this.in_frame(definition.frame_size, |this| this.execute(&definition.body, at))
            })?;
        }
        Ok(())
    }

    pub(super) fn copy(&mut self, sets: &'a [usize], body: &'a Body, at: &Focus<'a>) -> Result<()> {
        match at.node.kind() {
            NodeKind::Root => self.execute(body, at),
            NodeKind::Element => {
                self.out.start_copy(at.node)?;
                self.use_attribute_sets(sets, at)?;
                self.execute(body, at)?;
                self.out.end_element()
            }
            _ => self.out.copy_leaf(at.node),
        }
    }

    #[inline(never)]
    pub(super) fn comment(&mut self, content: &'a Source, at: &Focus<'a>) -> Result<()> {
        // The second pass is for runs of three or more.
        let mut text =
            self.text_content(content, " ", at)?.replace("--", "- -").replace("--", "- -");
        if text.ends_with('-') {
            text.push(' ');
        }
        self.out.comment(&text)
    }

    #[inline(never)]
    pub(super) fn processing_instruction(
        &mut self,
        place: Place,
        name: &'a Expr,
        data: &'a Source,
        at: &Focus<'a>,
    ) -> Result<()> {
        let target = name.string(self, at)?;
        if !chars::is_ncname(&target) || target.eq_ignore_ascii_case("xml") {
            let target = excerpt(&target);
            self.recover(
                place,
                format_args!("`{target}` is not a valid target"),
                "the node was left out",
            )?;
            return Ok(());
        }
        let data = self.text_content(data, " ", at)?.replace("?>", "? >");
        self.out.processing_instruction(&target, chars::trim_start(&data))
    }
}
