//! The members of groups that one consumer has leased, so that it may be given the next ones.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Debug, Default)]
pub(crate) struct HeldMembers(Arc<Mutex<Held>>);

#[derive(Debug, Default)]
struct Held {
    seqs: HashSet<i64>,
    one_went_back: bool,
}

impl HeldMembers {
    pub(super) fn seqs(&self) -> Vec<i64> {
        self.0.lock().seqs.iter().copied().collect()
    }

    pub(super) fn add(&self, seq: i64) {
        self.0.lock().seqs.insert(seq);
    }

    pub(super) fn remove(&self, seq: i64, goes_back: bool) {
        let mut held = self.0.lock();
        held.seqs.remove(&seq);
        held.one_went_back |= goes_back;
    }

    /// Whether a member has gone back since the last call. Any that were claimed behind it must
    /// not be handed out.
    pub(crate) fn one_went_back(&self) -> bool {
        std::mem::take(&mut self.0.lock().one_went_back)
    }
}
