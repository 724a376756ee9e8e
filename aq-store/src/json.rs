//! The engine's own records, which stores keep as JSON text.

use std::collections::BTreeMap;

use aq_model::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Catalog, Change, Checkpoint, DefinitionRecord, QueueRecord};

/// The fields that a later release has added to a record, which must survive its being rewritten.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Unknown(BTreeMap<String, serde_json::Value>);

/// A record as the text that is stored.
pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::invalid(error.to_string()))
}

/// serde's own error might quote a secret.
pub(crate) fn from_json<T: DeserializeOwned>(
    what: impl std::fmt::Display,
    json: &str,
) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|_| Error::new(ErrorKind::Storage, format!("the stored {what} is damaged")))
}

impl Checkpoint {
    /// Its state, or the default if it has none.
    pub fn parse<T: DeserializeOwned + Default>(&self) -> Result<T> {
        self.state.as_deref().map_or_else(|| Ok(T::default()), |json| from_json("checkpoint", json))
    }
}

impl DefinitionRecord {
    /// The record that its source holds.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        from_json(format_args!("{} {:?}", self.category, self.name), &self.source)
    }
}

impl Catalog {
    /// The `format` in a catalog's serde form, even if the rest cannot be read.
    pub fn format_in(json: &str) -> Option<i64> {
        #[derive(Deserialize)]
        struct Head {
            format: i64,
        }
        serde_json::from_str(json).ok().map(|Head { format }| format)
    }

    /// The definitions of one category.
    pub fn defined(&self, category: &str) -> impl Iterator<Item = &DefinitionRecord> {
        self.definitions.iter().filter(move |stored| stored.category == category)
    }

    /// The definition of this name, in any case.
    pub fn find_definition(&self, category: &str, name: &str) -> Option<&DefinitionRecord> {
        let is_it =
            |d: &&DefinitionRecord| d.category == category && d.name.eq_ignore_ascii_case(name);
        self.definitions.iter().find(is_it)
    }

    /// The change that stores a value under a name, unless it is there already.
    pub fn defining(
        &self,
        category: &str,
        name: &str,
        value: &impl Serialize,
    ) -> Result<Option<Change>> {
        let (old, source) = (self.find_definition(category, name), to_json(value)?);
        let differs = old.is_none_or(|old| old.source != source);
        let name = old.map_or(name, |old| &old.name).to_owned();
        let definition = DefinitionRecord {
            category: category.to_owned(),
            name,
            kind: "json".to_owned(),
            source,
        };
        Ok(differs.then_some(Change::PutDefinition { definition }))
    }
}

impl Change {
    /// The change that removes a definition.
    pub fn undefining(category: &str, name: &str) -> Self {
        Self::DropDefinition { category: category.to_owned(), name: aq_model::name::fold(name) }
    }

    /// The change that gives a queue a new version and nothing else.
    pub fn renewing(queue: &QueueRecord) -> Self {
        Self::UpdateQueue { queue: queue.id, settings: queue.settings.clone() }
    }
}
