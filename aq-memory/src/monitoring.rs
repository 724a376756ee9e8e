//! Live clients, groups of dead letters and snapshots.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use aq_store::{ClientId, ClientRecord, DeadGroupRecord, Micros, PutSnapshot, QueueId, Sample};

use super::Db;

impl Db {
    pub(super) fn live_clients(&self, queue: Option<QueueId>) -> Vec<ClientRecord> {
        let is_live = |id: &ClientId| self.clients.get(id).is_some_and(|lapse| *lapse > self.now());
        let live = self.rosters.iter().filter(|(id, _)| is_live(id));
        let with_held = |(id, client): (&ClientId, &ClientRecord)| {
            let mut held = BTreeMap::<String, u64>::new();
            for (key, _) in queue.map(|queue| self.leases(queue, *id)).unwrap_or_default() {
                let reader = if Some(key.queue) == queue { key.consumer } else { String::new() };
                *held.entry(reader).or_default() += 1;
            }
            ClientRecord { held: held.into_iter().collect(), ..client.clone() }
        };
        live.map(with_held).collect()
    }

    pub(super) fn dead_groups(&self, queue: QueueId, most: u32) -> Vec<DeadGroupRecord> {
        let mut groups = HashMap::new();
        for entry in self.copies.values().filter(|entry| entry.is_dead_letter_of(queue)) {
            let (copy, at) = (&entry.copy, entry.copy.enqueued_at);
            let Some(letter) = &copy.dead_letter else { continue };
            let key = (entry.key().queue, &entry.key().consumer, letter.reason, &copy.last_error);
            let group = groups.entry(key).or_insert_with(|| DeadGroupRecord {
                consumer: entry.key().consumer.clone(),
                last_error: copy.last_error.clone(),
                enqueued: (at, at),
                ..DeadGroupRecord::new(letter.reason, letter.original_queue.clone())
            });
            group.count += 1;
            group.enqueued = (group.enqueued.0.min(at), group.enqueued.1.max(at));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse((group.count, group.enqueued.1)));
        groups.truncate(most as usize);
        groups
    }

    pub(super) fn samples(&self, times: &[Micros], queue: Option<QueueId>) -> Vec<Sample> {
        let samples = times.iter().filter_map(|at| self.snapshots.get(at)).flatten();
        samples.filter(|sample| queue.is_none_or(|id| id == sample.queue)).cloned().collect()
    }

    pub(super) fn put_snapshot(&mut self, put: &PutSnapshot) -> bool {
        let is_next = self.snapshots.keys().next_back().unwrap_or(&0) == &put.previous;
        if is_next {
            self.snapshots.retain(|at, _| !put.outdated.contains(at));
            self.snapshots.insert(put.at, put.samples.clone());
        }
        is_next
    }
}
