//! The records that a consumer has fetched and that are not yet done.
//!
//! Kafka keeps one offset for each partition, and cannot take a single record back. So a record stays
//! here until it is done, retries come from here, and the offset to commit is that of the first one left.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use krafka::ConsumerRecord;
use tokio::time::Instant;

use crate::topic::Offsets;

/// No more is fetched from a partition while it has this many records or bytes here.
const MAX_RECORDS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

/// An offset and an epoch, by partition.
pub(super) type Commits = BTreeMap<i32, (i64, Option<i32>)>;

#[derive(Default)]
pub(super) struct Window {
    /// Whether the group has given this member its share, which may be no partition.
    pub(super) has_joined: bool,
    /// Fetched, but perhaps from a topic that was made anew. A seek back would lose the reader's epoch.
    pub(super) unconfirmed: Vec<ConsumerRecord>,
    partitions: BTreeMap<i32, Partition>,
    /// The partition that gave the last record, so that they take turns.
    last: i32,
    /// Counts deliveries, so that each has a number of its own.
    deliveries: u64,
}

#[derive(Default)]
struct Partition {
    slots: BTreeMap<i64, Slot>,
    /// The offset up to which it has been fetched.
    fetched: i64,
    /// The leader's epoch in the last record that was fetched.
    epoch: Option<i32>,
    committed: Option<i64>,
}

struct Slot {
    record: ConsumerRecord,
    attempts: u32,
    state: State,
}

#[derive(PartialEq)]
enum State {
    DueAt(Instant),
    Delivered(u64),
}

/// Stands for one delivery. It is void once the partition has been taken away.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) attempts: u32,
    delivery: u64,
}

impl Window {
    /// Takes in the unconfirmed records, after which the reader is at `positions`.
    pub(super) fn confirm(&mut self, positions: Offsets) {
        for (partition, position) in positions {
            self.partitions.entry(partition).or_default().fetched = position;
        }
        for record in std::mem::take(&mut self.unconfirmed) {
            let Partition { slots, epoch, .. } =
                self.partitions.entry(record.partition).or_default();
            *epoch = record.leader_epoch;
            let state = State::DueAt(Instant::now());
            slots.insert(record.offset, Slot { record, attempts: 0, state });
        }
    }

    /// How far each partition has been fetched.
    pub(super) fn fetched(&self) -> Offsets {
        self.partitions.iter().map(|(number, partition)| (*number, partition.fetched)).collect()
    }

    pub(super) fn forget(&mut self, partition: i32) {
        self.partitions.remove(&partition);
        self.unconfirmed.retain(|record| record.partition != partition);
    }

    /// Gives the next record that is due, or else when one will be.
    pub(super) fn take(&mut self) -> Result<(ConsumerRecord, Ticket), Option<Instant>> {
        let (now, mut soonest) = (Instant::now(), None::<Instant>);
        let in_turn =
            self.partitions.range(self.last + 1..).chain(self.partitions.range(..=self.last));
        let mut waiting = in_turn.flat_map(|(number, partition)| {
            partition.first_of_each_key().map(move |(offset, due)| (*number, offset, due))
        });
        let found = waiting.find(|(_, _, due)| {
            soonest = Some(soonest.map_or(*due, |other| other.min(*due)));
            *due <= now
        });
        drop(waiting);
        let (partition, offset, _) = found.ok_or(soonest)?;
        (self.last, self.deliveries) = (partition, self.deliveries + 1);
        let delivery = self.deliveries;
        let slot = self.slot(partition, offset).ok_or(soonest)?;
        slot.state = State::Delivered(delivery);
        Ok((slot.record.clone(), Ticket { partition, offset, attempts: slot.attempts, delivery }))
    }

    fn slot(&mut self, partition: i32, offset: i64) -> Option<&mut Slot> {
        self.partitions.get_mut(&partition)?.slots.get_mut(&offset)
    }

    fn held(&mut self, ticket: Ticket) -> Option<&mut Slot> {
        let slot = self.slot(ticket.partition, ticket.offset);
        slot.filter(|slot| slot.state == State::Delivered(ticket.delivery))
    }

    /// Gives `None` if the ticket is void.
    pub(super) fn finish(&mut self, ticket: Ticket) -> Option<()> {
        self.held(ticket)?;
        self.partitions.get_mut(&ticket.partition)?.slots.remove(&ticket.offset).map(drop)
    }

    /// Gives `None` if the ticket is void.
    pub(super) fn hand_back(
        &mut self,
        ticket: Ticket,
        delay: Duration,
        failed: bool,
    ) -> Option<()> {
        const YEAR: Duration = Duration::from_secs(365 * 86_400);
        let slot = self.held(ticket)?;
        slot.attempts = slot.attempts.saturating_add(failed.into());
        slot.state = State::DueAt(Instant::now() + delay.min(YEAR));
        Some(())
    }

    pub(super) fn is_full(&self, partition: i32) -> bool {
        self.partitions.get(&partition).is_some_and(|Partition { slots, .. }| {
            let bytes = slots.values().filter_map(|slot| slot.record.serialized_value_size());
            slots.len() >= MAX_RECORDS || bytes.sum::<usize>() >= MAX_BYTES
        })
    }

    /// Whether all has been fetched, up to these offsets, that there is room for.
    pub(super) fn has_reached(&self, ends: &Offsets) -> bool {
        ends.iter().all(|(number, end)| {
            self.partitions.get(number).is_some_and(|it| it.fetched >= *end)
                || self.is_full(*number)
        })
    }

    /// Each offset has its epoch, by which the next member notices a cut (`cuts.rs`).
    pub(super) fn uncommitted(&self) -> Commits {
        let each = self.partitions.iter().filter_map(|(number, partition)| {
            // After a cut, records may be left here that lie beyond the reader.
            let first = partition.slots.range(..partition.fetched).next();
            let first = first.map(|(offset, slot)| (*offset, slot.record.leader_epoch));
            let (next, epoch) = first.unwrap_or((partition.fetched, partition.epoch));
            (partition.committed != Some(next)).then_some((*number, (next, epoch)))
        });
        each.collect()
    }

    pub(super) fn note_committed(&mut self, commits: &Commits) {
        for (number, partition) in &mut self.partitions {
            partition.committed =
                commits.get(number).map(|commit| commit.0).or(partition.committed);
        }
    }
}

impl Partition {
    /// The records that are not delivered and wait behind no other with their key, and when each is due.
    fn first_of_each_key(&self) -> impl Iterator<Item = (i64, Instant)> {
        let mut keys = HashSet::new();
        self.slots.iter().filter_map(move |(offset, slot)| {
            let is_first = slot.record.key.as_deref().is_none_or(|key| keys.insert(key));
            if let State::DueAt(due) = slot.state {
                is_first.then_some((*offset, due))
            } else {
                None
            }
        })
    }
}
