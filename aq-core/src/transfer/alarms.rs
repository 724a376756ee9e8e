//! Carries the failures that a registration has yet to report. They travel in a checkpoint of their
//! own, since the registration's has a place in the failure log, which means nothing elsewhere.

use aq_model::Result;
use aq_store::{Catalog, DefinitionRecord, ExportRecord, PutCheckpoint, QueueRecord, to_json};

use super::target::already_importing;
use crate::admin::Admin;
use crate::catalog::categories::REGISTRATIONS;
use crate::notify::jobs::Progress;
use crate::notify::notification::Event;
use crate::notify::registration::Record;

fn carrier_of(registration: &Record) -> String {
    format!("unsent/{}", registration.id)
}

/// The registrations among these definitions that report from a failure log.
fn alarms(definitions: &[DefinitionRecord]) -> Result<Vec<Record>> {
    let stored = definitions.iter().filter(|definition| definition.category == REGISTRATIONS);
    let mut all: Vec<Record> = stored.map(DefinitionRecord::parse).collect::<Result<_>>()?;
    all.retain(|record| matches!(record.terms.event, Event::Failure | Event::DeadLetter));
    Ok(all)
}

impl Admin {
    pub(super) async fn unsent_alarms(
        &self,
        catalog: &Catalog,
        queue: &QueueRecord,
    ) -> Result<Vec<ExportRecord>> {
        let (engine, mut carriers) = (&self.engine, Vec::new());
        for alarm in alarms(&catalog.definitions)?.iter().filter(|a| a.terms.queue_id == queue.id) {
            let progress: Progress = engine
                .store
                .require_checkpoints()?
                .checkpoint(queue, &alarm.checkpoint())
                .await?
                .parse()?;
            let queue = engine.queues.load(None, &queue.name).await?;
            if let Some(unsent) =
                progress.state.memory.into_unsent(engine, &queue, &alarm.terms).await?
            {
                carriers.push(ExportRecord::checkpoint(carrier_of(alarm), 1, to_json(&unsent)?));
            }
        }
        Ok(carriers)
    }

    /// Hands the imported failures to registrations that are about to be defined.
    pub(super) async fn resume_alarms(&self, definitions: &[DefinitionRecord]) -> Result<()> {
        let store = &self.engine.store;
        for alarm in alarms(definitions)?.iter().filter(|alarm| alarm.terms.queue_id.0 != 0) {
            let queue = self.read_queue(&alarm.terms.queue).await?;
            let carrier =
                store.require_checkpoints()?.checkpoint(&queue, &carrier_of(alarm)).await?;
            if carrier.version == 0 {
                continue;
            }
            let own = store.require_checkpoints()?.checkpoint(&queue, &alarm.checkpoint()).await?;
            let mut progress: Progress = own.parse()?;
            progress.state.memory.set_unsent(carrier.parse()?);
            let put = PutCheckpoint::new(&alarm.checkpoint(), own.version, &progress)?;
            if store.require_checkpoints()?.put_checkpoint(None, &queue, &put).await?.is_none() {
                return Err(already_importing());
            }
            self.engine.drop_checkpoint(&queue, &carrier_of(alarm)).await?;
        }
        Ok(())
    }
}
