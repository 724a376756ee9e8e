//! The immutable tree: one array of nodes in document order, and one buffer of text.

mod atoms;
mod axis;
mod builder;
mod names;
mod node;
mod span;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use atoms::{Atom, Atoms, Bindings, XML_NAMESPACE, XMLNS_NAMESPACE};
pub(crate) use axis::{Axis, NodeTest};
pub(crate) use builder::Builder;
pub(crate) use names::{ExpandedName, Names, QName, same_uri};
pub use node::{Node, NodeKind};
pub(crate) use span::{Span, narrow};

use crate::error::{Position, Result};
use crate::{Parser, chars};

/// The most that a tree can hold, given its 32-bit offsets and 29-bit name indexes.
pub(crate) const MAX_BYTES: usize = 2 << 30;
const KIND_SHIFT: u32 = 29;

/// One node. An element is followed by its attributes, then by its descendants.
#[derive(Clone, Copy)]
struct Record {
    /// The kind above `KIND_SHIFT` and the expanded name below, so a name test is one comparison.
    tag: u32,
    name: u32,
    parent: u32,
    /// For the root and elements, the nodes that descend from it; for the others, their text.
    content: Span,
    /// The innermost namespace declaration in scope, counted from 1; 0 if there is none.
    scope: u32,
}

const fn tag(kind: NodeKind, expanded_name: u32) -> u32 {
    (kind as u32) << KIND_SHIFT | expanded_name
}

impl Record {
    #[inline]
    fn kind(&self) -> NodeKind {
        match self.tag >> KIND_SHIFT {
            0 => NodeKind::Root,
            1 => NodeKind::Element,
            2 => NodeKind::Attribute,
            3 => NodeKind::Text,
            4 => NodeKind::Comment,
            _ => NodeKind::ProcessingInstruction,
        }
    }

    #[inline]
    fn is_container(&self) -> bool {
        self.tag < tag(NodeKind::Attribute, 0)
    }

    /// The index after this node, whose own is `id`, and after all that is in it.
    #[inline]
    fn end(&self, id: u32) -> u32 {
        if self.is_container() { self.content.end } else { id + 1 }
    }
}

/// A namespace declaration, linked to the one that was innermost before it.
#[derive(Clone, Copy)]
struct Declaration {
    prefix: Atom,
    uri: Atom,
    outer: u32,
}

/// What few documents have.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    /// The element that each ID belongs to.
    pub(crate) ids: HashMap<Box<str>, u32>,
    pub(crate) unparsed_entities: HashMap<String, String>,
    /// For stylesheets, the position of each node up to the last element or attribute.
    pub(crate) positions: Vec<Position>,
    /// For fragments, the runs of text whose output escaping is disabled, in order.
    pub(crate) unescaped: Vec<Span>,
}

/// A parsed XML document. It is immutable, and can be shared between threads.
///
/// ```
/// let order = aq_xml::Document::parse("<order id='7'><line>nut</line><line>bolt</line></order>")?;
/// let element = order.root_element();
/// assert_eq!(element.attribute("id"), Some("7"));
/// let lines: Vec<_> = element.children().map(|line| line.string_value()).collect();
/// assert_eq!(lines, ["nut", "bolt"]);
/// # Ok::<(), aq_xml::Error>(())
/// ```
pub struct Document {
    /// Orders nodes of different documents.
    serial: u64,
    name: String,
    records: Vec<Record>,
    text: String,
    names: Names,
    declarations: Vec<Declaration>,
    extras: Option<Box<Extras>>,
}

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Document {
    /// Parses bytes in the encoding that they declare, with the default [`Parser`].
    ///
    /// # Errors
    ///
    /// As [`Parser::parse`].
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self> {
        Parser::new().parse(bytes)
    }

    /// Parses text that is decoded already, with the default [`Parser`].
    ///
    /// # Errors
    ///
    /// As [`Parser::parse`].
    pub fn parse_str(text: &str) -> Result<Self> {
        Parser::new().parse_str(text)
    }

    /// The root node: the parent of the outermost element.
    pub fn root(&self) -> Node<'_> {
        self.node(0)
    }

    /// The outermost element.
    pub fn root_element(&self) -> Node<'_> {
        self.root().children().find(|child| child.is_element()).unwrap_or(self.root())
    }

    #[inline]
    pub(crate) fn node(&self, id: u32) -> Node<'_> {
        Node { document: self, id, namespace: 0 }
    }

    #[inline]
    fn record(&self, id: u32) -> &Record {
        &self.records[id as usize]
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// The name of the file, against which references in it are resolved.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn names(&self) -> &Names {
        &self.names
    }

    pub(crate) fn extras(&self) -> Option<&Extras> {
        self.extras.as_deref()
    }

    pub(crate) fn element_by_id(&self, id: &str) -> Option<Node<'_>> {
        self.extras()?.ids.get(id).map(|&element| self.node(element))
    }

    /// Every node but the namespace nodes, in document order.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (0..narrow(self.records.len())).map(|id| self.node(id))
    }

    pub(crate) fn text_len(&self) -> usize {
        self.text.len()
    }

    /// Roughly the bytes that the tree takes.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        size_of_val(self.records.as_slice())
            + size_of_val(self.declarations.as_slice())
            + self.text.len()
            + self.names.size()
    }

    /// A copy without the white-space-only text in the elements whose name `strips` accepts,
    /// except where `xml:space` preserves it.
    pub(crate) fn stripped(&self, strips: impl Fn(u32) -> bool) -> Self {
        let strips: Vec<bool> = (0..narrow(self.names.len())).map(strips).collect();
        let xml_space = self.names.find("xml:space", Atom::XML_NAMESPACE);
        let mut preserves = vec![false; self.records.len()];
        let mut new_ids = Vec::with_capacity(self.records.len() + 1);
        let mut records = Vec::with_capacity(self.records.len());
        for (id, record) in self.records.iter().enumerate() {
            new_ids.push(narrow(records.len()));
            let parent = record.parent as usize;
            match record.kind() {
                NodeKind::Element => preserves[id] = preserves[parent],
                NodeKind::Attribute if Some(record.name) == xml_space => {
                    preserves[parent] = record.content.holds(&self.text, "preserve");
                }
                NodeKind::Text
                    if parent != 0
                        && !preserves[parent]
                        && strips[self.records[parent].name as usize]
                        && chars::is_blank(record.content.of(&self.text)) =>
                {
                    continue;
                }
                _ => {}
            }
            records.push(*record);
        }
        new_ids.push(narrow(records.len()));

        let renumber = |id: &mut u32| *id = new_ids[*id as usize];
        for record in &mut records {
            renumber(&mut record.parent);
            if record.is_container() {
                renumber(&mut record.content.start);
                renumber(&mut record.content.end);
            }
        }
        let mut extras = self.extras.clone();
        if let Some(extras) = &mut extras {
            extras.ids.values_mut().for_each(renumber);
            extras.positions.clear();
        }
        Self {
            serial: next_serial(),
            name: self.name.clone(),
            records,
            text: self.text.clone(),
            names: self.names.clone(),
            declarations: self.declarations.clone(),
            extras,
        }
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document")
            .field("name", &self.name)
            .field("nodes", &self.records.len())
            .finish_non_exhaustive()
    }
}
