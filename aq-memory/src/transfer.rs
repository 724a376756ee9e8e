//! A queue's contents out of the store and into it, and a store that stands in for another.

use std::collections::BTreeMap;
use std::sync::Arc;

use aq_model::{DeadLetter, Result, State, name};
use aq_store::{
    Catalog, CopyKey, ExportRecord, ExportedCopy, ExportedMessage, Micros, Position, PutCheckpoint,
    QueueRecord, Store, StoredCopy, StoredMessage,
};

use super::copies::Entry;
use super::writes::DedupKey;
use super::{Db, MemoryStore, Shared, TxId};

impl MemoryStore {
    /// A store with these definitions and no messages. It asks `real` about stored functions.
    /// `nodes` has the addresses of a cluster, the coordinator first, or is empty.
    pub fn standing_in(real: Arc<dyn Store>, catalog: Catalog, nodes: Vec<String>) -> Self {
        let is_cluster = !nodes.is_empty();
        let Catalog { revision, tables, queues, definitions, .. } = catalog;
        let ids = tables.iter().map(|table| table.id).chain(queues.iter().map(|queue| queue.id.0));
        let keyed = |d: aq_store::DefinitionRecord| ((d.category.clone(), name::fold(&d.name)), d);
        let db = Db {
            counter: ids.fold(revision, i64::max),
            revision,
            nodes,
            tables: tables.into_iter().map(|table| (table.id, table)).collect(),
            queues: queues.into_iter().map(|queue| (queue.id, queue)).collect(),
            definitions: definitions.into_iter().map(keyed).collect(),
            ..Db::default()
        };
        let shared = Shared { db: db.into(), real: Some(real), is_cluster, ..Shared::default() };
        Self { shared: Arc::new(shared) }
    }
}

impl Db {
    pub(super) fn dump(&self, queue: &QueueRecord) -> Vec<ExportRecord> {
        let now = self.now();
        let is_kept = |entry: &&Entry| {
            entry.key().queue == queue.id && !entry.is_uncommitted && entry.is_kept(now)
        };
        let mut by_seq = BTreeMap::new();
        for entry in self.copies.values().filter(is_kept) {
            let first = || (entry.copy.position.arrival, message_of(entry));
            by_seq.entry(entry.key().seq).or_insert_with(first).1.copies.push(self.copy_of(entry));
        }
        for (seq, (_, message)) in &mut by_seq {
            let count = message.copies.len() + usize::from(self.partly_consumed.contains(seq));
            message.copy_count = count.try_into().ok();
        }
        let mut messages = Vec::from_iter(by_seq.into_values());
        messages.sort_by_key(|(arrival, _)| *arrival);
        let messages =
            messages.into_iter().map(|(_, message)| ExportRecord::Message(Box::new(message)));

        let keys = self.dedup_keys.iter().filter(|((of, _), first)| {
            *of == queue.id
                && first.expires_at > now
                && !self.transactions.contains_key(&first.owner)
        });
        let keys = keys.map(|((_, key), first)| ExportRecord::DedupKey {
            key: key.clone(),
            id: first.id,
            expires_at: first.expires_at,
            copies: first.copies,
        });
        let checkpoints = self.checkpoints.iter().filter(|((of, _), _)| *of == queue.id);
        let checkpoints = checkpoints.map(|((_, name), checkpoint)| ExportRecord::Checkpoint {
            name: name.clone(),
            version: checkpoint.version,
            state: checkpoint.state.clone().unwrap_or_default(),
        });
        messages.chain(keys).chain(checkpoints).collect()
    }

    fn copy_of(&self, entry: &Entry) -> ExportedCopy {
        let location = self.queues.get(&entry.location).filter(|_| entry.is_dead());
        ExportedCopy {
            consumer: entry.key().consumer.clone(),
            state: entry.state(self.now()),
            attempts: entry.copy.attempts,
            shared_losses: entry.copy.shared_losses,
            is_suspect: entry.copy.is_suspect,
            is_unsubscribed: entry.copy.is_unsubscribed,
            buffered: entry.is_buffered(),
            due_at: Some(entry.due_at),
            expires_at: entry.expires_at,
            holder: entry.lease.map(|(client, _)| client),
            token: entry.lease.map(|(_, token)| token),
            last_error: entry.copy.last_error.clone(),
            errors: entry.copy.errors.clone(),
            dead_reason: entry.copy.dead_letter.as_ref().map(|dead| dead.reason),
            dead_in: location.map(|queue| queue.name.clone()),
            dequeued_at: entry.copy.dequeued_at,
            dequeued_by: None,
            unchecked: entry.copy.unchecked.clone(),
        }
    }

