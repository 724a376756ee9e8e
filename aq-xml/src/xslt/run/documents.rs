//! The trees of a transformation other than its source: `document()` and `node-set()`.

use std::rc::Rc;

use super::Runtime;
use crate::budget::Held;
use crate::error::{Result, excerpt};
use crate::output::Emitter;
use crate::tree::{Document, Node, NodeTest};
use crate::xpath::object::{Nodes, Object, Text};
use crate::xslt::program::{Place, Program};
use crate::{Parser, chars, uri};

/// A copy of `document` with white space stripped, if the stylesheet strips any.
pub(super) fn stripped(program: &Program, document: &Document) -> Option<Document> {
    (!program.space_rules.is_empty()).then(|| copy_for(program, document))
}

fn copy_for(program: &Program, document: &Document) -> Document {
    let names = document.names();
    document.stripped(|name| {
        let applies = |(test, _): &&(NodeTest, bool)| match test {
            NodeTest::Named(_, wanted) => names.is(name, wanted),
            NodeTest::InNamespace(_, uri) => names.qname(name).uri == &**uri,
            NodeTest::Kind(_) | NodeTest::Any => true,
        };
        program.space_rules.iter().find(applies).is_some_and(|&(_, strips)| strips)
    })
}

impl<'a> Runtime<'a> {
    /// Keeps a tree until the transformation ends, so that its nodes can be values.
    pub(super) fn keep(&mut self, tree: Rc<Held<Document>>) -> &'a Document {
        let trees = self.trees;
        self.kept_trees.entry(tree.serial()).or_insert_with(|| trees.alloc(tree))
    }

    /// Builds a tree, keeps it, and returns the nodes at its top.
    pub(super) fn new_nodes(
        &mut self,
        build: impl FnOnce(&mut Emitter<'a>) -> Result<()>,
    ) -> Result<Nodes<'a>> {
        let mut emitter = Emitter::building_tree(&self.budget);
        build(&mut emitter)?;
        let tree = self.hold(emitter.into_tree())?;
        Ok(Nodes::Owned(self.keep(tree).root().children().collect()))
    }

    pub(super) fn node_set(&mut self, value: Object<'a>) -> Result<Nodes<'a>> {
        match value {
            Object::Nodes(nodes) => Ok(nodes),
            Object::Fragment(tree) => Ok(Nodes::One(self.keep(tree).root())),
            other => {
                let text = other.into_text(&self.budget)?;
                self.new_nodes(|out| out.text(&text, false))
            }
        }
    }

    /// `document()`. `base` is the first node of the second argument, if there is that argument.
    pub(super) fn document(
        &mut self,
        place: Place,
        references: Object<'a>,
        base: Option<Option<Node<'a>>>,
    ) -> Result<Nodes<'a>> {
        let stylesheet = self.program.node(place);
        if base == Some(None) {
            self.recover(place, "the second argument of document() is empty", "it finds nothing")?;
            return Ok(Nodes::NONE);
        }
        let base = base.flatten();
        let Object::Nodes(nodes) = references else {
            let reference = references.into_text(&self.budget)?;
            return Ok(self.referenced(place, &reference, base.unwrap_or(stylesheet))?.into());
        };
        let mut found = Vec::new();
        for &node in nodes.iter() {
            let reference = Text::of(node, &self.budget)?;
            found.extend(self.referenced(place, &reference, base.unwrap_or(node))?);
        }
        Ok(Nodes::unordered(found))
    }

    fn referenced(
        &mut self,
        place: Place,
        reference: &str,
        base: Node<'a>,
    ) -> Result<Option<Node<'a>>> {
        let (file, id) = uri::split_fragment(chars::trim(reference));
        let mut base = base.document();
        let is_source = |document: &Document| std::ptr::eq(document, self.source);
        // Fragments have no name, and take the stylesheet's.
        if base.name().is_empty() && !is_source(base) {
            base = self.program.node(place).document();
        }
        let name = uri::resolve(base.name(), file);
        let document = if name == self.source.name() && (is_source(base) || !name.is_empty()) {
            Some(self.source)
        } else if let Some(&document) = self.loaded.get(&name) {
            document
        } else {
            let document = self.load(place, &name)?;
            self.remember(name.len() + 2 * size_of::<String>())?;
            self.loaded.insert(name, document);
            document
        };
        Ok(document.and_then(|it| id.map_or(Some(it.root()), |id| it.element_by_id(id))))
    }

    fn load(&mut self, place: Place, name: &str) -> Result<Option<&'a Document>> {
        let program = self.program;
        // Nothing is known of the time that the resolver takes.
        self.budget.spend(usize::MAX)?;
        let tree = match program.modules.iter().find(|module| module.name() == name) {
            Some(module) => copy_for(program, module),
            None => {
                let Some(bytes) = program.parser.grant.load_if_found(name)? else {
                    self.recover(
                        place,
                        format_args!("document() found no file `{}`", excerpt(name)),
                        "it gives no nodes",
                    )?;
                    return Ok(None);
                };
                let parser = Parser { keeps_positions: false, ..program.parser.clone() };
                let tree = parser.name(name).parse(bytes)?;
                stripped(program, &tree).unwrap_or(tree)
            }
        };
        Ok(Some(self.keep(self.hold(tree)?)))
    }
}
