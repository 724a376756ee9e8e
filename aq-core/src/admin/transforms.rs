use super::{Admin, Put, already_exists, sorted_by_name};
use crate::engine::TRANSFORMS;
use crate::store::{Catalog, Change, DefinitionRecord, QueueRecord, SubscriberRecord};
use crate::transform::Definition;
use crate::{Error, ErrorKind, Message, Result, name};

impl Admin {
    /// Stores a transformation, and fails if it does not compile or the name is taken.
    pub async fn create_transform(
        &self,
        name: &str,
        definition: impl Into<Definition>,
    ) -> Result<()> {
        self.put_transform(name, definition.into(), Put::Create).await
    }

    /// Stores a transformation, or replaces the one that exists.
    pub async fn ensure_transform(
        &self,
        name: &str,
        definition: impl Into<Definition>,
    ) -> Result<()> {
        self.put_transform(name, definition.into(), Put::Ensure).await
    }

    /// Drops a transformation that no subscriber uses.
    pub async fn drop_transform(&self, name: &str) -> Result<()> {
        let key = name::key("transformation", name)?;
        self.edit(None, |catalog| {
            DefinitionRecord::transform_named(&catalog.definitions, name)?;
            if let Some((queue, subscriber)) = users(catalog, name).next() {
                let text = format!(
                    "transformation {name:?} is used by subscriber {:?} of queue {:?}",
                    subscriber.name, queue.name
                );
                return Err(Error::new(ErrorKind::InUse, text));
            }
            Ok(vec![Change::DropDefinition { category: TRANSFORMS.to_owned(), name: key.clone() }])
        })
        .await
    }

    /// All transformations with their names, by name.
    pub async fn transforms(&self) -> Result<Vec<(String, Definition)>> {
        let stored =
            self.read(None).await?.definitions.into_iter().filter(|d| d.category == TRANSFORMS);
        let transforms = stored.map(|d| (d.name, Definition::new(d.kind, d.source)));
        Ok(sorted_by_name(transforms.collect(), |(name, _)| name))
    }

    /// Applies a stored transformation to a message, without touching any queue.
    pub async fn test_transform(&self, name: &str, message: Message) -> Result<Message> {
        self.engine.check_open()?;
        self.engine.transform(None, name).await?.apply(message).await
    }

    async fn put_transform(&self, name: &str, definition: Definition, put: Put) -> Result<()> {
        name::key("transformation", name)?;
        name::check_text("transformation", definition.source())?;
        self.engine.compile(definition.kind(), definition.source(), &self.engine.config.limits)?;
        self.edit(None, |catalog| {
            let old = DefinitionRecord::transform_named(&catalog.definitions, name).ok();
            if let (Some(old), Put::Create) = (old, put) {
                return Err(already_exists("transformation", &old.name, 24184));
            }
            let new = DefinitionRecord {
                category: TRANSFORMS.to_owned(),
                name: old.map_or(name, |old| &old.name).to_owned(),
                kind: definition.kind().to_owned(),
                source: definition.source().to_owned(),
            };
            if old == Some(&new) {
                return Ok(Vec::new());
            }
            // New versions of the queues that use it make their consumers compile it again.
            let renewals = users(catalog, name).map(|(queue, _)| Change::UpdateQueue {
                queue: queue.id,
                settings: queue.settings.clone(),
            });
            Ok(renewals.chain([Change::PutDefinition { definition: new }]).collect())
        })
        .await
    }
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
