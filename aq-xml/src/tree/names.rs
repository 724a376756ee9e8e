//! Names: a document's table of them, and the forms that other modules pass around.

use std::fmt;
use std::hash::{Hash, Hasher};

use hashbrown::HashTable;

use super::atoms::hash;
use super::{Atom, Atoms, Span, narrow};

fn combine(text_hash: u64, uri_hash: u64) -> u64 {
    text_hash ^ uri_hash.rotate_left(23)
}

/// A name as it is written, with its namespace.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct QName<'a> {
    pub(crate) qualified: &'a str,
    /// The offset of the local part in `qualified`.
    pub(crate) local_start: usize,
    pub(crate) uri: &'a str,
}

impl<'a> QName<'a> {
    #[inline]
    pub(crate) fn new(qualified: &'a str, uri: &'a str) -> Self {
        let colon = qualified.bytes().position(|byte| byte == b':');
        Self { qualified, local_start: colon.map_or(0, |at| at + 1), uri }
    }

    #[inline]
    pub(crate) fn prefix(self) -> &'a str {
        &self.qualified[..self.local_start.saturating_sub(1)]
    }

    #[inline]
    pub(crate) fn local(self) -> &'a str {
        &self.qualified[self.local_start..]
    }
}

/// A namespace and a local name, hashed once so that it is quick to find in any document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ExpandedName {
    pub(crate) hash: u64,
    pub(crate) uri: Box<str>,
    pub(crate) local: Box<str>,
}

impl ExpandedName {
    pub(crate) fn new(uri: &str, local: &str) -> Self {
        Self { hash: combine(hash(local), hash(uri)), uri: uri.into(), local: local.into() }
    }

    /// Reads `local` or `{uri}local`, the form that [`fmt::Display`] writes.
    pub(crate) fn from_braced(text: &str) -> Self {
        let parts = text.strip_prefix('{').and_then(|rest| rest.rsplit_once('}'));
        let (uri, local) = parts.unwrap_or(("", text));
        Self::new(uri, local)
    }
}

impl Hash for ExpandedName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl fmt::Display for ExpandedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.uri.is_empty() {
            write!(f, "{{{}}}", self.uri)?;
        }
        f.write_str(&self.local)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct NameEntry {
    qualified: Span,
    local: Span,
    pub(crate) uri: Atom,
    /// The first entry that has the same namespace and local name.
    pub(crate) expanded: u32,
    pub(crate) expanded_hash: u64,
    qualified_hash: u64,
}

/// The names in one document, each stored once and known by its index.
#[derive(Clone, Default)]
pub(crate) struct Names {
    pub(crate) atoms: Atoms,
    text: String,
    entries: Vec<NameEntry>,
    by_qualified: HashTable<u32>,
    by_expanded: HashTable<u32>,
}

impl Names {
    pub(crate) fn with_capacity(names: usize) -> Self {
        Self {
            atoms: Atoms::default(),
            text: String::with_capacity(names * 12),
            entries: Vec::with_capacity(names),
            by_qualified: HashTable::with_capacity(names),
            by_expanded: HashTable::with_capacity(names),
        }
    }

    #[inline]
    pub(crate) fn entry(&self, name: u32) -> &NameEntry {
        &self.entries[name as usize]
    }

    #[inline]
    pub(crate) fn qname(&self, name: u32) -> QName<'_> {
        let entry = self.entry(name);
        QName {
            qualified: entry.qualified.of(&self.text),
            local_start: (entry.local.start - entry.qualified.start) as usize,
            uri: self.atoms.get(entry.uri),
        }
    }

    #[inline]
    pub(crate) fn is(&self, name: u32, wanted: &ExpandedName) -> bool {
        let entry = self.entry(name);
        entry.expanded_hash == wanted.hash
            && entry.local.holds(&self.text, &wanted.local)
            && same_uri(self.atoms.get(entry.uri), &wanted.uri)
    }

    /// The index that all names with this namespace and local part share.
    #[inline]
    pub(crate) fn find_expanded(&self, wanted: &ExpandedName) -> Option<u32> {
        self.by_expanded.find(wanted.hash, |&name| self.is(name, wanted)).copied()
    }

    #[inline]
    pub(crate) fn find(&self, qualified: &str, uri: Atom) -> Option<u32> {
        let hash = combine(hash(qualified), self.atoms.hash_of(uri));
        let same = |&name: &u32| {
            let entry = self.entry(name);
            entry.uri == uri && entry.qualified.holds(&self.text, qualified)
        };
        self.by_qualified.find(hash, same).copied()
    }

    pub(crate) fn intern(&mut self, name: QName<'_>) -> u32 {
        let uri = self.atoms.intern(name.uri);
        self.find(name.qualified, uri)
            .unwrap_or_else(|| self.insert(name.qualified, name.local(), uri))
    }

    /// Adds a name that [`Self::find`] did not find.
    pub(crate) fn insert(&mut self, qualified: &str, local: &str, uri: Atom) -> u32 {
        let name = narrow(self.entries.len());
        let uri_hash = self.atoms.hash_of(uri);
        let qualified_hash = combine(hash(qualified), uri_hash);
        let expanded_hash = combine(hash(local), uri_hash);
        let same = |&other: &u32| {
            let other = self.entry(other);
            other.uri == uri && other.local.holds(&self.text, local)
        };
        let expanded = self.by_expanded.find(expanded_hash, same).copied().unwrap_or(name);
        let qualified = Span::append(&mut self.text, qualified);
        let local = Span { start: qualified.end - narrow(local.len()), end: qualified.end };
        let entries = &mut self.entries;
        entries.push(NameEntry { qualified, local, uri, expanded, expanded_hash, qualified_hash });
        self.by_qualified
            .insert_unique(qualified_hash, name, |&n| entries[n as usize].qualified_hash);
        if expanded == name {
            self.by_expanded
                .insert_unique(expanded_hash, name, |&n| entries[n as usize].expanded_hash);
        }
        name
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn size(&self) -> usize {
        self.atoms.size() + self.text.len() + self.entries.len() * size_of::<(NameEntry, u64)>()
    }
}

/// Compares namespaces. Most are empty, and those need no call to `memcmp`.
#[inline]
pub(crate) fn same_uri(a: &str, b: &str) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}
