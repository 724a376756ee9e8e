//! Links, remote subscribers, sources and schedules: what is propagated, where to, and when.

pub(crate) mod jobs;
pub(crate) mod links;
pub(crate) mod schedules;
pub(crate) mod sources;
pub(crate) mod status;

use aq_store::{Catalog, Change, ForwardRecord, QueueRecord};

/// Gives a new version to each queue with such a remote subscriber. A runner's next claim then
/// fails, so it follows a change at once without reading the catalog for every batch.
fn renewals(
    catalog: &Catalog,
    is_affected: impl Fn(&QueueRecord, &ForwardRecord) -> bool,
) -> impl Iterator<Item = Change> {
    let affected =
        catalog.queues.iter().filter(move |q| q.forwards().any(|(_, to)| is_affected(q, to)));
    affected.map(Change::renewing)
}
