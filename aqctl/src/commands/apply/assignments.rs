//! The tables of the file that assign texts to dotted keys.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use toml::Spanned;

/// The strings in a table and in those inside it, under dotted keys, each with its place.
#[derive(Default)]
pub(super) struct Assignments(Vec<(usize, String, String)>);

impl Assignments {
    pub(super) fn in_the_order_written(mut self) -> Vec<(String, String)> {
        self.0.sort();
        self.0.into_iter().map(|(_, key, value)| (key, value)).collect()
    }
}

impl<'de> Deserialize<'de> for Assignments {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Node::deserialize(from)? {
            Node::Table(assignments) => Ok(assignments),
            Node::Text(_) => {
                Err(de::Error::custom("this must be a table, such as { total = \"1\" }"))
            }
        }
    }
}

enum Node {
    Text(String),
    Table(Assignments),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut all = Vec::new();
        while let Some((key, node)) = map.next_entry::<Spanned<String>, Node>()? {
            let (place, key) = (key.span().start, key.into_inner());
            match node {
                Node::Text(text) => all.push((place, key, text)),
                Node::Table(Assignments(inner)) => all.extend(
                    inner
                        .into_iter()
                        .map(|(place, rest, text)| (place, format!("{key}.{rest}"), text)),
                ),
            }
        }
        Ok(Node::Table(Assignments(all)))
    }
}
