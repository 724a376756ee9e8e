//! Bringing queues to rest, so that nothing happens to them that an export would miss.

use std::collections::BTreeMap;
use std::time::Duration;

use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{Catalog, DefinitionRecord, Direction, QueueId, QueueRecord, QueueSettings};
use serde::{Deserialize, Serialize};

use crate::admin::Admin;
use crate::propagation::jobs::{Progress, route_checkpoint};
use crate::reservations::owned::without_temporaries;
use crate::wait::Wait;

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

pub(super) fn switched(
    settings: &QueueSettings,
    (enqueue_enabled, dequeue_enabled): (bool, bool),
) -> QueueSettings {
    QueueSettings { enqueue_enabled, dequeue_enabled, ..settings.clone() }
}

pub(super) fn switches(settings: &QueueSettings) -> (bool, bool) {
    (settings.enqueue_enabled, settings.dequeue_enabled)
}

pub(super) fn running_queues(catalog: &Catalog) -> impl Iterator<Item = &QueueRecord> {
    catalog.queues.iter().filter(|queue| switches(&queue.settings) != (false, false))
}

/// Without the queues that have changed since: they may have been stopped again on purpose.
pub(super) fn stops(catalog: &Catalog) -> Result<BTreeMap<QueueId, Stop>> {
    let stored = catalog.find_definition(STOPPED, STOPPED).map(DefinitionRecord::parse);
    let mut stored: BTreeMap<QueueId, Stop> = stored.transpose()?.unwrap_or_default();
    let stopped = catalog.queues.iter().filter(|q| switches(&q.settings) == (false, false));
    let standing = stopped.filter_map(|queue| {
        let mut stop = stored.remove(&queue.id)?;
        (*stop.version.get_or_insert(queue.version) == queue.version).then_some((queue.id, stop))
    });
    Ok(standing.collect())
}

pub(super) fn check_stopped(catalog: &Catalog) -> Result<()> {
    let Some(queue) = running_queues(catalog).find(|queue| !queue.settings.is_exception) else {
        return Ok(());
    };
    let text = format!("queue {:?} is running, so the export could miss messages", queue.name);
    Err(Error::new(ErrorKind::InUse, text))
}

impl Admin {
    /// Gives the queues that were running.
    pub(super) async fn stop_everything(&self) -> Result<Vec<QueueId>> {
        let running = running_queues(&self.read(None).await?).map(|queue| queue.id).collect();
        self.edit(None, |catalog| {
            let mut before = stops(catalog)?;
            let mut changes = Vec::new();
            for queue in running_queues(&without_temporaries(catalog)?) {
                before
                    .insert(queue.id, Stop { switches: switches(&queue.settings), version: None });
                changes.extend(queue.updating(switched(&queue.settings, (false, false))));
            }
            changes.extend(catalog.defining(STOPPED, STOPPED, &before)?);
            Ok(changes)
        })
        .await?;
        self.edit(None, |catalog| {
            Ok(Vec::from_iter(catalog.defining(STOPPED, STOPPED, &stops(catalog)?)?))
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
            let (mut stops, mut changes) = (stops(catalog)?, Vec::new());
            for queue in catalog.queues.iter().filter(|queue| queues.contains(&queue.id)) {
                let Some(stop) = stops.remove(&queue.id) else { continue };
                changes.extend(queue.updating(switched(&queue.settings, stop.switches)));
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
        if !store.messages().is_idle(queue, Direction::Both).await? {
            return Ok(Some("an open transaction is using it; end that"));
        }
        for (_, to) in queue.forwards() {
            let turn =
                store.require_checkpoints()?.checkpoint(queue, &route_checkpoint(to)).await?;
            if turn.parse::<Progress>()?.is_attended(&turn) {
                return Ok(Some("a runner is still forwarding from it; end that"));
            }
        }
        self.tidied_queue(&queue.name).await?;
        let is_local = |key: &String| queue.forwards().all(|(s, _)| name::fold(&s.name) != *key);
        let counts = store.statistics().counts(std::slice::from_ref(queue)).await?;
        let is_held = counts.iter().any(|(_, consumer, stats)| {
            stats.in_flight > 0 && consumer.as_ref().is_some_and(is_local)
        });
        Ok(is_held.then_some("a consumer still holds messages; let it finish, or end it"))
    }
}
