//! `key()`: an index is built for each key and document when it is first used.

use std::borrow::Cow;

use super::{Lazy, Map, Runtime};
use crate::error::{Result, bail};
use crate::tree::{Document, Node, NodeTest};
use crate::xpath::eval::{Environment, Focus};
use crate::xpath::functions::for_each_string;
use crate::xpath::object::{Nodes, Object};
use crate::xslt::program::KeyDefinition;

pub(super) type Index<'a> = Map<Cow<'a, str>, Nodes<'a>>;

impl<'a> Runtime<'a> {
    pub(super) fn key(
        &mut self,
        key: usize,
        values: Object<'a>,
        document: &'a Document,
    ) -> Result<Nodes<'a>> {
        let id = (key, document.serial());
        if !self.indexes.contains_key(&id) {
            self.indexes.insert(id, Lazy::Running);
            let index = self.deeper(|this| this.build_index(key, document))?;
            self.indexes.insert(id, Lazy::Ready(index));
        }
        let Some(Lazy::Ready(index)) = self.indexes.get(&id) else {
            bail!(Stylesheet, "a key is defined in terms of itself");
        };
        if !matches!(&values, Object::Nodes(nodes) if nodes.len() > 1) {
            let mut found = Nodes::NONE;
            for_each_string(values, &self.budget, |value| {
                found = index.get(&*value).cloned().unwrap_or(Nodes::NONE);
                Ok(())
            })?;
            return Ok(found);
        }
        let mut groups = Map::default();
        for_each_string(values, &self.budget, |value| {
            groups.extend(index.get_key_value(&*value));
            Ok(())
        })?;
        let nodes: Vec<_> = groups.into_values().flat_map(|group| group.iter().copied()).collect();
        self.budget.spend(nodes.len())?;
        Ok(Nodes::unordered(nodes))
    }

    fn build_index(&mut self, key: usize, document: &'a Document) -> Result<Index<'a>> {
        let current = self.current;
        let mut groups: Map<Cow<'a, str>, Vec<Node<'a>>> = Map::default();
        for definition in &self.program.keys[key] {
            let added = self.add_to_index(definition, document, &mut groups);
            added.map_err(|error| self.locate(error, definition.place))?;
        }
        self.current = current;
        let share = |(value, nodes)| Ok((value, Nodes::unordered(nodes).share(&self.budget)?));
        groups.into_iter().map(share).collect()
    }

    fn add_to_index(
        &mut self,
        definition: &'a KeyDefinition,
        document: &'a Document,
        groups: &mut Map<Cow<'a, str>, Vec<Node<'a>>>,
    ) -> Result<()> {
        let budget = self.budget.clone();
        let mut memory = budget.charge(0)?;
        for path in &definition.pattern {
            budget.spend(document.root().descendant_count())?;
            for node in
                document.nodes_passing(path.last_step().map_or(&NodeTest::Any, |it| &it.test))
            {
                self.current = node;
                if !self.path_matches(path, node)? {
                    continue;
                }
                for_each_string(
                    definition.value.object(self, &Focus::on(node))?,
                    &budget,
                    |value| {
                        budget.raise(&mut memory, size_of::<Node<'_>>())?;
                        if let Some(group) = groups.get_mut(&*value) {
                            group.push(node);
                            return Ok(());
                        }
                        let value = value.into_cow();
                        let copied =
                            if let Cow::Owned(text) = &value { text.capacity() } else { 0 };
                        groups.insert(value, vec![node]);
                        self.remember(copied + 2 * size_of::<(Cow<'_, str>, Nodes<'_>)>())
                    },
                )?;
            }
        }
        Ok(())
    }
}
