use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{Catalog, Change, DefinitionRecord, QueueRecord, SubscriberRecord};

use crate::admin::{Admin, Put, already_exists, sorted_by_name};
use crate::catalog::grants::revoking_on_transform;
use crate::engine::transforms::{TRANSFORMS, check_source, transform_named};
use crate::propagation::sources::SourceRecord;
use crate::transformation::Definition;
use crate::transformation::context::Purpose;

/// A stored transformation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransformInfo {
    /// Its name.
    pub name: String,
    /// What it does.
    pub definition: Definition,
}

impl Admin {
    /// Stores a transformation, and fails if it does not compile or the name is taken.
    /// See [`ensure_transform`](Self::ensure_transform) for an example.
    pub async fn create_transform(
        &self,
        name: &str,
        definition: impl Into<Definition>,
    ) -> Result<()> {
        self.put_transform(name, definition.into(), Put::Create).await
    }

    /// Stores a transformation, or replaces the one that exists.
    ///
    /// ```
    /// # use aq_core::*;
    /// # async fn example(admin: Admin, mapping: transform::Definition) -> Result<()> {
    /// admin.ensure_transform("in_euros", mapping).await?; // a `Mapping`, a `Pipeline` or any step
    /// admin.ensure_subscriber("orders", Subscriber::new("europe").transform("in_euros")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn ensure_transform(
        &self,
        name: &str,
        definition: impl Into<Definition>,
    ) -> Result<()> {
        self.put_transform(name, definition.into(), Put::Ensure).await
    }

    /// Replaces a transformation. It must still take the payloads of the queues whose subscribers
    /// use it.
    pub async fn alter_transform(
        &self,
        name: &str,
        definition: impl Into<Definition>,
    ) -> Result<()> {
        self.put_transform(name, definition.into(), Put::Alter).await
    }

    /// Drops a transformation that no subscriber or source uses, with the grants on it.
    pub async fn drop_transform(&self, name: &str) -> Result<()> {
        name::key("transformation", name)?;
        self.edit(None, |catalog| {
            transform_named(&catalog.definitions, name)?;
            if let Some((queue, subscriber)) = users(catalog, name).next() {
                let text = format!(
                    "transformation {name:?} is used by subscriber {:?} of queue {:?}",
                    subscriber.name, queue.name
                );
                return Err(Error::new(ErrorKind::InUse, text));
            }
            SourceRecord::check_unused(catalog, ("transformation", name), |s| s.transform)?;
            let drop = Change::undefining(TRANSFORMS, name);
            Ok(renewals(catalog)
                .chain([drop])
                .chain(revoking_on_transform(catalog, name)?)
                .collect())
        })
        .await
    }

    /// All transformations, by name.
    pub async fn transforms(&self) -> Result<Vec<TransformInfo>> {
        let stored =
            self.read(None).await?.definitions.into_iter().filter(|d| d.category == TRANSFORMS);
        let transforms = stored
            .map(|d| TransformInfo { name: d.name, definition: Definition::new(d.kind, d.source) });
        Ok(sorted_by_name(transforms.collect(), |transform| &transform.name))
    }

    /// One transformation's definition.
    pub async fn transform(&self, name: &str) -> Result<Definition> {
        let catalog = self.read(Some(&[name::key("transformation", name)?])).await?;
        let stored = transform_named(&catalog.definitions, name)?;
        Ok(Definition::new(&stored.kind, &stored.source))
    }

    async fn put_transform(&self, name: &str, definition: Definition, put: Put) -> Result<()> {
        name::key("transformation", name)?;
        name::check_text("transformation", definition.source())?;
        let (kind, source) = (definition.kind(), definition.source());
        let catalog = self.read(None).await?;
        let purpose = match transform_named(&catalog.definitions, name) {
            Ok(old) if old.kind == kind && old.source == source => Purpose::Checking,
            _ => Purpose::Storing,
        };
        let compiled = self.engine.transforms.check_to_store(kind, source, purpose).await?;
        self.edit_from(Some(catalog), None, |catalog| {
            let old = match (transform_named(&catalog.definitions, name), put) {
                (Ok(old), Put::Create) => {
                    return Err(already_exists("transformation", &old.name, 24184));
                }
                (Err(missing), Put::Alter) => return Err(missing),
                (old, _) => old.ok(),
            };
            let new = DefinitionRecord {
                category: TRANSFORMS.to_owned(),
                name: old.map_or(name, |old| &old.name).to_owned(),
                kind: definition.kind().to_owned(),
                source: definition.source().to_owned(),
            };
            if old == Some(&new) {
                return Ok(Vec::new());
            }
            users(catalog, name)
                .try_for_each(|(queue, _)| check_source(name, &*compiled, queue))?;
            let renewals = renewals(catalog).filter(|_| old.is_some());
            Ok(renewals.chain([Change::PutDefinition { definition: new }]).collect())
        })
        .await
    }
}

/// Clients keep what they have compiled for as long as a queue's version stands, and a call may
/// name any transformation on any queue.
fn renewals(catalog: &Catalog) -> impl Iterator<Item = Change> {
    catalog.queues.iter().map(Change::renewing)
}

/// Each queue that uses the transformation, with one subscriber that does.
fn users<'a>(
    catalog: &'a Catalog,
    name: &'a str,
) -> impl Iterator<Item = (&'a QueueRecord, &'a SubscriberRecord)> {
    let uses = |s: &&SubscriberRecord| {
        s.settings.transform.as_ref().is_some_and(|t| t.eq_ignore_ascii_case(name))
    };
    catalog
        .queues
        .iter()
        .filter_map(move |queue| Some((queue, queue.subscribers.iter().find(uses)?)))
}
