//! Links, remote subscribers, sources and schedules: what is propagated, where to, and when.

mod forward;
mod links;
mod schedules;
mod sources;
mod status;

pub use forward::Forward;
pub(super) use links::LINKS;
pub(crate) use links::LinkRecord;
pub use links::{Link, LinkInfo};
pub(crate) use schedules::{Gate, Timetable};
pub use schedules::{Schedule, ScheduleInfo, Scope};
pub(crate) use sources::{SOURCES, SourceRecord};
pub use sources::{Source, SourceStatus};
pub use status::{PropagationState, PropagationStatus};

use crate::store::{Catalog, Change, ForwardRecord, QueueRecord, SubscriberRecord};

impl QueueRecord {
    pub(crate) fn forwards(&self) -> impl Iterator<Item = (&SubscriberRecord, &ForwardRecord)> {
        self.subscribers.iter().filter_map(|s| Some((s, s.settings.forward.as_ref()?)))
    }
}

/// Gives a new version to each queue with such a remote subscriber. A runner's next claim then
/// fails, so it follows a change at once without reading the catalog for every batch.
fn renewals(
    catalog: &Catalog,
    is_affected: impl Fn(&QueueRecord, &ForwardRecord) -> bool,
) -> impl Iterator<Item = Change> {
    let affected =
        catalog.queues.iter().filter(move |q| q.forwards().any(|(_, to)| is_affected(q, to)));
    affected.map(|queue| Change::UpdateQueue { queue: queue.id, settings: queue.settings.clone() })
}
