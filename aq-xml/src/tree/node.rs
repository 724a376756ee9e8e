//! A handle to one node of a document.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::{fmt, iter, ptr};

use super::{Atom, Declaration, Document, QName, Record, Span, XML_NAMESPACE};
use crate::error::Position;

/// The seven kinds of node in XPath's data model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeKind {
    /// The parent of the outermost element.
    Root,
    /// An element.
    Element,
    /// An attribute. Namespace declarations are not attributes.
    Attribute,
    /// A run of text, with its CDATA sections and references resolved.
    Text,
    /// A comment.
    Comment,
    /// A processing instruction.
    ProcessingInstruction,
    /// A prefix that is in scope on an element.
    Namespace,
}

/// The `namespace` of the node for the prefix `xml`, which needs no declaration.
const XML_DECLARATION: u32 = 1;

/// A node of a [`Document`]. Nodes are equal if they are the same node, and sort in document order.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) document: &'a Document,
    pub(super) id: u32,
    /// 0, unless this is a namespace node of the element `id`: then one more than the scope that
    /// declares it.
    pub(super) namespace: u32,
}

impl<'a> Node<'a> {
    /// The kind of this node.
    #[inline]
    pub fn kind(self) -> NodeKind {
        if self.namespace == 0 { self.record().kind() } else { NodeKind::Namespace }
    }

    /// Whether this node is an element.
    #[inline]
    pub fn is_element(self) -> bool {
        self.kind() == NodeKind::Element
    }

