//! Checkpoints. A transaction locks those that it writes, and its commit applies the writes.

use aq_store::{Checkpoint, Micros, PutCheckpoint, QueueId};

use super::{Db, TxId};

impl Db {
    pub(super) fn checkpoint(&self, queue: QueueId, name: &str) -> Checkpoint {
        let stored = self.checkpoints.get(&(queue, name.to_owned()));
        Checkpoint { now: self.now(), ..stored.cloned().unwrap_or_default() }
    }

    /// The outer `None` says to wait for the end of another transaction.
    pub(super) fn put_checkpoint(
        &mut self,
        tx: Option<TxId>,
        queue: QueueId,
        put: &PutCheckpoint,
    ) -> Option<Option<Micros>> {
        let is_this =
            |(of, other): &(QueueId, PutCheckpoint)| *of == queue && other.name == put.name;
        let mut others = self.transactions.iter().filter(|(id, _)| Some(**id) != tx);
        if others.any(|(_, open)| open.checkpoints.iter().any(is_this)) {
            return None;
        }
        if self.checkpoint(queue, &put.name).version != put.expected {
            return Some(None);
        }
        match tx.and_then(|tx| self.transactions.get_mut(&tx)) {
            Some(open) => open.checkpoints.push((queue, put.clone())),
            None => self.write_checkpoint(queue, put.clone()),
        }
        Some(Some(self.now()))
    }

    pub(super) fn write_checkpoint(&mut self, queue: QueueId, put: PutCheckpoint) {
        let (key, now) = ((queue, put.name), self.now());
        if put.state.is_some() {
            let new = Checkpoint { version: put.version, state: put.state, written_at: now, now };
            self.checkpoints.insert(key, new);
        } else {
            self.checkpoints.remove(&key);
        }
    }
}
