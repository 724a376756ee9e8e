//! A connection's open transactions, as far as other sessions and the protocol can spoil them.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fe2o3_amqp_types::definitions::Error;
use fe2o3_amqp_types::transaction::{TransactionError, TransactionId};
use parking_lot::Mutex;

use crate::protocol::error;

/// The table is written in the order of the frames, so a commit sees all that came before it.
#[derive(Default)]
pub(super) struct TransactionTable {
    declared: AtomicU64,
    open: Mutex<HashMap<TransactionId, Row>>,
}

struct Row {
    channel: u16,
    /// Why the transaction must not commit.
    abort_cause: Option<Error>,
}

/// A transaction is in the table until this is dropped.
pub(super) struct Entry<'a> {
    table: &'a TransactionTable,
    pub(super) id: TransactionId,
}

impl TransactionTable {
    pub(super) fn declare(&self, channel: u16) -> Entry<'_> {
        let id = TransactionId::from(self.declared.fetch_add(1, Relaxed).to_be_bytes().to_vec());
        self.open.lock().insert(id.clone(), Row { channel, abort_cause: None });
        Entry { table: self, id }
    }

    pub(super) fn mark_rollback_only(&self, id: &TransactionId, reason: Error) {
        if let Some(row) = self.open.lock().get_mut(id) {
            row.abort_cause.get_or_insert(reason);
        }
    }

    /// Work on another session than its transaction's is refused, so the rest must not commit.
    pub(super) fn note_work(&self, id: &TransactionId, channel: u16) {
        if let Some(row) = self.open.lock().get_mut(id).filter(|row| row.channel != channel) {
            let text = "part of it came on another session";
            row.abort_cause.get_or_insert_with(|| error(TransactionError::UnknownId, text));
        }
    }
}

impl Entry<'_> {
    pub(super) fn abort_cause(&self) -> Option<Error> {
        self.table.open.lock().get(&self.id)?.abort_cause.clone()
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.table.open.lock().remove(&self.id);
    }
}
