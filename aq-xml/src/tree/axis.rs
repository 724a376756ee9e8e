//! XPath's axes and node tests, as walks over the array of nodes.

use std::iter;

use super::{Atom, Document, ExpandedName, KIND_SHIFT, Node, NodeKind, Span, narrow, tag};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Axis {
    Ancestor,
    AncestorOrSelf,
    Attribute,
    Child,
    Descendant,
    DescendantOrSelf,
    Following,
    FollowingSibling,
    Namespace,
    Parent,
    Preceding,
    PrecedingSibling,
    Itself,
}

impl Axis {
    pub(crate) fn is_reverse(self) -> bool {
        matches!(
            self,
            Self::Ancestor | Self::AncestorOrSelf | Self::Preceding | Self::PrecedingSibling
        )
    }

    /// The kind of node that a name or `*` selects on this axis.
    pub(crate) fn principal_kind(self) -> NodeKind {
        match self {
            Self::Attribute => NodeKind::Attribute,
            Self::Namespace => NodeKind::Namespace,
            _ => NodeKind::Element,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum NodeTest {
    Any,
    Kind(NodeKind),
    InNamespace(NodeKind, Box<str>),
    Named(NodeKind, ExpandedName),
}

impl NodeTest {
    #[inline]
    pub(crate) fn accepts(&self, node: Node<'_>) -> bool {
        match self {
            Self::Any => true,
            Self::Kind(kind) => node.kind() == *kind,
            Self::InNamespace(kind, uri) => node.kind() == *kind && node.qname().uri == &**uri,
            Self::Named(kind, _) if node.kind() != *kind => false,
            Self::Named(NodeKind::Namespace, name) => {
                name.uri.is_empty() && node.name() == &*name.local
            }
            Self::Named(_, name) => node.document.names.is(node.name_id(), name),
        }
    }

    /// The test in terms of one document's tables, or `None` if no node there can pass it.
    #[inline]
    fn for_document(&self, document: &Document) -> Option<TagTest> {
        let by_kind = |kind, uri| TagTest { mask: u32::MAX << KIND_SHIFT, tag: tag(kind, 0), uri };
        Some(match self {
            Self::Any => TagTest { mask: 0, tag: 0, uri: None },
            Self::Kind(kind) => by_kind(*kind, None),
            Self::InNamespace(kind, uri) => by_kind(*kind, Some(document.names.atoms.find(uri)?)),
            Self::Named(kind, name) => {
                let tag = tag(*kind, document.names.find_expanded(name)?);
                TagTest { mask: u32::MAX, tag, uri: None }
            }
        })
    }
}

#[derive(Clone, Copy)]
struct TagTest {
    mask: u32,
    tag: u32,
    uri: Option<Atom>,
}

impl TagTest {
    #[inline]
    fn accepts(self, node: Node<'_>) -> bool {
        let record = node.record();
        record.tag & self.mask == self.tag
            && self.uri.is_none_or(|uri| node.document.names.entry(record.name).uri == uri)
    }
}

impl Document {
    /// The nodes that pass `test`, in document order and without namespace nodes.
    pub(crate) fn nodes_passing(&self, test: &NodeTest) -> impl Iterator<Item = Node<'_>> {
        let test = test.for_document(self);
        self.nodes().filter(move |&node| test.is_some_and(|test| test.accepts(node)))
    }

    /// The node `ids.start` and its following siblings, up to `ids.end`.
    #[inline]
    pub(super) fn siblings(&self, ids: Span) -> impl Iterator<Item = Node<'_>> + Clone {
        let mut next = ids.start;
        iter::from_fn(move || {
            let id = next;
            (id < ids.end).then(|| {
                next = self.record(id).end(id);
                self.node(id)
            })
        })
    }
}

impl<'a> Node<'a> {
    fn has_siblings(self) -> bool {
        !matches!(self.kind(), NodeKind::Root | NodeKind::Attribute | NodeKind::Namespace)
    }

    pub(crate) fn previous_sibling(self) -> Option<Self> {
        let parent = self.record().parent;
        if !self.has_siblings() || self.document.record(parent).content.start == self.id {
            return None;
        }
        self.document.node(self.id - 1).ancestors_or_self().find(|it| it.record().parent == parent)
    }