    pub(super) fn restore(
        &mut self,
        tx: TxId,
        queue: &QueueRecord,
        all: &[ExportRecord],
    ) -> Result<()> {
        self.check_version(queue)?;
        for kept in all {
            match kept.clone() {
                ExportRecord::Message(message) => {
                    let seq = self.next_number();
                    let unconsumed = message.copies.iter().filter(|it| it.dequeued_at.is_none());
                    if message.copy_count.is_some_and(|given| given as usize > unconsumed.count()) {
                        self.partly_consumed.insert(seq);
                    }
                    for copy in &message.copies {
                        let entry = self.entry_of(queue, seq, &message, copy.clone());
                        self.open(tx).locked.insert(entry.key().clone());
                        self.insert(Entry { locked_by: Some(tx), ..entry });
                    }
                }
                ExportRecord::DedupKey { key, id, expires_at, copies } => {
                    let key = (queue.id, key);
                    self.dedup_keys
                        .insert(key.clone(), DedupKey { id, expires_at, copies, owner: tx });
                    self.open(tx).dedup_keys.push(key);
                }
                ExportRecord::Checkpoint { name, version, state } => {
                    let put = PutCheckpoint { name, expected: 0, version, state: Some(state) };
                    self.open(tx).checkpoints.push((queue.id, put));
                }
            }
        }
        Ok(())
    }

    fn entry_of(
        &self,
        queue: &QueueRecord,
        seq: i64,
        of: &ExportedMessage,
        copy: ExportedCopy,
    ) -> Entry {
        let key = CopyKey { seq, consumer: copy.consumer, queue: queue.id };
        let is_location = |other: &&QueueRecord| copy.dead_in.as_ref() == Some(&other.name);
        let unless_due = if copy.state == State::Processed { Micros::MAX } else { 0 };
        let message = StoredMessage {
            id: of.id,
            kind: of.kind,
            body: of.body.clone(),
            priority: of.priority,
            delay: of.delay,
            expiration: of.expiration,
            deliver_at: of.deliver_at,
            correlation: of.correlation.clone(),
            group_key: of.group_key.clone(),
            sender: of.sender.clone(),
            exception_queue: of.exception_queue.clone(),
            buffered: copy.buffered,
            attributes: of.attributes.clone(),
        };
        Entry {
            location: self.queues.values().find(is_location).map_or(queue.id, |found| found.id),
            copy: StoredCopy {
                position: Position { rank: of.rank, arrival: seq, key },
                message,
                state: if copy.state == State::Waiting { State::Ready } else { copy.state },
                attempts: copy.attempts,
                shared_losses: copy.shared_losses,
                is_suspect: copy.is_suspect,
                is_unsubscribed: copy.is_unsubscribed,
                enqueued_at: of.enqueued_at,
                dequeued_at: copy.dequeued_at,
                last_error: copy.last_error,
                errors: copy.errors,
                dead_letter: copy.dead_reason.map(|why| DeadLetter::new(why, queue.name.clone())),
                unchecked: copy.unchecked,
                ..StoredCopy::default()
            },
            due_at: copy.due_at.unwrap_or(unless_due),
            expires_at: copy.expires_at,
            senders_key: of.dedup_key.clone(),
            held_since: self.now(),
            lease: copy.holder.zip(copy.token),
            locked_by: None,
            is_uncommitted: true,
            on_commit: None,
        }
    }
}

fn message_of(Entry { copy, senders_key, .. }: &Entry) -> ExportedMessage {
    let message = copy.message.clone();
    ExportedMessage {
        id: message.id,
        kind: message.kind,
        priority: message.priority,
        rank: copy.position.rank,
        delay: message.delay,
        expiration: message.expiration,
        deliver_at: message.deliver_at,
        dedup_key: senders_key.clone(),
        copy_count: None,
        correlation: message.correlation,
        group_key: message.group_key,
        sender: message.sender,
        exception_queue: message.exception_queue,
        attributes: message.attributes,
        enqueued_at: copy.enqueued_at,
        enqueued_by: None,
        copies: Vec::new(),
        body: message.body,
    }
}
