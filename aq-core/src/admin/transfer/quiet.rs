//! Bringing queues to rest, so that nothing happens to them that an export would miss.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::admin::{Admin, Direction};
use crate::engine::{Progress, route_checkpoint};
use crate::store::{Catalog, DefinitionRecord, QueueId, QueueRecord, QueueSettings};
use crate::{Error, ErrorKind, Result, Wait, name};

/// The category and name of the definition that remembers how the queues were running, so that an
/// export that is run again says the same.
pub(super) const STOPPED: &str = "stopped for export";

/// Whether each queue took messages, and gave them.
pub(super) type Switches = BTreeMap<QueueId, (bool, bool)>;

impl QueueSettings {
    pub(super) fn switched(&self, (enqueue_enabled, dequeue_enabled): (bool, bool)) -> Self {
        Self { enqueue_enabled, dequeue_enabled, ..self.clone() }
    }

    pub(super) fn switches(&self) -> (bool, bool) {
        (self.enqueue_enabled, self.dequeue_enabled)
    }
}

impl Catalog {
    fn running_queues(&self) -> impl Iterator<Item = &QueueRecord> {
        self.queues.iter().filter(|queue| queue.settings.switches() != (false, false))
    }

    /// Without the queues that have been started again.
    pub(super) fn switches_before_the_stop(&self) -> Result<Switches> {
        let stored = self.find_definition(STOPPED, STOPPED);
        let mut before: Switches =
            stored.map(DefinitionRecord::parse).transpose()?.unwrap_or_default();
        self.running_queues().for_each(|queue| _ = before.remove(&queue.id));
        Ok(before)
    }

    pub(super) fn check_stopped(&self) -> Result<()> {
        let Some(queue) = self.running_queues().find(|queue| !queue.settings.is_exception) else {
            return Ok(());
        };
        let text = format!("queue {:?} is running, so the export could miss messages", queue.name);
        Err(Error::new(ErrorKind::InUse, text))
    }
}

impl Admin {
    pub(super) async fn stop_everything(&self) -> Result<()> {
        self.edit(None, |catalog| {
            let mut before = catalog.switches_before_the_stop()?;
            let mut changes = Vec::new();
            for queue in catalog.without_temporaries()?.running_queues() {
                before.insert(queue.id, queue.settings.switches());
                changes.extend(queue.updating(queue.settings.switched((false, false))));
            }
            changes.extend(catalog.defining(STOPPED, STOPPED, &before)?);
            Ok(changes)
        })
        .await
    }

    /// Waits for the open transactions, the consumers and the runners of stopped queues. Dead ones
    /// take the lease time to be noticed.
    pub(super) async fn wait_until_quiet(&self, catalog: &Catalog) -> Result<()> {
        for queue in &catalog.queues {
            let deadline = Wait::from(self.engine.config.lease_time * 2).deadline();
            while let Some(user) = self.user_of(queue).await? {
                if deadline.has_passed() {
                    let text = format!("queue {:?} is stopped, but {user}", queue.name);
                    return Err(Error::new(ErrorKind::InUse, text));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    async fn user_of(&self, queue: &QueueRecord) -> Result<Option<&'static str>> {
        let store = &self.engine.store;
        if !store.is_idle(queue, Direction::Both).await? {
            return Ok(Some("an open transaction is using it; end that"));
        }
        for (_, to) in queue.forwards() {
            let turn = store.checkpoint(queue, &route_checkpoint(to)).await?;
            if turn.parse::<Progress>()?.is_attended(&turn) {
                return Ok(Some("a runner is still forwarding from it; end that"));
            }
        }
        self.engine.tidy(&*self.engine.load_queue(None, &queue.name).await?).await?;
        let is_local = |key: &String| queue.forwards().all(|(s, _)| name::fold(&s.name) != *key);
        let counts = store.stats(queue).await?;
        let is_held = counts.iter().any(|(consumer, stats)| {
            stats.in_flight > 0 && consumer.as_ref().is_some_and(is_local)
        });
        Ok(is_held.then_some("a consumer still holds messages; let it finish, or end it"))
    }
}
