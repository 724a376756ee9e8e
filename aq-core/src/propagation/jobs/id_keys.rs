//! The deduplication keys of release 0.1.0, which were made of a message's id alone.
//!
//! A source that ran under that release may have committed a batch which the broker sends again after
//! the upgrade. So it also looks for the old keys, until the queue has forgotten them.

use std::collections::HashSet;
use std::sync::Arc;

use aq_model::ext::to_stored;
use aq_model::{Message, MessageId, Result};
use aq_store::{NewMessage, QueueRecord};

use super::Turn;
use crate::engine::Engine;
use crate::engine::transactions::OwnTransaction;

/// Fixes until when a source looks for old keys, at its first turn under a later release.
pub(super) fn note_deadline(turn: &Turn, queue: &QueueRecord) {
    let window = queue.settings.dedup_window;
    let until = if turn.is_first { 0 } else { turn.saved_at().saturating_add(window) };
    turn.progress(|progress| {
        progress.state.id_keys_until = progress.state.id_keys_until.or(Some(until))
    });
}

pub(super) fn may_remain(turn: &Turn) -> bool {
    turn.progress(|progress| progress.state.id_keys_until)
        .is_some_and(|until| turn.saved_at() < until)
}

/// Says of each key whether the queue has it. A store finds keys only by enqueuing them, so they are
/// enqueued for no consumer, in a transaction that is rolled back.
pub(super) async fn find(
    engine: &Arc<Engine>,
    queue: &QueueRecord,
    keys: Vec<String>,
) -> Result<Vec<bool>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let mut probes = Vec::new();
    for key in keys {
        let message = to_stored(&Message::empty(), MessageId::generate(), &engine.config.limits)?;
        probes.push(NewMessage { message, dedup_key: Some(key), ..NewMessage::default() });
    }
    let mut tx = OwnTransaction::begin(&engine.leases, Some(queue)).await?;
    let owners = engine.store.messages().enqueue(Some(tx.connection_mut()), queue, &probes).await?;
    tx.end(Some("it only looked for keys".to_owned())).await?;
    let probes: HashSet<MessageId> = probes.iter().map(|probe| probe.message.id).collect();
    Ok(owners.iter().map(|owner| !probes.contains(owner)).collect())
}
