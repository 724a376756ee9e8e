//! The URL schemes of brokers that one client knows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aq_model::name;

use super::Connector;

#[derive(Clone)]
enum Entry {
    /// The connector checks definitions, but runners leave its links to others.
    Checking(Arc<dyn Connector>),
    Serving(Arc<dyn Connector>),
}

#[derive(Clone, Default)]
pub(crate) struct Connectors {
    entries: BTreeMap<String, Entry>,
    /// The schemes of AQ's own connectors, which every client knows, with or without the connector.
    built_in: BTreeSet<String>,
}

impl Connectors {
    pub(crate) fn add_scheme(&mut self, scheme: &str) {
        self.built_in.insert(name::fold(scheme));
    }

    pub(crate) fn add_checking(&mut self, connector: impl Connector) {
        self.add(Arc::new(connector), Entry::Checking);
    }

    pub(crate) fn add_serving(&mut self, connector: impl Connector) {
        self.add(Arc::new(connector), Entry::Serving);
    }

    fn add(&mut self, connector: Arc<dyn Connector>, entry: fn(Arc<dyn Connector>) -> Entry) {
        let schemes = connector.schemes().iter();
        self.entries.extend(schemes.map(|scheme| (name::fold(scheme), entry(connector.clone()))));
    }

    pub(crate) fn schemes(&self) -> impl Iterator<Item = &String> {
        self.entries.keys().chain(&self.built_in).collect::<BTreeSet<_>>().into_iter()
    }

    pub(crate) fn knows(&self, url: &str) -> bool {
        self.entry(url).is_some() || self.is_built_in(url)
    }

    pub(crate) fn is_built_in(&self, url: &str) -> bool {
        scheme_in(url).is_some_and(|scheme| self.built_in.contains(&scheme))
    }

    pub(crate) fn checking(&self, url: &str) -> Option<&dyn Connector> {
        let (Entry::Checking(connector) | Entry::Serving(connector)) = self.entry(url)?;
        Some(&**connector)
    }

    pub(crate) fn serving(&self, url: &str) -> Option<&Arc<dyn Connector>> {
        if let Entry::Serving(connector) = self.entry(url)? { Some(connector) } else { None }
    }

    /// False only if the URLs are known to be for different connectors.
    pub(crate) fn are_alike(&self, one: &str, other: &str) -> bool {
        let pair = self.checking(one).zip(self.checking(other));
        pair.is_none_or(|(one, other)| one.schemes() == other.schemes())
    }

    fn entry(&self, url: &str) -> Option<&Entry> {
        self.entries.get(&scheme_in(url)?)
    }
}

/// A URL's scheme in lower case. Only this is ever quoted, since the rest may hold a password.
pub fn scheme_in(url: &str) -> Option<String> {
    let is_scheme =
        |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    url.split_once(':').map(|(scheme, _)| scheme).filter(is_scheme).map(name::fold)
}
