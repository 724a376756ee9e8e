//! `key()`: an index is built for each key and document when it is first used.

use std::borrow::Cow;

use super::{Lazy, Map, Runtime};
use crate::error::{Result, bail};
use crate::tree::{Document, Node, NodeTest};
use crate::xpath::eval::{Environment, Focus};
use crate::xpath::functions::for_each_string;
use crate::xpath::number;
use crate::xpath::object::{Nodes, Object, Text};
use crate::xpath::typed::atomic::Atomic;
use crate::xslt::program::KeyDefinition;

pub(super) type Index<'a> = Map<Cow<'a, str>, Nodes<'a>>;

impl<'a> Runtime<'a> {
    pub(super) fn key(
        &mut self,
        key: usize,
        values: Object<'a>,
        document: &'a Document,
    ) -> Result<Nodes<'a>> {
        let is_typed = self.program.keys[key].iter().all(|definition| definition.is_later);
        let may_be_number = is_typed && matches!(values, Object::Nodes(_) | Object::Untyped(_));
        let values = self.comparable(values, is_typed)?;
        let id = (key, document.serial());
        if !self.indexes.contains_key(&id) {
            self.indexes.insert(id, Lazy::Running);
            let index = self.deeper(|this| this.build_index(key, is_typed, document))?;
            self.indexes.insert(id, Lazy::Ready(index));
        }
        let Some(Lazy::Ready(index)) = self.indexes.get(&id) else {
            bail!(Stylesheet, "a key is defined in terms of itself");
        };
        // Text that has no type finds the number that it spells.
        let find = |text: Text<'a>| {
            index.get_key_value(&*text).or_else(|| {
                let number = may_be_number.then(|| Atomic::Untyped(text).to_double())?;
                index.get_key_value(&*format!("\0{}", number::to_string(number)))
            })
        };
        if !matches!(&values, Object::Nodes(nodes) if nodes.len() > 1) {
            let mut found = Nodes::NONE;
            for_each_string(values, &self.budget, |value| {
                found = find(value).map_or(Nodes::NONE, |(_, nodes)| nodes.clone());
                Ok(())
            })?;
            return Ok(found);
        }
        let mut groups = Map::default();
        for_each_string(values, &self.budget, |value| {
            groups.extend(find(value));
            Ok(())
        })?;
        let nodes: Vec<_> = groups.into_values().flat_map(|group| group.iter().copied()).collect();
        self.budget.spend(nodes.len())?;
        Ok(Nodes::unordered(nodes))
    }

    /// In XSLT 2.0 a number or a boolean equals no string, and NaN nothing at all. So their text
    /// gets a first character that no string can have.
    fn comparable(&self, value: Object<'a>, is_typed: bool) -> Result<Object<'a>> {
        Ok(match value {
            Object::Number(number) if is_typed && number.is_nan() => Object::Nodes(Nodes::NONE),
            Object::Number(_) | Object::Decimal(_) | Object::Boolean(_) if is_typed => {
                Object::Text(Text::Owned(format!("\0{}", &*value.into_text(&self.budget)?)))
            }
            value => value,
        })
    }

    fn build_index(
        &mut self,
        key: usize,
        is_typed: bool,
        document: &'a Document,
    ) -> Result<Index<'a>> {
        let current = self.current;
        let mut groups: Map<Cow<'a, str>, Vec<Node<'a>>> = Map::default();
        for definition in &self.program.keys[key] {
            let added = self.add_to_index(definition, is_typed, document, &mut groups);
            added.map_err(|error| self.locate(error, definition.place))?;
        }
        self.current = current;
        let share = |(value, nodes)| Ok((value, Nodes::unordered(nodes).share(&self.budget)?));
        groups.into_iter().map(share).collect()
    }

    fn add_to_index(
        &mut self,
        definition: &'a KeyDefinition,
        is_typed: bool,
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
                if !self
                    .path_matches(path, node)
                    .or_else(|error| self.pattern_failed(error, definition.place))?
                {
                    continue;
                }
                let values = definition.value.object(self, &Focus::on(node))?;
                for_each_string(self.comparable(values, is_typed)?, &budget, |value| {
                    budget.raise(&mut memory, size_of::<Node<'_>>())?;
                    if let Some(group) = groups.get_mut(&*value) {
                        group.push(node);
                        return Ok(());
                    }
                    let value = value.into_cow();
                    let copied = if let Cow::Owned(text) = &value { text.capacity() } else { 0 };
                    groups.insert(value, vec![node]);
                    self.remember(copied + 2 * size_of::<(Cow<'_, str>, Nodes<'_>)>())
                })?;
            }
        }
        Ok(())
    }
}
