//! Group commit: writes that arrive while others are under way go out together.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Mutex;

use crate::lock;

const MOST_ITEMS: usize = 1000;
const MOST_BYTES: usize = 4 << 20;

/// Lines of pending items, each drained by a bounded number of flushers. There is no timer: a
/// lone item leaves at once.
pub(super) struct Merger<K, I> {
    lines: Mutex<HashMap<K, Line<I>>>,
}

struct Line<I> {
    pending: VecDeque<(I, usize)>,
    flushers: usize,
}

impl<K, I> Default for Merger<K, I> {
    fn default() -> Self {
        Self { lines: Mutex::default() }
    }
}

impl<K: Hash + Eq, I> Merger<K, I> {
    /// Returns whether the caller must start a flusher that calls [`gather`](Self::gather)
    /// until it gives `None`.
    pub(super) fn push(&self, key: K, item: I, bytes: usize, most_flushers: usize) -> bool {
        let mut lines = lock(&self.lines);
        let line = lines.entry(key).or_insert(Line { pending: VecDeque::new(), flushers: 0 });
        line.pending.push_back((item, bytes));
        let needs_flusher = line.flushers < most_flushers;
        line.flushers += usize::from(needs_flusher);
        needs_flusher
    }

    /// For a flusher: these go first in the next batch.
    pub(super) fn put_back(&self, key: &K, items: Vec<I>) {
        if let Some(line) = lock(&self.lines).get_mut(key) {
            items.into_iter().rev().for_each(|item| line.pending.push_front((item, 0)));
        }
    }

    /// The next batch, with the items of any tasks that are about to run.
    pub(super) async fn gather(&self, key: &K) -> Option<Vec<I>> {
        tokio::task::yield_now().await;
        let mut lines = lock(&self.lines);
        let line = lines.get_mut(key)?;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < MOST_ITEMS
            && bytes < MOST_BYTES
            && let Some((item, size)) = line.pending.pop_front()
        {
            batch.push(item);
            bytes += size;
        }
        if !batch.is_empty() {
            return Some(batch);
        }
        line.flushers -= 1;
        if line.flushers == 0 {
            lines.remove(key);
        }
        None
    }
}

impl super::Engine {
    /// A second flusher prepares its batch while the first waits for the disk.
    pub(super) fn most_flushers(&self) -> usize {
        if self.store.has_single_writer() { 1 } else { 2 }
    }
}
