//! The open elements of a result, with the namespace declarations that their names need.

use std::collections::HashSet;

use crate::tree::{Atom, Atoms, Bindings, QName, Span, XML_NAMESPACE, XMLNS_NAMESPACE, same_uri};

/// Identifies a whole set of namespaces, so that an element whose parent has the same set needs
/// no look at its members.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NamespaceSet {
    Unknown,
    /// That of literal result elements, by its index in the stylesheet.
    Literal(usize),
    /// That of a copied element, by its document and scope.
    Copied(u64, u32),
}

#[derive(Clone, Copy)]
struct StoredName {
    qualified: Span,
    local_start: usize,
    uri: Atom,
}

struct OpenElement {
    name: StoredName,
    bindings_mark: usize,
    /// A set whose members are all in scope here.
    known: NamespaceSet,
}

/// How many recent declarations are searched for a prefix to reuse.
const REUSE_WINDOW: usize = 64;
/// Up to this many attributes are compared in pairs rather than hashed.
const FEW_ATTRIBUTES: usize = 12;

#[derive(Default)]
pub(super) struct Elements {
    open: Vec<OpenElement>,
    /// The names of the open elements, then the attributes of the innermost.
    text: String,
    attributes: Vec<(StoredName, Span)>,
    atoms: Atoms,
    bindings: Bindings,
    /// For each prefix, the last element that relies on its present meaning.
    used_by: Vec<u64>,
    started: u64,
    generated_prefixes: usize,
}

impl Elements {
    #[inline]
    pub(super) fn depth(&self) -> usize {
        self.open.len()
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.text.len() + size_of_val(self.attributes.as_slice()) + self.atoms.size()
    }

    #[inline]
    pub(super) fn open(&mut self, name: QName<'_>) {
        self.started += 1;
        self.generated_prefixes = 0;
        let qualified = Span::append(&mut self.text, name.qualified);
        let mut stored = StoredName { qualified, local_start: name.local_start, uri: Atom::EMPTY };
        let known = self.open.last().map_or(NamespaceSet::Unknown, |parent| parent.known);
        self.open.push(OpenElement { name: stored, bindings_mark: self.bindings.mark(), known });
        // Nothing relies on any prefix yet, so this succeeds.
        stored.uri = self.claim(name.prefix(), name.uri).unwrap_or_default();
        if let Some(element) = self.open.last_mut() {
            element.name = stored;
        }
    }

    #[inline]
    pub(super) fn close(&mut self) {
        if let Some(element) = self.open.pop() {
            self.text.truncate(element.name.qualified.start as usize);
            self.bindings.restore(element.bindings_mark);
        }
    }

    /// Makes `prefix` stand for `uri` on the innermost element, unless it relies on another
    /// meaning.
    #[inline]
    pub(super) fn claim(&mut self, prefix: &str, uri: &str) -> Option<Atom> {
        let prefix = self.atoms.intern(prefix);
        if self.used_by.len() <= prefix.index() {
            self.used_by.resize(prefix.index() + 8, 0);
        }
        let is_used =
            std::mem::replace(&mut self.used_by[prefix.index()], self.started) == self.started;
        let bound = self.bindings.get(prefix);
        if same_uri(self.atoms.get(bound), uri) {
            return Some(bound);
        }
        if is_used || prefix == Atom::XML {
            return None;
        }
        let uri = self.atoms.intern(uri);
        self.bindings.bind(prefix, uri);
        if bound != Atom::EMPTY {
            self.set_known(NamespaceSet::Unknown);
        }
        Some(uri)
    }

    /// The set that is known to be in scope on the innermost element.
    #[inline]
    pub(super) fn known(&self) -> NamespaceSet {
        self.open.last().map_or(NamespaceSet::Unknown, |element| element.known)
    }

    fn set_known(&mut self, set: NamespaceSet) {
        if let Some(element) = self.open.last_mut() {
            element.known = set;
        }
    }

