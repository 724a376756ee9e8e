//! Copies nodes of a tree to a result.

use super::{Emitter, NamespaceSet};
use crate::error::Result;
use crate::tree::{Node, NodeKind};

impl Emitter<'_> {
    /// Starts a copy of an element, with its namespaces but without its attributes.
    #[inline]
    pub(crate) fn start_copy(&mut self, element: Node<'_>) -> Result<()> {
        let set_of = |node: Node<'_>| NamespaceSet::Copied(node.document().serial(), node.scope());
        let outer = self.elements.known();
        self.start_element(element.qname())?;
        if element.scope() == 0 || self.elements.known() == set_of(element) {
            return Ok(());
        }
        if element.parent().is_some_and(|parent| parent.scope() == 0 || set_of(parent) == outer) {
            let mut work = 0;
            let members = element.namespace_declarations().inspect(|_| work += 1);
            self.elements.declare(set_of(element), members);
            return self.budget.spend(work);
        }
        let (nodes, work) = element.namespace_nodes();
        self.elements.declare(set_of(element), nodes.iter().map(|it| (it.name(), it.value())));
        self.budget.spend(work)
    }

    /// Copies a node that is neither the root nor an element.
    #[inline]
    pub(crate) fn copy_leaf(&mut self, node: Node<'_>) -> Result<()> {
        match node.kind() {
            NodeKind::Text => node.text_runs(|text, unescaped| self.text(text, unescaped)),
            NodeKind::Attribute => self.attribute(node.qname(), node.value()),
            NodeKind::Comment => self.comment(node.value()),
            NodeKind::ProcessingInstruction => {
                self.processing_instruction(node.name(), node.value())
            }
            NodeKind::Namespace => {
                self.namespace(node.name(), node.value());
                Ok(())
            }
            NodeKind::Root | NodeKind::Element => Ok(()),
        }
    }

    /// Copies a node with all that is in it.
    pub(crate) fn copy(&mut self, top: Node<'_>) -> Result<()> {
        if !matches!(top.kind(), NodeKind::Root | NodeKind::Element) {
            return self.copy_leaf(top);
        }
        let outside = top.parent().unwrap_or(top);
        let mut open = outside;
        for node in top.subtree() {
            open = self.close_up_to(open, node.parent().unwrap_or(outside))?;
            if node.is_element() {
                self.start_copy(node)?;
                open = node;
            } else {
                self.copy_leaf(node)?;
            }
        }
        self.close_up_to(open, outside).map(drop)
    }

    #[inline]
    fn close_up_to<'n>(&mut self, mut open: Node<'n>, ancestor: Node<'n>) -> Result<Node<'n>> {
        while open != ancestor {
            self.end_element()?;
            open = open.parent().unwrap_or(ancestor);
        }
        Ok(ancestor)
    }
}
