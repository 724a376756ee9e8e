//! A connection's open transactions, as far as other sessions and the protocol can spoil them.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fe2o3_amqp_types::definitions::Error;
use fe2o3_amqp_types::transaction::{TransactionError, TransactionId};
use parking_lot::Mutex;

use crate::protocol::error;

/// It is written in the order of the frames, so a commit sees all that came before it.
#[derive(Default)]
pub(super) struct Ledger {
    declared: AtomicU64,
    open: Mutex<HashMap<TransactionId, Line>>,
}

struct Line {
    channel: u16,
    doom: Option<Error>,
}

/// A transaction is in the ledger until this is dropped.
pub(super) struct Entry<'a> {
    ledger: &'a Ledger,
    pub(super) id: TransactionId,
}

impl Ledger {
    pub(super) fn declare(&self, channel: u16) -> Entry<'_> {
        let id = TransactionId::from(self.declared.fetch_add(1, Relaxed).to_be_bytes().to_vec());
        self.open.lock().insert(id.clone(), Line { channel, doom: None });
        Entry { ledger: self, id }
    }

    pub(super) fn doom(&self, id: &TransactionId, reason: Error) {
        if let Some(line) = self.open.lock().get_mut(id) {
            line.doom.get_or_insert(reason);
        }
    }

    /// Work on another session than its transaction's is refused, so the rest must not commit.
    pub(super) fn note_work(&self, id: &TransactionId, channel: u16) {
        if let Some(line) = self.open.lock().get_mut(id).filter(|line| line.channel != channel) {
            let text = "part of it came on another session";
            line.doom.get_or_insert_with(|| error(TransactionError::UnknownId, text));
        }
    }
}

impl Entry<'_> {
    pub(super) fn doom(&self) -> Option<Error> {
        self.ledger.open.lock().get(&self.id)?.doom.clone()
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.ledger.open.lock().remove(&self.id);
    }
}