    /// Declares `members`, after which all of `set` is in scope.
    pub(super) fn declare<'m>(
        &mut self,
        set: NamespaceSet,
        members: impl Iterator<Item = (&'m str, &'m str)>,
    ) {
        let refused = members.filter(|(prefix, uri)| self.claim(prefix, uri).is_none()).count();
        self.set_known(if refused == 0 { set } else { NamespaceSet::Unknown });
    }

    #[inline]
    pub(super) fn add_attribute(&mut self, name: QName<'_>, value: &str) {
        let as_written = match (name.local_start, name.uri.is_empty()) {
            (0, true) => Some(Atom::EMPTY),
            (0, false) | (_, true) => None,
            (_, false) if needs_other_prefix(name) => None,
            (_, false) => self.claim(name.prefix(), name.uri),
        };
        let name = match as_written {
            Some(uri) => {
                let qualified = Span::append(&mut self.text, name.qualified);
                StoredName { qualified, local_start: name.local_start, uri }
            }
            None => self.store_with_other_prefix(name),
        };
        self.attributes.push((name, Span::append(&mut self.text, value)));
    }

    fn store_with_other_prefix(&mut self, name: QName<'_>) -> StoredName {
        let (mut prefix, mut uri) = (String::new(), Atom::EMPTY);
        if !name.uri.is_empty() {
            prefix = self.prefix_for(name.uri);
            uri = self.claim(&prefix, name.uri).unwrap_or_default();
            prefix.push(':');
        }
        let start = Span::append(&mut self.text, &prefix).start;
        let end = Span::append(&mut self.text, name.local()).end;
        StoredName { qualified: Span { start, end }, local_start: prefix.len(), uri }
    }

    /// A prefix that stands for `uri` already, or else a free one.
    fn prefix_for(&mut self, uri: &str) -> String {
        let uri = self.atoms.intern(uri);
        let recent = self.bindings.bound_since(0).rev().take(REUSE_WINDOW);
        let mut candidates = recent.chain([(Atom::XML, Atom::XML_NAMESPACE)]);
        if let Some((prefix, _)) = candidates.find(|it| it.0 != Atom::EMPTY && it.1 == uri) {
            return self.atoms.get(prefix).to_owned();
        }
        loop {
            let prefix = format!("ns{}", self.generated_prefixes);
            self.generated_prefixes += 1;
            if self.atoms.find(&prefix).is_none_or(|it| self.bindings.get(it) == Atom::EMPTY) {
                return prefix;
            }
        }
    }

    /// Of the attributes that share a name, keeps the last.
    #[inline]
    pub(super) fn drop_replaced_attributes(&mut self) {
        if self.attributes.len() < 2 {
            return;
        }
        let text = self.text.as_bytes();
        let key = |(name, _): &(StoredName, Span)| {
            (name.uri, &text[name.qualified.range()][name.local_start..])
        };
        let all = &self.attributes;
        let repeats = |(at, it)| all[..at].iter().any(|earlier| key(earlier) == key(it));
        if all.len() > FEW_ATTRIBUTES || all.iter().enumerate().any(repeats) {
            let mut seen = HashSet::new();
            self.attributes.reverse();
            self.attributes.retain(|attribute| seen.insert(key(attribute)));
            self.attributes.reverse();
        }
    }

    /// Forgets the attributes, once the start tag is written.
    #[inline]
    pub(super) fn clear_attributes(&mut self) {
        if let (false, Some(element)) = (self.attributes.is_empty(), self.open.last()) {
            self.text.truncate(element.name.qualified.end as usize);
            self.attributes.clear();
        }
    }

    #[inline]
    fn qname(&self, name: StoredName) -> QName<'_> {
        let qualified = name.qualified.of(&self.text);
        QName { qualified, local_start: name.local_start, uri: self.atoms.get(name.uri) }
    }

    /// The name of the innermost element.
    #[inline]
    pub(super) fn name(&self) -> QName<'_> {
        self.open.last().map_or(QName::default(), |element| self.qname(element.name))
    }

    /// The prefixes and URIs that the innermost element declares.
    #[inline]
    pub(super) fn declarations(&self) -> impl Iterator<Item = (&str, &str)> {
        let mark = self.open.last().map_or(0, |element| element.bindings_mark);
        self.bindings.bound_since(mark).map(|it| (self.atoms.get(it.0), self.atoms.get(it.1)))
    }

    #[inline]
    pub(super) fn attributes(&self) -> impl Iterator<Item = (QName<'_>, &str)> {
        self.attributes.iter().map(|&(name, value)| (self.qname(name), value.of(&self.text)))
    }
}

/// Whether the name misuses one of the reserved prefixes or namespaces.
fn needs_other_prefix(name: QName<'_>) -> bool {
    debug_assert_ne!(name.uri, XMLNS_NAMESPACE);
    name.prefix() == "xmlns" || (name.prefix() == "xml") != (name.uri == XML_NAMESPACE)
}
