//! The counts of misses.

use std::collections::{BTreeMap, HashMap, HashSet};

use aq_model::name;
use aq_store::{Miss, MissKind, MissRecord, QueueId, TurnedDown};

use super::{Db, TxId};

#[derive(Default)]
pub(super) struct Misses {
    counts: BTreeMap<(QueueId, String, MissKind, bool), MissRecord>,
    /// By message number, the dropped misses that wait for its other copies to be turned down.
    waiting: HashMap<i64, (QueueId, Vec<Miss>)>,
}

/// What a transaction will count when it commits.
#[derive(Default)]
pub(super) struct Uncommitted {
    misses: Vec<(QueueId, Miss)>,
    turned_down: Vec<TurnedDown>,
}

impl Misses {
    pub(super) fn forget_causes(&mut self, queue: QueueId) {
        let counted = self.counts.values_mut().filter(|record| record.queue == queue);
        let waiting = self.waiting.values_mut().filter(|(of, _)| *of == queue);
        let all = counted.map(|record| &mut record.latest).chain(waiting.flat_map(|(_, all)| all));
        all.for_each(|miss| miss.cause.clear());
    }

    pub(super) fn read(&self, queue: QueueId) -> impl Iterator<Item = MissRecord> {
        self.counts.values().filter(move |record| record.queue == queue).cloned()
    }
}

impl Db {
    /// Forgets one subscriber's misses or all of a queue's, those of open transactions included.
    pub(super) fn forget_misses(&mut self, queue: QueueId, consumer: Option<&str>) {
        let stays = |of: QueueId, who: &str| of != queue || consumer.is_some_and(|it| it != who);
        self.misses.counts.retain(|(of, who, ..), _| stays(*of, who));
        for open in self.transactions.values_mut() {
            open.misses.misses.retain(|(of, miss)| stays(*of, &miss.consumer));
        }
    }

    pub(super) fn count_misses(&mut self, tx: Option<TxId>, queue: QueueId, misses: &[Miss]) {
        for miss in misses.iter().cloned() {
            match tx {
                Some(tx) => self.open(tx).misses.misses.push((queue, miss)),
                None => self.count_miss(queue, miss),
            }
        }
    }

    pub(super) fn count_turned_down(&mut self, tx: Option<TxId>, copy: TurnedDown) {
        if let Some(tx) = tx {
            return self.open(tx).misses.turned_down.push(copy);
        }
        let (dropped, mut due): (Vec<_>, Vec<_>) =
            copy.misses.into_iter().partition(|miss| miss.kind == MissKind::Dropped);
        let (_, waiting) =
            self.misses.waiting.entry(copy.key.seq).or_insert((copy.key.queue, Vec::new()));
        waiting.extend(dropped);
        if waiting.iter().filter(|miss| miss.consumer.is_empty()).count() == copy.copies as usize {
            let mut counted = HashSet::new();
            waiting.sort_by_key(|miss| !miss.is_mistake);
            due.extend(waiting.drain(..).filter(|miss| counted.insert(miss.consumer.clone())));
        }
        self.count_misses(None, copy.key.queue, &due);
    }

    pub(super) fn commit_misses(&mut self, all: Uncommitted) {
        all.misses.into_iter().for_each(|(queue, miss)| self.count_miss(queue, miss));
        all.turned_down.into_iter().for_each(|copy| self.count_turned_down(None, copy));
    }

    /// Forgets old causes, and what waits for messages that are gone.
    pub(super) fn sweep_misses(&mut self) {
        let kept_since = self.now() - aq_store::CAUSE_TIME;
        let old = self.misses.counts.values_mut().filter(|record| record.at <= kept_since);
        old.for_each(|record| record.latest.cause.clear());
        let mut waiting = std::mem::take(&mut self.misses.waiting);
        waiting.retain(|seq, _| self.copies_of(*seq).next().is_some());
        self.misses.waiting = waiting;
    }

    fn count_miss(&mut self, queue: QueueId, miss: Miss) {
        let Some(record) = self.queues.get(&queue) else { return };
        let mut subscribers = record.subscribers.iter().map(|it| name::fold(&it.name));
        if miss.consumer.is_empty() || subscribers.any(|key| key == miss.consumer) {
            let key = (queue, miss.consumer.clone(), miss.kind, miss.is_mistake);
            let count = self.misses.counts.get(&key).map_or(0, |known| known.count) + 1;
            let record = MissRecord { queue, latest: miss, at: self.now(), count };
            self.misses.counts.insert(key, record);
        }
    }
}