    /// The name as written, with its prefix. It is the target for a processing instruction, the
    /// prefix for a namespace node, and empty for nodes that have no name.
    pub fn name(self) -> &'a str {
        self.qname().qualified
    }

    /// The name without its prefix.
    pub fn local_name(self) -> &'a str {
        self.qname().local()
    }

    /// The prefix of the name, if it has one.
    pub fn prefix(self) -> Option<&'a str> {
        Some(self.qname().prefix()).filter(|prefix| !prefix.is_empty())
    }

    /// The namespace of the name, if it has one.
    pub fn namespace_uri(self) -> Option<&'a str> {
        Some(self.qname().uri).filter(|uri| !uri.is_empty())
    }

    /// All the text inside the root or an element; for other nodes, their own value.
    #[inline]
    pub fn string_value(self) -> Cow<'a, str> {
        let (record, buffer) = (self.record(), &self.document.text);
        if self.namespace != 0 || !record.is_container() {
            return Cow::Borrowed(self.value());
        }
        let inside = &self.document.records[record.content.range()];
        if let [only] = inside
            && only.kind() == NodeKind::Text
        {
            return Cow::Borrowed(only.content.of(buffer));
        }
        let mut texts = inside
            .iter()
            .filter(|inner| inner.kind() == NodeKind::Text)
            .map(|inner| inner.content.of(buffer));
        match (texts.next(), texts.next()) {
            (Some(first), Some(second)) => [first, second].into_iter().chain(texts).collect(),
            (only, _) => Cow::Borrowed(only.unwrap_or("")),
        }
    }

    /// The document that this node is in.
    #[inline]
    pub fn document(self) -> &'a Document {
        self.document
    }

    /// The parent, which for an attribute or a namespace node is its element.
    #[inline]
    pub fn parent(self) -> Option<Self> {
        match (self.namespace, self.id) {
            (0, 0) => None,
            (0, _) => Some(self.document.node(self.record().parent)),
            (_, element) => Some(self.document.node(element)),
        }
    }

    /// The elements, text, comments and processing instructions directly inside this node.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Node<'a>> + Clone {
        self.document.siblings(self.descendant_ids())
    }

    /// The attributes of an element, in the order written.
    #[inline]
    pub fn attributes(self) -> impl Iterator<Item = Node<'a>> + Clone {
        (self.id + 1..self.descendant_ids().start).map(|id| self.document.node(id))
    }

    /// The value of the attribute that has this name and no namespace.
    pub fn attribute(self, name: &str) -> Option<&'a str> {
        self.attribute_in("", name)
    }

    /// The value of the attribute that has this namespace and local name.
    pub fn attribute_in(self, namespace_uri: &str, local_name: &str) -> Option<&'a str> {
        self.attribute_node(namespace_uri, local_name).map(Self::value)
    }

    /// The prefixes and URIs that an element itself declares, in the order written. The default
    /// namespace has the empty prefix.
    pub fn namespace_declarations(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let outer = self.parent().map_or(0, Self::scope);
        // An element's declarations are stored next to each other.
        let own = self.declarations().take_while(|&(scope, _)| scope != outer).count();
        let end = self.scope() as usize;
        let atoms = &self.document.names.atoms;
        self.document.declarations[end - own..end]
            .iter()
            .map(|declaration| (atoms.get(declaration.prefix), atoms.get(declaration.uri)))
    }

    /// The namespace that `prefix` stands for at this node. The empty prefix gives the default.
    pub fn lookup_namespace(self, prefix: &str) -> Option<&'a str> {
        let atoms = &self.document.names.atoms;
        match atoms.find(prefix)? {
            Atom::XML => Some(XML_NAMESPACE),
            prefix => self
                .declarations()
                .find(|(_, declaration)| declaration.prefix == prefix)
                .map(|(_, declaration)| atoms.get(declaration.uri))
                .filter(|uri| !uri.is_empty()),
        }
    }

    /// This node and all that is in it as XML, with no XML declaration. An attribute or a
    /// namespace node gives its value, as text.
    pub fn to_xml(self) -> String {
        crate::output::to_xml(self)
    }

    #[inline]
    pub(super) fn record(self) -> &'a Record {
        self.document.record(self.id)
    }

    /// The node's place in its document, and which of an element's namespace nodes it is.
    pub(crate) fn index(self) -> (u32, u32) {
        (self.id, self.namespace)
    }

    #[inline]
    pub(super) fn descendant_ids(self) -> Span {
        let record = self.record();
        if self.namespace == 0 && record.is_container() { record.content } else { Span::default() }
    }

    /// The root or an element, then the attributes and descendants in it, in document order.
    pub(crate) fn subtree(self) -> impl Iterator<Item = Node<'a>> {
        (self.id..self.descendant_ids().end).map(|id| self.document.node(id))
    }

    /// How many nodes are inside this one.
    #[inline]
    pub(crate) fn descendant_count(self) -> usize {
        self.descendant_ids().range().len()
    }

    /// The index of the name of an element, attribute or processing instruction.
    #[inline]
    pub(crate) fn name_id(self) -> u32 {
        self.record().name
    }

    #[inline]
    pub(crate) fn qname(self) -> QName<'a> {
        match self.kind() {
            NodeKind::Element | NodeKind::Attribute | NodeKind::ProcessingInstruction => {
                self.document.names.qname(self.name_id())
            }
            NodeKind::Namespace => QName::new(self.binding().0, ""),
            NodeKind::Root | NodeKind::Text | NodeKind::Comment => QName::default(),
        }
    }

    /// The value of a node that is neither the root nor an element.
    #[inline]
    pub(crate) fn value(self) -> &'a str {
        match self.namespace {
            0 => self.record().content.of(&self.document.text),
            _ => self.binding().1,
        }
    }

    /// Passes a text node's value in runs, each with whether its output escaping is disabled.
    #[inline]
    pub(crate) fn text_runs<E>(
        self,
        mut visit: impl FnMut(&str, bool) -> Result<(), E>,
    ) -> Result<(), E> {
        let (buffer, mut rest) = (&self.document.text, self.record().content);
        if let Some(extras) = self.document.extras() {
            let first = extras.unescaped.partition_point(|run| run.start < rest.start);
            for run in extras.unescaped[first..].iter().take_while(|run| run.end <= rest.end) {
                visit(Span { start: rest.start, end: run.start }.of(buffer), false)?;
                visit(run.of(buffer), true)?;
                rest.start = run.end;
            }
        }
        visit(rest.of(buffer), false)
    }

    pub(crate) fn attribute_node(self, uri: &str, local: &str) -> Option<Self> {
        self.attributes().find(|attribute| {
            let name = attribute.qname();
            name.local() == local && name.uri == uri
        })
    }

    pub(crate) fn ancestors_or_self(self) -> impl Iterator<Item = Node<'a>> {
        iter::successors(Some(self), |node| node.parent())
    }

    /// Whether this node and `other` have the same kind and expanded name.
    pub(crate) fn is_like(self, other: Self) -> bool {
        if ptr::eq(self.document, other.document) && self.namespace | other.namespace == 0 {
            return self.record().tag == other.record().tag;
        }
        self.kind() == other.kind()
            && self.local_name() == other.local_name()
            && self.namespace_uri() == other.namespace_uri()
    }

    /// Where the node stands in its file, if the parser recorded that.
    pub(crate) fn position(self) -> Position {
        let positions = self.document.extras().map_or(&[][..], |extras| &extras.positions);
        positions.get(self.id as usize).or(positions.last()).copied().unwrap_or(Position::START)
    }

    /// Identifies, within the document, the set of namespaces in scope. 0 is the empty set.
    #[inline]
    pub(crate) fn scope(self) -> u32 {
        self.record().scope
    }

    /// The declarations in scope, hidden ones included, from the innermost outwards.
    pub(super) fn declarations(self) -> impl Iterator<Item = (u32, &'a Declaration)> {
        let at = |scope: u32| {
            scope.checked_sub(1).map(|index| (scope, &self.document.declarations[index as usize]))
        };
        iter::successors(at(self.scope()), move |(_, declaration)| at(declaration.outer))
    }

    /// An element's namespace nodes in document order, and the work that finding them took.
    pub(crate) fn namespace_nodes(self) -> (Vec<Self>, usize) {
        if !self.is_element() {
            return (Vec::new(), 0);
        }
        let mut seen = HashSet::with_hasher(foldhash::fast::RandomState::default());
        let mut work = 0;
        let mut nodes: Vec<Self> = self
            .declarations()
            .inspect(|_| work += 1)
            .filter(|(_, it)| seen.insert(it.prefix) && it.uri != Atom::EMPTY)
            .map(|(scope, _)| scope + 1)
            .chain([XML_DECLARATION])
            .map(|namespace| Self { namespace, ..self })
            .collect();
        nodes.reverse();
        (nodes, work)
    }

    /// The prefix and URI of a namespace node.
    fn binding(self) -> (&'a str, &'a str) {
        if self.namespace == XML_DECLARATION {
            return ("xml", XML_NAMESPACE);
        }
        let declaration = self.document.declarations[self.namespace as usize - 2];
        let atoms = &self.document.names.atoms;
        (atoms.get(declaration.prefix), atoms.get(declaration.uri))
    }
}

impl PartialEq for Node<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.index() == other.index() && ptr::eq(self.document, other.document)
    }
}

impl Eq for Node<'_> {}

impl Ord for Node<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.document.serial, self.index()).cmp(&(other.document.serial, other.index()))
    }
}

impl PartialOrd for Node<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Node<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.document.serial, self.index()).hash(state);
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({:?}, #{})", self.kind(), self.name(), self.id)
    }
}