    /// The nearest node on the preceding or ancestor axis.
    pub(crate) fn previous_in_document(self) -> Option<Self> {
        if !self.has_siblings() {
            return self.parent();
        }
        let before = self.document.node(self.id - 1);
        if before.kind() == NodeKind::Attribute { before.parent() } else { Some(before) }
    }

    /// Whether `other` is one of this node's descendants.
    pub(crate) fn contains(self, other: Self) -> bool {
        std::ptr::eq(self.document, other.document)
            && other.has_siblings()
            && self.descendant_ids().range().contains(&(other.id as usize))
    }

    /// Whether `other` comes after this node and after all that is in it.
    pub(crate) fn ends_before(self, other: Self) -> bool {
        std::ptr::eq(self.document, other.document) && self.record().end(self.id) <= other.id
    }

    /// Passes `visit` the nodes on `axis` that pass `test`, nearest first, until it returns false.
    /// Returns how many nodes were looked at.
    #[inline]
    pub(crate) fn walk(
        self,
        axis: Axis,
        test: &NodeTest,
        mut visit: impl FnMut(Self) -> Result<bool>,
    ) -> Result<usize> {
        if !matches!(axis, Axis::Child | Axis::Attribute) {
            return self.walk_far(axis, test, &mut visit);
        }
        let inside = self.descendant_ids();
        let ids = match axis {
            Axis::Child => inside,
            _ => Span { start: self.id + 1, end: inside.start },
        };
        if ids.start < ids.end
            && let Some(test) = test.for_document(self.document)
        {
            return offer(self.document.siblings(ids), |node| test.accepts(node), &mut visit);
        }
        Ok(1)
    }

    fn walk_far(
        self,
        axis: Axis,
        test: &NodeTest,
        visit: &mut dyn FnMut(Self) -> Result<bool>,
    ) -> Result<usize> {
        let (document, record) = (self.document, self.record());
        let by_name = |node: Self| test.accepts(node);
        match axis {
            Axis::Itself => return offer([self], by_name, visit),
            Axis::Parent => return offer(self.parent(), by_name, visit),
            Axis::Ancestor => return offer(self.ancestors_or_self().skip(1), by_name, visit),
            Axis::AncestorOrSelf => return offer(self.ancestors_or_self(), by_name, visit),
            Axis::Namespace => {
                let (nodes, work) = self.namespace_nodes();
                return Ok(work + offer(nodes, by_name, visit)?);
            }
            Axis::DescendantOrSelf if test.accepts(self) && !visit(self)? => return Ok(1),
            _ => {}
        }
        let Some(test) = test.for_document(document) else { return Ok(1) };
        let accepts = |node: Self| test.accepts(node) && node.kind() != NodeKind::Attribute;
        let node = |id| document.node(id);
        match axis {
            Axis::Following => {
                let start = if self.namespace == 0 { record.end(self.id) } else { self.id + 1 };
                offer((start..narrow(document.records.len())).map(node), accepts, visit)
            }
            Axis::Preceding => {
                let ended = |it: Self| accepts(it) && it.record().end(it.id) <= self.id;
                offer((0..self.id).rev().map(node), ended, visit)
            }
            Axis::FollowingSibling if self.has_siblings() => {
                let end = document.record(record.parent).content.end;
                offer(document.siblings(Span { start: record.end(self.id), end }), accepts, visit)
            }
            Axis::PrecedingSibling => {
                let siblings =
                    iter::successors(self.previous_sibling(), |it| it.previous_sibling());
                offer(siblings, accepts, visit)
            }
            Axis::Descendant | Axis::DescendantOrSelf => {
                let ids = self.descendant_ids();
                offer((ids.start..ids.end).map(node), accepts, visit)
            }
            _ => Ok(1),
        }
    }
}

#[inline]
fn offer<'a>(
    nodes: impl IntoIterator<Item = Node<'a>>,
    accepts: impl Fn(Node<'a>) -> bool,
    visit: &mut (impl FnMut(Node<'a>) -> Result<bool> + ?Sized),
) -> Result<usize> {
    let mut seen = 1;
    for node in nodes {
        seen += 1;
        if accepts(node) && !visit(node)? {
            break;
        }
    }
    Ok(seen)
}
