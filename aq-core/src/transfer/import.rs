use aq_model::{Result, name};
use aq_store::{DefinitionRecord, ExportRecord, PutCheckpoint};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncBufRead;

use super::Transfer;
use super::file::Head;
use super::quiet::switches;
use super::reader::{Batch, Reader};
use super::target::{Stage, already_importing};
use crate::admin::Admin;
use crate::catalog::categories::REGISTRATIONS;
use crate::engine::transactions::OwnTransaction;
use crate::engine::transforms::TRANSFORMS;
use crate::notify::endpoint::FUNCTION;
use crate::notify::jobs::Progress;
use crate::notify::notification::Event;
use crate::notify::registration::Record;
use crate::transformation::context::Purpose;

/// What a queue's checkpoint says of an import.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    last_batch: u64,
}

impl Admin {
    /// Stores what an [`export`](Self::export) wrote. It fails, having changed nothing, if one of
    /// the names is taken. On a cluster the tables go to the coordinator, from which they can be
    /// [moved](Self::move_table).
    ///
    /// The queues stay stopped until the whole file is in. If the call fails or is dropped, call it
    /// again with the same export: it stores only what is missing.
    pub async fn import(&self, from: impl AsyncBufRead + Unpin) -> Result<Transfer> {
        let (mut reader, head) = Reader::open(from, &self.engine.config.limits).await?;
        let mut transfer = head.transfer();
        match head.stage_in(&self.read(None).await?)? {
            Stage::New => self.edit(None, |catalog| head.beginning(catalog)).await?,
            Stage::Begun => transfer.notes.push("an earlier run had begun this import".to_owned()),
            Stage::Finished => {
                while reader.next_batch(&head).await?.is_some() {}
                transfer.notes = vec!["this export has been imported already".to_owned()];
                return Ok(transfer);
            }
        }
        for table in &head.tables {
            let queues = head.queues.iter().filter(|queue| queue.table == table.name);
            let names =
                Vec::from_iter(queues.map(|q| &q.name).chain([&table.name]).map(|n| name::fold(n)));
            self.edit(Some(&names), |catalog| head.creating(table, catalog)).await?;
        }
        for definition in head.definitions_for(&self.read(None).await?)? {
            self.start_watching(&definition).await?;
            if let Err(error) = self.check_runs(&definition).await {
                let DefinitionRecord { category, name, .. } = definition;
                transfer.notes.push(format!("{category} {name:?} cannot run here: {error}"));
            }
        }
        while let Some(batch) = reader.next_batch(&head).await? {
            transfer.messages += self.store_once(&head, batch).await?;
        }
        self.resume_alarms(&head.definitions_for(&self.read(None).await?)?).await?;
        self.edit(None, |catalog| head.finishing(catalog)).await?;
        let mut queues = head.queues.iter().filter(|queue| !queue.settings.is_exception);
        if queues.any(|queue| switches(&queue.settings) != (true, true)) {
            transfer
                .notes
                .push("queues that were stopped before the export are stopped here too".into());
        }
        Ok(transfer)
    }

    /// Stores a batch and its number in one transaction, and gives how many messages were new.
    async fn store_once(&self, head: &Head, mut batch: Batch) -> Result<u64> {
        let (store, queue) = (&self.engine.store, self.read_queue(&batch.queue).await?);
        let name = format!("import/{}", head.header.id);
        let checkpoint = store.require_checkpoints()?.checkpoint(&queue, &name).await?;
        if batch.number <= checkpoint.parse::<Stored>()?.last_batch {
            return Ok(0);
        }
        if queue.table.settings.group_by_transaction {
            batch.contents.iter_mut().for_each(|kept| set_group_apart(kept, &head.header.id));
        }
        let put =
            PutCheckpoint::new(&name, checkpoint.version, &Stored { last_batch: batch.number })?;
        let mut tx = OwnTransaction::begin(&self.engine.leases, Some(&queue)).await?;
        if store
            .require_checkpoints()?
            .put_checkpoint(Some(tx.connection_mut()), &queue, &put)
            .await?
            .is_none()
        {
            return Err(already_importing());
        }
        store.require_transfer()?.restore(tx.connection_mut(), &queue, &batch.contents).await?;
        tx.end(None).await.map(|()| batch.messages())
    }

    /// Gives a registration its starting point, from which every queued message is news.
    async fn start_watching(&self, definition: &DefinitionRecord) -> Result<()> {
        if definition.category != REGISTRATIONS {
            return Ok(());
        }
        let record: Record = definition.parse()?;
        if record.terms.queue_id.0 == 0 {
            return Ok(());
        }
        let queue = self.engine.queues.load(None, &record.terms.queue).await?;
        if record.terms.event != Event::Ready {
            return self.ensure_starting_point(&queue, &record).await;
        }
        let put = PutCheckpoint::new(&record.checkpoint(), 0, &Progress::default())?;
        self.engine
            .store
            .require_checkpoints()?
            .put_checkpoint(None, &queue.record, &put)
            .await
            .map(drop)
    }

    /// The functions that a definition calls in its database do not move with it.
    async fn check_runs(&self, definition: &DefinitionRecord) -> Result<()> {
        let engine = &self.engine;
        if definition.category == TRANSFORMS {
            engine
                .transforms
                .check_to_store(&definition.kind, &definition.source, Purpose::Checking)
                .await?;
        } else if definition.category == REGISTRATIONS {
            let endpoint = definition.parse::<Record>()?.endpoint;
            if endpoint.kind == FUNCTION {
                engine
                    .store
                    .require_routines(&endpoint.address)?
                    .check_procedure(&endpoint.address)
                    .await?;
            }
        }
        Ok(())
    }
}

/// Each database numbers its transactions' groups by itself, and a later one here must not join an
/// imported one.
fn set_group_apart(kept: &mut ExportRecord, export: &str) {
    if let ExportRecord::Message(message) = kept
        && let Some(key) = message.group_key.as_mut().filter(|key| !key.contains('@'))
    {
        *key = format!("{key}@{export}");
    }
}
