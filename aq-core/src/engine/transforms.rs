//! Finds, compiles and runs the transformations of sends and takes.

use std::collections::HashMap;
use std::sync::Arc;

use aq_model::{Error, ErrorKind, Limits, Message, Result, name};
use aq_store::{DefinitionRecord, QueueRecord, Tx, Via};
use parking_lot::Mutex;

use super::Engine;
use super::lease::Lease;
use super::queues::{QueueState, transform_named};
use super::scan::Seen;
use super::take::Selection;
use crate::transformation::checked::Checked;
use crate::transformation::context::{Context, Purpose};
use crate::transformation::{Definition, Transform};

type Compiled = Arc<dyn Transform>;

/// The latest definition of each name that this client has compiled.
#[derive(Default)]
pub(super) struct TransformCache(Mutex<HashMap<String, (DefinitionRecord, Compiled)>>);

impl Engine {
    /// The current form of a named transformation.
    pub(crate) async fn transform(&self, name: &str) -> Result<Compiled> {
        self.check_open()?;
        let key = name::key("transformation", name)?;
        self.compiled(name, &self.store.catalog().read(Via::Pool, Some(&[key])).await?.definitions)
    }

    /// A named transformation as of this version of the queue. The store checks that version in
    /// every send and claim, so a call needs no look at the catalog to be up to date.
    async fn transform_on(&self, tx: Tx<'_>, queue: &QueueState, name: &str) -> Result<Compiled> {
        let key = name::key("transformation", name)?;
        if let Some(known) = queue.named_transforms.lock().get(&key) {
            return Ok(known.clone());
        }
        let catalog = self
            .store
            .catalog()
            .read(tx.into(), Some(&[key.clone(), name::fold(queue.name())]))
            .await?;
        let transform = self.compiled(name, &catalog.definitions)?;
        // A transaction's snapshot may be older than the queue's definition here.
        let version = |record: &QueueRecord| (record.id, record.version);
        if catalog.queues.iter().any(|read| version(read) == version(&queue.record)) {
            queue.named_transforms.lock().insert(key, transform.clone());
        }
        Ok(transform)
    }

    pub(crate) async fn transform_to_read(
        &self,
        tx: Tx<'_>,
        queue: &QueueState,
        name: &str,
    ) -> Result<Compiled> {
        let transform = self.transform_on(tx, queue, name).await?;
        check_source(name, &*transform, &queue.record).map(|()| transform)
    }

    /// The one that the call names, or else the subscriber's own; none if no body is wanted.
    pub(super) async fn transform_to_take(
        &self,
        tx: Tx<'_>,
        queue: &QueueState,
        consumer: &str,
        selection: &Selection,
    ) -> Result<Option<Compiled>> {
        let transform = match &selection.transform {
            Some(name) => Some(self.transform_to_read(tx, queue, name).await?),
            None if !selection.bodies => None,
            None => queue.subscriber(consumer).and_then(|s| s.transform.clone()).transpose()?,
        };
        Ok(transform.filter(|_| selection.bodies))
    }

    pub(super) fn compiled(&self, name: &str, stored: &[DefinitionRecord]) -> Result<Compiled> {
        let definition = transform_named(stored, name)?;
        let key = name::fold(name);
        // Held while compiling, so that tasks which start together compile it once.
        let mut cache = self.transforms.0.lock();
        if let Some((_, transform)) = cache.get(&key).filter(|(known, _)| known == definition) {
            return Ok(transform.clone());
        }
        let inner = self
            .compile_stored(&definition.kind, &definition.source)
            .map_err(|error| error.context(format!("transformation {name:?}")))?;
        let transform = Checked::around(inner, Some(&definition.name), self.config.limits.clone());
        cache.insert(key, (definition.clone(), transform.clone()));
        Ok(transform)
    }

    pub(super) fn compile_stored(&self, kind: &str, source: &str) -> Result<Compiled> {
        self.compile(kind, source, &self.context(self.config.limits.for_stored(), Purpose::Running))
    }

    /// Checks a definition that is to be stored. Also gives the stored functions that it calls.
    /// One that `is_in_use` already, here or where it was exported, is spared the checks for an author.
    pub(crate) fn compile_to_store(
        &self,
        kind: &str,
        source: &str,
        is_in_use: bool,
    ) -> Result<(Compiled, Vec<String>)> {
        let purpose = if is_in_use { Purpose::Checking } else { Purpose::Storing };
        let context = self.context(self.config.limits.clone(), purpose);
        Ok((self.compile(kind, source, &context)?, context.into_stored_functions()))
    }

