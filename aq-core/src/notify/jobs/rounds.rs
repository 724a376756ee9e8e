//! Tells a new announcement of a ready message from a repeat of an old one.
//!
//! A redriven copy has the mark that it had before, and is announced again once that
//! mark has been forgotten. So forgetting a mark starts a new round, and the round's number is part
//! of a notification's deduplication key. An announcement that fails keeps the round of its first try.

use serde::{Deserialize, Serialize};

use super::ready::Mark;

/// Past this, a further failed announcement may get a new key, and so look new to its receiver.
const MAX_FAILED: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Rounds {
    current: i64,
    failed: Vec<(Mark, i64)>,
}

impl Rounds {
    pub(super) fn of(&self, mark: &Mark) -> i64 {
        let failed = self.failed.iter().find(|(failed, _)| failed == mark);
        failed.map_or(self.current, |(_, round)| *round)
    }

    pub(super) fn note_try(&mut self, mark: &Mark, round: i64, is_sent: bool) {
        self.failed.retain(|(failed, _)| failed != mark);
        if !is_sent && self.failed.len() < MAX_FAILED {
            self.failed.push((mark.clone(), round));
        }
    }

    /// Forgets the failed announcements of copies that are gone, and gives whether there were any.
    pub(super) fn forget(&mut self, is_gone: impl Fn(&Mark) -> bool) -> bool {
        self.failed.extract_if(.., |(mark, _)| is_gone(mark)).count() > 0
    }

    pub(super) fn advance(&mut self) {
        self.current += 1;
    }
}
