//! Bringing queues to rest, so that nothing happens to them that an export would miss.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::admin::{Admin, Direction};
use crate::engine::{Progress, route_checkpoint};
use crate::store::{Catalog, DefinitionRecord, QueueId, QueueRecord, QueueSettings};
use crate::{Error, ErrorKind, Result, Wait, name};

/// The category and name of the definition that remembers how the queues were running, so that an
/// export that is run again says the same.
pub(super) const STOPPED: &str = "stopped for export";

/// How a queue was running when an export stopped it.
#[derive(Serialize, Deserialize)]
pub(super) struct Stop {
    /// Whether it took messages, and gave them.
    pub(super) switches: (bool, bool),
    /// The version that the stop gave it, once that is known.
    version: Option<i64>,
}

impl QueueSettings {
    pub(super) fn switched(&self, (enqueue_enabled, dequeue_enabled): (bool, bool)) -> Self {
        Self { enqueue_enabled, dequeue_enabled, ..self.clone() }
    }

    pub(super) fn switches(&self) -> (bool, bool) {
        (self.enqueue_enabled, self.dequeue_enabled)
    }
}

impl Catalog {
    pub(super) fn running_queues(&self) -> impl Iterator<Item = &QueueRecord> {
        self.queues.iter().filter(|queue| queue.settings.switches() != (false, false))
    }

    /// Without the queues that have changed since: they may have been stopped again on purpose.
    pub(super) fn stops(&self) -> Result<BTreeMap<QueueId, Stop>> {
        let stored = self.find_definition(STOPPED, STOPPED).map(DefinitionRecord::parse);
        let mut stored: BTreeMap<QueueId, Stop> = stored.transpose()?.unwrap_or_default();
        let stopped = self.queues.iter().filter(|q| q.settings.switches() == (false, false));
        let standing = stopped.filter_map(|queue| {
            let mut stop = stored.remove(&queue.id)?;
            (*stop.version.get_or_insert(queue.version) == queue.version)
                .then_some((queue.id, stop))
        });
        Ok(standing.collect())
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
    /// Gives the queues that were running.
    pub(super) async fn stop_everything(&self) -> Result<Vec<QueueId>> {
        let running = self.read(None).await?.running_queues().map(|queue| queue.id).collect();
        self.edit(None, |catalog| {
            let mut before = catalog.stops()?;
            let mut changes = Vec::new();
            for queue in catalog.without_temporaries()?.running_queues() {
                before
                    .insert(queue.id, Stop { switches: queue.settings.switches(), version: None });
                changes.extend(queue.updating(queue.settings.switched((false, false))));
            }
            changes.extend(catalog.defining(STOPPED, STOPPED, &before)?);
            Ok(changes)
        })
        .await?;
        self.edit(None, |catalog| {
            Ok(Vec::from_iter(catalog.defining(STOPPED, STOPPED, &catalog.stops()?)?))
        })
        .await?;
        Ok(running)
    }

    /// Undoes the stop of those of these queues that nobody has changed since.
    pub(super) async fn start_again(&self, queues: &[QueueId]) -> Result<()> {
        if queues.is_empty() {
            return Ok(());
        }
        self.edit(None, |catalog| {
            let (mut stops, mut changes) = (catalog.stops()?, Vec::new());
            for queue in catalog.queues.iter().filter(|queue| queues.contains(&queue.id)) {
                let Some(stop) = stops.remove(&queue.id) else { continue };
                changes.extend(queue.updating(queue.settings.switched(stop.switches)));
            }
            changes.extend(catalog.defining(STOPPED, STOPPED, &stops)?);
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