    pub(crate) fn compile_unstored(&self, definition: &Definition) -> Result<Compiled> {
        let context = self.context(self.config.limits.clone(), Purpose::Running);
        let inner = self.compile(definition.kind(), definition.source(), &context)?;
        Ok(Checked::around(inner, None, self.config.limits.clone()))
    }

    /// A process that lacks the kind cannot know its types. Each message is checked in any case.
    pub(crate) fn check_attachable(
        &self,
        stored: &DefinitionRecord,
        to: &QueueRecord,
    ) -> Result<()> {
        if to.table.settings.payload.is_none() {
            return Ok(());
        }
        match self.check_stored(&stored.kind, &stored.source) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
            checked => check_source(&stored.name, &*checked?, to),
        }
    }

    /// Compiles a stored definition without needing its Rust functions.
    pub(crate) fn check_stored(&self, kind: &str, source: &str) -> Result<Compiled> {
        self.compile(
            kind,
            source,
            &self.context(self.config.limits.for_stored(), Purpose::Checking),
        )
    }

    fn context(&self, limits: Limits, purpose: Purpose) -> Context<'_> {
        Context::new(&self.config.registry, &self.store, limits, purpose)
    }

    fn compile(&self, kind: &str, source: &str, context: &Context<'_>) -> Result<Compiled> {
        match self.config.registry.kinds.iter().find(|known| known.name() == kind) {
            Some(known) => known.compile(source, context),
            None => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the transformation kind {kind:?} is not registered in this process; \
                     enable the feature \"transform\" or call Config::transform_kind"
                ),
            )),
        }
    }
}

/// Fails unless the transformation takes the queue's type of payload.
pub(crate) fn check_source(
    name: &str,
    transform: &dyn Transform,
    queue: &QueueRecord,
) -> Result<()> {
    let Some(kind) = queue.table.settings.payload.filter(|kind| !transform.takes(*kind)) else {
        return Ok(());
    };
    let (refusal, queue) = (transform.refusal_of(kind), &queue.name);
    let text = format!("transformation {name:?} {refusal}, which is what queue {queue:?} holds");
    Err(Error::payload(text).with_ora(24095))
}

/// The messages of one send, which may have to start again under a newer definition.
pub(super) struct Outgoing<'a> {
    given: Vec<Message>,
    transform: Option<&'a str>,
    /// What a transformation made of them, so that it runs again only if it has changed.
    made: Option<(Compiled, Result<Vec<Message>>)>,
}

impl<'a> Outgoing<'a> {
    pub(super) fn new(given: Vec<Message>, transform: Option<&'a str>) -> Self {
        Self { given, transform, made: None }
    }

    pub(super) async fn messages(
        &mut self,
        engine: &Engine,
        tx: Tx<'_>,
        queue: &QueueState,
    ) -> Result<&[Message]> {
        let Some(name) = self.transform else { return Ok(&self.given) };
        let transform = engine.transform_on(tx, queue, name).await?;
        let made = match self.made.take().filter(|(by, _)| Arc::ptr_eq(by, &transform)) {
            Some((_, made)) => made,
            None => transform.apply_to_all_or_none(self.given.clone()).await,
        };
        self.made.insert((transform, made)).1.as_deref().map_err(Error::clone)
    }
}

/// Transforms a claim as one batch. A copy that will not be handed over gets `None`, and with no
/// transformation the list is empty.
pub(super) async fn transform_held(
    transform: Option<&Compiled>,
    held: &[(Seen, Option<Lease>)],
) -> Result<Vec<Option<Result<Message>>>> {
    let Some(transform) = transform else { return Ok(Vec::new()) };
    let is_due = |seen: &Seen| match seen.damage.clone().map_or_else(|| seen.is_wanted(), Err) {
        Ok(is_wanted) => is_wanted,
        Err(_) => seen.received.dead_letter().is_some(),
    };
    let due: Vec<bool> = held.iter().map(|(seen, _)| is_due(seen)).collect();
    let chosen = held.iter().zip(&due).filter(|(_, is_due)| **is_due);
    let messages = chosen.map(|((seen, _), _)| Message::clone(&seen.received)).collect();
    let mut results = transform.apply_all(messages).await?.into_iter();
    Ok(due.into_iter().map(|is_due| is_due.then(|| results.next()).flatten()).collect())
}
