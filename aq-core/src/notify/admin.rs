use std::sync::Arc;

use aq_model::time::to_system_time;
use aq_model::{Error, Missing, Result, name};
use aq_store::{
    Change, Checkpoint, DefinitionRecord, PutCheckpoint, QueueRecord, Unknown, to_json,
};

use super::endpoint::{Endpoint, FUNCTION};
use super::jobs::{Memory, Progress};
use super::notification::Event;
use super::registration::{Record, Registration, RegistrationInfo};
use crate::admin::{Admin, Put, sorted_by_name};
use crate::catalog::categories::REGISTRATIONS;
use crate::engine::queues::QueueState;

impl Admin {
    /// Stores a registration under a name, for a [`Runner`](crate::Runner) to serve, or replaces the
    /// one that has the name. If the queue, subscriber and event stay the same, what the old one
    /// had yet to send goes to the new endpoint.
    ///
    /// ```
    /// # use aq_core::*;
    /// # use aq_core::notify::*;
    /// # async fn example(admin: Admin) -> Result<()> {
    /// let failures = Registration::new("orders").on(Event::Failure);
    /// admin.register("alarm", failures, Endpoint::function("ops.raise_alarm")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn register(
        &self,
        name: &str,
        registration: impl Into<Registration>,
        endpoint: Endpoint,
    ) -> Result<()> {
        self.put_registration(name, registration.into(), endpoint, Put::Alter).await
    }

    /// As [`register`](Self::register), but one that is stored keeps its context, time limit and
    /// secret unless others are named. If nothing else differs, it is left as it is.
    pub async fn ensure_registration(
        &self,
        name: &str,
        registration: impl Into<Registration>,
        endpoint: Endpoint,
    ) -> Result<()> {
        self.put_registration(name, registration.into(), endpoint, Put::Ensure).await
    }

    async fn put_registration(
        &self,
        name: &str,
        registration: Registration,
        mut endpoint: Endpoint,
        put: Put,
    ) -> Result<()> {
        self.engine.check_can_write()?;
        let (names, store) = ([name::key("registration", name)?], &self.engine.store);
        let names_context = registration.names_context;
        let (mut terms, queue) = registration.into_terms(&self.engine).await?;
        let catalog = self.read(Some(&names)).await?;
        let old = catalog.find_definition(REGISTRATIONS, name);
        let old = old.map(DefinitionRecord::parse::<Record>).transpose()?;
        if let Some(old) = old.as_ref().filter(|_| put == Put::Ensure) {
            endpoint.keep_settings_of(&old.endpoint);
            if !names_context {
                terms.context.clone_from(&old.terms.context);
            }
        }
        let mut endpoint = endpoint.into_record(terms.event == Event::Push)?;
        if endpoint.kind == FUNCTION {
            endpoint.address = store
                .require_routines(&endpoint.address)?
                .check_procedure(&endpoint.address)
                .await?;
            endpoint.shown.clone_from(&endpoint.address);
        }
        let edition = uuid::Uuid::new_v4().simple().to_string();
        let mut new =
            Record { id: edition.clone(), edition, terms, endpoint, unknown: Unknown::default() };
        let watches = |r: &Record| (r.terms.queue_id, r.terms.consumer.clone(), r.terms.event);
        if let Some(old) = old.filter(|old| watches(old) == watches(&new)) {
            new.terms.unknown.clone_from(&old.terms.unknown);
            if new.endpoint.kind == old.endpoint.kind {
                new.endpoint.unknown.clone_from(&old.endpoint.unknown);
            }
            let content = |of: &Record| to_json(&(&of.terms, &of.endpoint));
            if put == Put::Ensure && content(&old)? == content(&new)? {
                return Ok(());
            }
            (new.id, new.unknown) = (old.id, old.unknown);
        }
        // First, so that no runner finds the registration without its starting point; and again,
        // since the old one may have ended meanwhile and taken that along.
        self.ensure_starting_point(&queue, &new).await?;
        self.replace_registration(name, |_| Ok(Some(Some(&new)))).await?;
        self.ensure_starting_point(&queue, &new).await
    }

    pub(crate) async fn ensure_starting_point(
        &self,
        queue: &Arc<QueueState>,
        of: &Record,
    ) -> Result<()> {
        let (store, name) = (&self.engine.store, of.checkpoint());
        if store.require_checkpoints()?.checkpoint(&queue.record, &name).await?.version == 0 {
            let mut progress = Progress::default();
            progress.state.memory =
                Memory::from_now(&self.engine, queue.clone(), &of.terms).await?;
            let put = PutCheckpoint::new(&name, 0, &progress)?;
            store.require_checkpoints()?.put_checkpoint(None, &queue.record, &put).await?;
        }
        Ok(())
    }

    /// Removes a stored registration. Its runner may go on for up to a second.
    pub async fn unregister(&self, name: &str) -> Result<()> {
        let missing = || Error::from(Missing::Registration(name.into()));
        self.replace_registration(name, |old| old.map(|_| Some(None)).ok_or_else(missing)).await
    }

    /// Removes a registration that has run its course, unless it has been replaced meanwhile.
    pub(crate) async fn retire_registration(&self, ended: &DefinitionRecord) -> Result<()> {
        self.replace_registration(&ended.name, |old| Ok((old == Some(ended)).then_some(None))).await
    }

    /// All stored registrations, by name. On PostgreSQL only an administrator sees any.
    pub async fn registrations(&self) -> Result<Vec<RegistrationInfo>> {
        let (catalog, mut all) = (self.read(None).await?, Vec::new());
        let down = self.down_nodes().await?;
        for stored in catalog.defined(REGISTRATIONS) {
            let record: Record = stored.parse()?;
            let Some(queue) = catalog.queues.iter().find(|q| q.id == record.terms.queue_id) else {
                continue;
            };
            let checkpoints = self.engine.store.require_checkpoints()?;
            let outage = down.cause_for(queue);
            let checkpoint = match outage {
                Some(_) => Checkpoint::default(),
                None => checkpoints.checkpoint(queue, &record.checkpoint()).await?,
            };
            let (progress, Record { terms, endpoint, edition, .. }) =
                (checkpoint.parse::<Progress>()?, record);
            all.push(RegistrationInfo {
                name: stored.name.clone(),
                queue: terms.queue,
                consumer: terms.consumer,
                event: terms.event,
                context: terms.context,
                kind: endpoint.kind,
                address: endpoint.shown,
                is_once: terms.is_one_shot,
                expires_at: terms.expires_at.map(to_system_time),
                is_attended: progress.is_attended(&checkpoint),
                is_unreachable: outage.is_some(),
                sent: progress.sent,
                failures: progress.failures,
                last_error: outage.or(progress.last_error),
                last_error_at: progress.last_error_at.map(to_system_time),
                last_success_at: progress.last_success_at.map(to_system_time),
                paused_until: progress
                    .state
                    .memory
                    .paused_until(&edition, checkpoint.now)
                    .map(to_system_time),
            });
        }
        Ok(sorted_by_name(all, |info| &info.name))
    }

    /// `choose` gives what is to be stored in place of the old one, or `None` to leave it.
    async fn replace_registration<'a>(
        &self,
        name: &str,
        choose: impl Fn(Option<&DefinitionRecord>) -> Result<Option<Option<&'a Record>>>,
    ) -> Result<()> {
        let replaced = parking_lot::Mutex::new(None);
        self.edit(Some(&[name::key("registration", name)?]), |catalog| {
            *replaced.lock() = None;
            let old = catalog.find_definition(REGISTRATIONS, name);
            let Some(new) = choose(old)? else { return Ok(Vec::new()) };
            let old = old.and_then(|old| old.parse::<Record>().ok());
            *replaced.lock() = old.filter(|old| new.is_none_or(|new| new.id != old.id));
            Ok(match new {
                Some(new) => Vec::from_iter(catalog.defining(REGISTRATIONS, name, new)?),
                None => vec![Change::undefining(REGISTRATIONS, name)],
            })
        })
        .await?;
        let Some(old) = replaced.lock().take() else { return Ok(()) };
        let queue = QueueRecord { id: old.terms.queue_id, ..QueueRecord::default() };
        self.engine.drop_checkpoint(&queue, &old.checkpoint()).await
    }
}
