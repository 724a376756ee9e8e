//! What a transaction, or a reader outside any, can see.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use aq_model::time::to_duration;
use aq_model::{Result, State};
use aq_store::{
    ClientId, CopyKey, Found, Micros, Position, QueueId, QueueRecord, Scan, Stats, StoredCopy,
    Token, View,
};

use super::copies::Entry;
use super::{Db, Lane, TxId};

impl Entry {
    fn is_visible(&self, tx: Option<TxId>) -> bool {
        match self.locked_by {
            Some(_) if self.locked_by == tx => self.on_commit.is_none(),
            _ => !self.is_uncommitted,
        }
    }

    fn is_held_by_another(&self, tx: Option<TxId>) -> bool {
        self.lease.is_some() || (self.locked_by.is_some() && self.locked_by != tx)
    }

    /// Whether `tx` could take it, once it is due and has its turn.
    pub(super) fn is_free(&self, tx: Option<TxId>, now: Micros) -> bool {
        self.copy.state == State::Ready
            && self.is_visible(tx)
            && !self.is_held_by_another(tx)
            && !self.has_expired(now)
    }
}

impl Db {
    pub(super) fn pending(
        &self,
        lane: &Lane,
        after: Option<&Position>,
    ) -> impl Iterator<Item = &Entry> {
        let range = (after.cloned().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let positions = self.lanes.get(lane).map(|lane| lane.range(range)).into_iter().flatten();
        positions.filter_map(|position| self.copies.get(&position.key))
    }

    /// Members for which `is_own` holds are not in the way.
    pub(super) fn has_its_turn(
        &self,
        entry: &Entry,
        tx: Option<TxId>,
        out_of_turn: bool,
        is_own: impl Fn(&Entry) -> bool,
    ) -> bool {
        let Some(members) = entry.group().and_then(|group| self.groups.get(&group)) else {
            return true;
        };
        let members = members.iter().filter_map(|(_, key)| self.copies.get(key));
        let mut members = members.filter(|member| member.is_visible(tx) && !is_own(member));
        let is_first =
            out_of_turn || members.next().is_some_and(|first| first.key() == entry.key());
        is_first && !members.any(|member| member.is_held_by_another(tx))
    }

    pub(super) fn next_due(&self, lane: &Lane, now: Micros) -> Option<Duration> {
        let due_times = self.pending(lane, None).map(|entry| entry.due_at);
        due_times.filter(|due_at| *due_at > now).min().map(|due_at| to_duration(due_at - now))
    }

    pub(super) fn scan(&self, tx: Option<TxId>, queue: &QueueRecord, scan: &Scan) -> Result<Found> {
        self.check_version(queue)?;
        let now = self.now();
        let lane = (queue.id, scan.consumer.clone().unwrap_or_default());
        let is_for_consumer =
            |entry: &Entry| scan.consumer.as_ref().is_none_or(|name| *name == entry.key().consumer);
        let is_takeable = |entry: &Entry| {
            entry.is_free(tx, now)
                && entry.due_at <= now
                && self.has_its_turn(entry, tx, false, |_| false)
        };
        let is_in_view = |entry: &&Entry| match scan.view {
            View::Takeable => is_takeable(entry),
            View::Due => entry.lease.is_none() && entry.due_at <= now && !entry.has_expired(now),
            View::Queued => {
                entry.lease.is_some() || (entry.due_at <= now && !entry.has_expired(now))
            }
            View::Stored => {
                entry.location == queue.id && is_for_consumer(entry) && entry.is_kept(now)
            }
            View::Dead => entry.is_dead_letter_of(queue.id) && is_for_consumer(entry),
        };
        let is_asked_for = |entry: &&Entry| {
            let message = &entry.copy.message;
            entry.is_visible(tx)
                && scan.id.is_none_or(|id| id == message.id)
                && (scan.correlation.is_none() || scan.correlation == message.correlation)
        };
        let in_order: Box<dyn Iterator<Item = &Entry>> = match scan.view {
            View::Takeable | View::Due | View::Queued => {
                Box::new(self.pending(&lane, scan.after.as_ref()))
            }
            View::Stored | View::Dead => {
                let after = scan
                    .after
                    .as_ref()
                    .map_or(Bound::Unbounded, |after| Bound::Excluded(&after.key));
                Box::new(self.copies.range((after, Bound::Unbounded)).map(|(_, entry)| entry))
            }
        };
        let page = in_order.filter(is_asked_for).filter(is_in_view).take(scan.limit as usize);
        let stored = |entry: &Entry| StoredCopy {
            is_blocked: scan.view == View::Due && !is_takeable(entry),
            ..entry.to_stored(now, scan.bodies)
        };
        let mut copies: Vec<_> = page.map(stored).collect();
        let fitting =
            aq_store::fitting(scan.max_bytes, copies.iter().map(|copy| (copy.size(), false)));
        let is_cut = fitting < copies.len();
        copies.truncate(fitting);
        let is_short = !is_cut && copies.len() < scan.limit as usize;
        let retry_in = is_short.then(|| self.next_due(&lane, now)).flatten();
        Ok(Found { copies, is_cut, retry_in, horizon: None })
    }

    pub(super) fn stats(&self, queue: QueueId) -> Vec<(Option<String>, Stats)> {
        let now = self.now();
        let mut stats: BTreeMap<Option<String>, Stats> = BTreeMap::from([(None, Stats::default())]);
        let mut counted = std::collections::HashSet::new();
        let committed =
            || self.copies.values().filter(|entry| !entry.is_uncommitted && entry.is_kept(now));
        let is_pending =
            |entry: &&Entry| entry.location == queue && entry.copy.state != State::Processed;
        let pending: BTreeSet<i64> =
            committed().filter(is_pending).map(|entry| entry.key().seq).collect();
        for entry in committed() {
            let (seq, consumer) = (entry.key().seq, Some(entry.key().consumer.clone()));
            if entry.location == queue {
                let state = entry.state(now);
                let age = to_duration(now - entry.ready_at());
                count(stats.entry(Some(entry.lane().1)).or_default(), state, age);
                let is_new = entry.is_dead() || counted.insert((seq, state));
                if is_new
                    && !(state == State::Processed && !entry.is_dead() && pending.contains(&seq))
                {
                    // A message is as old as the first of its copies to become ready.
                    let alike = self.copies_of(seq).filter(|other| {
                        !entry.is_dead() && other.location == queue && other.state(now) == state
                    });
                    let oldest = alike.map(|other| to_duration(now - other.ready_at())).max();
                    count(stats.entry(None).or_default(), state, oldest.unwrap_or(age));
                }
            } else if entry.is_dead_letter_of(queue) {
                stats.entry(None).or_default().dead += 1;
                stats.entry(consumer).or_default().dead += 1;
            }
        }
        for ((_, consumer), totals) in self.totals.iter().filter(|((of, _), _)| *of == queue) {
            let stats = stats.entry(consumer.clone()).or_default();
            (stats.enqueued, stats.dequeued) = *totals;
        }
        stats.into_iter().collect()
    }

    pub(super) fn buffered_backlog(&self, queue: QueueId, sender: Option<&str>) -> u64 {
        let unread = self.copies.values().filter(|entry| {
            entry.location == queue
                && entry.is_buffered()
                && entry.copy.message.sender.as_deref() == sender
        });
        unread.map(|entry| entry.key().seq).collect::<BTreeSet<_>>().len() as u64
    }

    pub(super) fn leases(&self, queue: QueueId, client: ClientId) -> Vec<(CopyKey, Token)> {
        let lease = |entry: &Entry| match entry.lease {
            Some((holder, token)) if holder == client && entry.location == queue => {
                Some((entry.key().clone(), token))
            }
            _ => None,
        };
        self.copies.values().filter_map(lease).collect()
    }
}

impl Entry {
    pub(super) fn is_kept(&self, now: Micros) -> bool {
        self.copy.state != State::Processed || self.due_at > now
    }

    pub(super) fn is_dead_letter_of(&self, queue: QueueId) -> bool {
        self.is_dead()
            && self.copy.state != State::Processed
            && (self.location == queue || self.key().queue == queue)
    }
}

fn count(stats: &mut Stats, state: State, age: Duration) {
    match state {
        State::Ready => {
            stats.ready += 1;
            stats.total_wait += age;
            stats.oldest_ready_age = stats.oldest_ready_age.max(Some(age));
        }
        State::Waiting => stats.waiting += 1,
        State::InFlight => stats.in_flight += 1,
        State::Processed => stats.processed += 1,
        _ => stats.dead += 1,
    }
}
