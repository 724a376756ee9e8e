//! What a route remembers of its broker's answers, and the deduplication keys that follow from it.
//!
//! A key is `ROUTE:ID` or `ROUTE:ID:NUMBER`. A message that the broker may already have must keep its
//! key, so that the broker drops the repeat. Two kinds of message need a new one, or the broker would
//! accept them and drop them:
//!
//! - One that was rejected, because Artemis can remember the key of a message that it did not store.
//!   Each rejection gives its message a new number.
//! - One that is replayed. A copy does not show that, so all keys are renewed whenever a batch
//!   reaches back to an id that may have been sent. That is safe only while no message is in doubt:
//!   from when the route has caught up until its next failure.

use std::collections::BTreeMap;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::MessageId;
use crate::store::{Micros, Unknown};

/// A route that has nothing to send keeps this many rejections apart.
const MOST_AT_REST: usize = 64;
/// One that never rests keeps this many, which is several batches.
const MOST: usize = 4096;
/// How long after turning a message away a broker is expected to do so again.
const WARINESS: Micros = 60_000_000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Refusals {
    /// The last number that was given out.
    count: u64,
    /// The number of each rejected message, by its id.
    recent: BTreeMap<String, u64>,
    /// Stands for older rejections: the greatest of their ids, and the number of all up to that.
    merged: Option<(String, u64)>,
    /// The number of all other messages, once the keys have been renewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    renewed: Option<u64>,
    /// The greatest id that has been sent since the keys were renewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    greatest_sent: Option<String>,
    /// Whether the broker is known to have none of the messages that are still to be sent.
    #[serde(skip_serializing_if = "Not::not")]
    is_certain: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    turned_away_at: Option<Micros>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Refusals {
    pub(super) fn key(&self, route: &str, id: MessageId) -> String {
        let id = id.to_string();
        let merged = self.merged.as_ref().filter(|(highest, _)| id <= *highest);
        match self.recent.get(&id).or(merged.map(|(_, count)| count)).or(self.renewed.as_ref()) {
            Some(count) => format!("{route}:{id}:{count}"),
            None => format!("{route}:{id}"),
        }
    }

    pub(super) fn note_rejected(&mut self, id: MessageId) {
        self.merge_beyond(MOST);
        self.count += 1;
        self.recent.insert(id.to_string(), self.count);
    }

    /// Notes a batch that is about to be sent, and gives whether it may hold a replay.
    pub(super) fn note_batch(&mut self, ids: impl Iterator<Item = MessageId>) -> bool {
        let ids: Vec<String> = ids.map(|id| id.to_string()).collect();
        let reaches_back = |id: &String| self.greatest_sent.as_ref().is_none_or(|sent| id <= sent);
        let may_hold_replay = ids.iter().any(reaches_back);
        self.greatest_sent = ids.into_iter().chain(self.greatest_sent.take()).max();
        may_hold_replay
    }

    /// Gives every message a new key unless one is in doubt, and says whether it did. `batch` is the
    /// first to be sent with the new keys.
    pub(super) fn renew(&mut self, batch: impl Iterator<Item = MessageId>) -> bool {
        if self.is_certain {
            self.count += 1;
            self.recent.clear();
            (self.merged, self.renewed) = (None, Some(self.count));
            self.greatest_sent = batch.map(|id| id.to_string()).max();
        }
        self.is_certain
    }

    /// Notes that the broker may have a message that will be sent again.
    pub(super) fn note_doubt(&mut self) {
        self.is_certain = false;
    }

    /// Notes that the broker did not take a message, for a cause of its own.
    pub(super) fn note_turned_away(&mut self, now: Micros) {
        self.turned_away_at = Some(now);
    }

    pub(super) fn has_lately_turned_away(&self, now: Micros) -> bool {
        self.turned_away_at.is_some_and(|at| now < at.saturating_add(WARINESS))
    }

    /// Notes that the route has nothing to send, and so no message in doubt.
    pub(super) fn rest(&mut self) {
        self.is_certain = true;
        self.merge_beyond(MOST_AT_REST);
    }

    /// Merging changes the keys of other messages too.
    fn merge_beyond(&mut self, most: usize) {
        if self.recent.len() > most {
            let ids = std::mem::take(&mut self.recent).into_keys();
            let highest = ids.chain(self.merged.take().map(|(id, _)| id)).max();
            self.merged = highest.map(|id| (id, self.count));
        }
    }
}
