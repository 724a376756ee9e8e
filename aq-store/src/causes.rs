//! Failed copies by cause, where errors that differ only by a number or an id are one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use aq_model::DeadReason;

use crate::{CopyKey, Micros};

/// What stands for a number or an id in a pattern.
const MARK: char = '*';

/// Which copies of a queue to group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failed {
    /// Those of [`View::Dead`](crate::View::Dead) that were due by this time. A dead letter is due
    /// from its death, unless a reader of its exception queue has made it wait: those count too.
    DeadBy(Micros),
    /// Those in the queue that have failed, and are neither dead nor consumed.
    Retrying,
}

impl Failed {
    /// The time of [`DeadBy`](Self::DeadBy), for a store to bind.
    pub fn dead_by(self) -> Option<Micros> {
        match self {
            Self::DeadBy(time) => Some(time),
            Self::Retrying => None,
        }
    }
}

/// Failed copies with one queue, consumer, reason and [pattern](error_pattern) of their last error.
#[derive(Clone, Debug, Default)]
pub struct CauseRecord {
    /// The name of the queue that they were sent to.
    pub original_queue: String,
    /// The folded name of their consumer.
    pub consumer: String,
    /// Why they died, if they have.
    pub reason: Option<DeadReason>,
    /// The least of their last errors.
    pub example: Option<String>,
    /// Whether any has another last error.
    pub varies: bool,
    /// How many they are.
    pub count: u64,
    /// The most attempts that one has had.
    pub most_attempts: u32,
    /// When the first and the last of them were enqueued.
    pub enqueued: (Micros, Micros),
    /// When the first and the last of them became due, or will.
    pub due: (Micros, Micros),
    /// The sum of [`scrambled`] over their `seq`.
    pub checksum: u64,
}

impl CauseRecord {
    /// The wrapping sum of their keys' [digests](CopyKey::digest).
    pub fn digest(&self) -> u64 {
        self.checksum.wrapping_mul(weight(&self.consumer))
    }
}

impl CopyKey {
    /// A number whose wrapping sum over some copies of a queue table tells them from other copies.
    pub fn digest(&self) -> u64 {
        scrambled(self.seq).wrapping_mul(weight(&self.consumer))
    }
}

/// A message's number, mixed so that the sums of different sets differ. Both databases repeat it.
pub fn scrambled(seq: i64) -> u64 {
    const PRIME: u64 = 2_147_483_647;
    let x = seq.unsigned_abs() % PRIME * 48_271 % PRIME;
    (x * x / 65_536 + x) % PRIME * x % PRIME
}

fn weight(consumer: &str) -> u64 {
    consumer
        .bytes()
        .fold(1, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        << 1
        | 1
}

/// Adds up the records that have one cause, so that a store may read them in any finer groups.
#[derive(Debug, Default)]
pub struct CauseTally(HashMap<CauseKey, CauseRecord>);

type CauseKey = (String, String, Option<DeadReason>, Option<String>);

impl CauseTally {
    /// Counts these copies in.
    pub fn add(&mut self, more: CauseRecord) {
        let pattern = more.example.as_deref().map(error_pattern);
        let key = (more.original_queue.clone(), more.consumer.clone(), more.reason, pattern);
        let known = match self.0.entry(key) {
            Entry::Vacant(place) => {
                place.insert(more);
                return;
            }
            Entry::Occupied(known) => known.into_mut(),
        };
        let span = |a: (Micros, Micros), b: (Micros, Micros)| (a.0.min(b.0), a.1.max(b.1));
        known.varies |= more.varies || more.example != known.example;
        known.example = known.example.take().min(more.example);
        known.count += more.count;
        known.checksum = known.checksum.wrapping_add(more.checksum);
        known.most_attempts = known.most_attempts.max(more.most_attempts);
        known.enqueued = span(known.enqueued, more.enqueued);
        known.due = span(known.due, more.due);
    }

    /// The largest group first, and then the latest. The order is total, so pages do not overlap.
    pub fn into_groups(self) -> Vec<CauseRecord> {
        let mut groups = Vec::from_iter(self.0.into_values());
        groups.sort_by(|a, b| {
            let reason = |it: &CauseRecord| it.reason.map(DeadReason::as_str);
            ((b.count, b.enqueued.1), &a.original_queue, &a.consumer, &a.example, reason(a)).cmp(&(
                (a.count, a.enqueued.1),
                &b.original_queue,
                &b.consumer,
                &b.example,
                reason(b),
            ))
        });
        groups
    }
}

/// An error with `*` for each number and id, such as `order *: customer not found`.
///
/// It does not depend on which digit or which UUID stands in a place. PostgreSQL relies on that to
/// send fewer rows.
pub fn error_pattern(error: &str) -> String {
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let (mut pattern, mut rest) = (String::with_capacity(error.len()), error);
    while let Some(start) = rest.find(is_in_token) {
        pattern.push_str(&rest[..start]);
        rest = &rest[start..];
        let (token, after) = rest.split_at(rest.find(|c| !is_in_token(c)).unwrap_or(rest.len()));
        let is_id = has_random_case(token)
            || token.split(['_', '-']).any(|word| is_id(word) || has_random_case(word));
        for c in token.chars() {
            if is_id || c.is_ascii_digit() { mark(&mut pattern) } else { pattern.push(c) }
        }
        rest = after;
    }
    pattern + rest
}

/// More capitals than a name such as `SQLException` has.
fn has_random_case(token: &str) -> bool {
    let capitals = token.chars().filter(char::is_ascii_uppercase).count();
    token.len() >= 12 && capitals * 3 > token.len() && token.contains(char::is_lowercase)
}

/// A name that ends in a number, such as `address2`, is none; nor is a number with its unit, such as `30ms`.
fn is_id(word: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let unit = word.trim_start_matches(is_digit);
    let is_measure = unit.len() <= 3 && unit.chars().all(char::is_lowercase);
    word.contains(is_digit)
        && (word.chars().all(|c| c.is_ascii_hexdigit())
            || word.len() >= 4 && !word.contains(char::is_lowercase)
            || word.len() >= 4 && !is_measure && word.trim_end_matches(is_digit).contains(is_digit))
}

/// One mark stands for all of `1,500.25`, or of a time.
fn mark(pattern: &mut String) {
    if pattern.strip_suffix(['.', ',', ':', '/']).is_some_and(|it| it.ends_with(MARK)) {
        pattern.pop();
    }
    if !pattern.ends_with(MARK) {
        pattern.push(MARK);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_and_ids_become_marks_and_words_stay() {
        for (error, pattern) in [
            ("order 129: customer not found", "order *: customer not found"),
            ("total -1,500.25 is under 0.", "total * is under *."),
            ("no ABCDEFAB-abcd-4abc-abcd-abcdefabcdef here", "no * here"),
            ("commit 3fa9c1 of cus_N4x8LkQwErTy", "commit * of *"),
            ("bookings X7K2QP, ABCDE1 and ORD-A7X9", "bookings *, * and *"),
            ("keys V1StGXR8_Z5jdHi6B-myT and cus_NffrFeUfNVzHib", "keys * and *"),
            (
                "SQLException: ORDER_NOT_FOUND in getUserById",
                "SQLException: ORDER_NOT_FOUND in getUserById",
            ),
            ("order-17 at 2030-01-31T08:00:00Z, after 5ms or 300ms", "* at *Z, after *ms or *ms"),
            ("bad face in shippingaddress2: not utf8", "bad face in shippingaddress*: not utf*"),
            ("größe 7 注文", "größe * 注文"),
            ("", ""),
        ] {
            assert_eq!(super::error_pattern(error), pattern);
        }
    }
}
