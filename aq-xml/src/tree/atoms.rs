//! Interned prefixes and namespace URIs, and the bindings between them.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Span, narrow};

pub(crate) const XML_NAMESPACE: &str = "http://www.w3.org/XML/1998/namespace";
pub(crate) const XMLNS_NAMESPACE: &str = "http://www.w3.org/2000/xmlns/";

/// Hashes with one seed for the whole process, so that a hash computed when an expression is
/// compiled can be looked up in any document.
#[inline]
pub(super) fn hash(text: &str) -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    if text.is_empty() {
        return 0;
    }
    let mut hasher = SEED.build_hasher();
    hasher.write(text.as_bytes());
    hasher.finish()
}

/// A string in an [`Atoms`] table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Atom(u32);

impl Atom {
    pub(crate) const EMPTY: Self = Self(0);
    pub(crate) const XML: Self = Self(1);
    pub(crate) const XML_NAMESPACE: Self = Self(2);

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The strings behind the constants of [`Atom`]. A table needs no memory until it holds others.
const BUILT_IN: [&str; 3] = ["", "xml", XML_NAMESPACE];

#[derive(Clone, Default)]
pub(crate) struct Atoms {
    text: String,
    entries: Vec<(Span, u64)>,
    table: HashTable<u32>,
}

impl Atoms {
    #[inline]
    pub(crate) fn get(&self, atom: Atom) -> &str {
        match atom.index().checked_sub(BUILT_IN.len()) {
            Some(index) => self.entries[index].0.of(&self.text),
            None => BUILT_IN[atom.index()],
        }
    }

    #[inline]
    pub(super) fn hash_of(&self, atom: Atom) -> u64 {
        match atom.index().checked_sub(BUILT_IN.len()) {
            Some(index) => self.entries[index].1,
            None => hash(BUILT_IN[atom.index()]),
        }
    }

    #[inline]
    pub(crate) fn find(&self, text: &str) -> Option<Atom> {
        match text {
            "" => Some(Atom::EMPTY),
            "xml" => Some(Atom::XML),
            XML_NAMESPACE => Some(Atom::XML_NAMESPACE),
            _ => self
                .table
                .find(hash(text), |&index| self.entries[index as usize].0.holds(&self.text, text))
                .map(|index| Atom(index + narrow(BUILT_IN.len()))),
        }
    }

    #[inline]
    pub(crate) fn intern(&mut self, text: &str) -> Atom {
        self.find(text).unwrap_or_else(|| self.insert(text))
    }

    fn insert(&mut self, text: &str) -> Atom {
        let (index, hash) = (narrow(self.entries.len()), hash(text));
        self.entries.push((Span::append(&mut self.text, text), hash));
        self.table.insert_unique(hash, index, |&index| self.entries[index as usize].1);
        Atom(index + narrow(BUILT_IN.len()))
    }

    pub(crate) fn size(&self) -> usize {
        self.text.len() + self.entries.len() * size_of::<(Span, u64, u32)>()
    }
}

/// The namespace that each prefix stands for, while elements open and close.
#[derive(Default)]
pub(crate) struct Bindings {
    by_prefix: Vec<Atom>,
    /// Each prefix that was bound, with the namespace that it had before.
    history: Vec<(Atom, Atom)>,
}

impl Bindings {
    /// The namespace of `prefix`, which is empty if it has none.
    #[inline]
    pub(crate) fn get(&self, prefix: Atom) -> Atom {
        if prefix == Atom::XML {
            return Atom::XML_NAMESPACE;
        }
        self.by_prefix.get(prefix.index()).copied().unwrap_or_default()
    }

    pub(crate) fn bind(&mut self, prefix: Atom, uri: Atom) {
        if self.by_prefix.len() <= prefix.index() {
            self.by_prefix.resize(prefix.index() + 1, Atom::EMPTY);
        }
        self.history.push((prefix, std::mem::replace(&mut self.by_prefix[prefix.index()], uri)));
    }

    /// The present state, for [`Self::restore`] and [`Self::bound_since`].
    #[inline]
    pub(crate) fn mark(&self) -> usize {
        self.history.len()
    }

    #[inline]
    pub(crate) fn restore(&mut self, mark: usize) {
        while self.history.len() > mark
            && let Some((prefix, uri)) = self.history.pop()
        {
            self.by_prefix[prefix.index()] = uri;
        }
    }

    /// The prefixes bound after `mark`, each with its present namespace.
    #[inline]
    pub(crate) fn bound_since(&self, mark: usize) -> impl DoubleEndedIterator<Item = (Atom, Atom)> {
        self.history[mark..].iter().map(|&(prefix, _)| (prefix, self.get(prefix)))
    }
}
