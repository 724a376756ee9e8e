//! Which messages need a new deduplication key.
//!
//! Artemis remembers the key of a message that it refused, and takes the next try for a repeat. The
//! other messages must keep theirs, since the broker may have them already.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::MessageId;
use crate::store::Unknown;

/// A route that has nothing to send keeps this many apart.
const MOST_AT_REST: usize = 64;
/// One that never rests keeps this many, which is several batches.
const MOST: usize = 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Refusals {
    count: u64,
    /// The count at each message's last refusal, by its id.
    recent: BTreeMap<String, u64>,
    /// Stands for the older ones: the greatest of their ids, and the count when they were merged.
    merged: Option<(String, u64)>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Refusals {
    pub(super) fn key(&self, route: &str, id: MessageId) -> String {
        let id = id.to_string();
        let merged = self.merged.as_ref().filter(|(highest, _)| id <= *highest);
        match self.recent.get(&id).or(merged.map(|(_, count)| count)) {
            Some(count) => format!("{route}:{id}:{count}"),
            None => format!("{route}:{id}"),
        }
    }

    pub(super) fn note(&mut self, id: MessageId) {
        self.merge_beyond(MOST);
        self.count += 1;
        self.recent.insert(id.to_string(), self.count);
    }

    /// Merging changes the keys of other messages too, which is harmless while none is in doubt.
    pub(super) fn rest(&mut self) {
        self.merge_beyond(MOST_AT_REST);
    }

    fn merge_beyond(&mut self, most: usize) {
        if self.recent.len() > most {
            let ids = std::mem::take(&mut self.recent).into_keys();
            let highest = ids.chain(self.merged.take().map(|(id, _)| id)).max();
            self.merged = highest.map(|id| (id, self.count));
        }
    }
}
