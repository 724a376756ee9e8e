//! What a condition has turned down, so that a deep queue is judged once and not for each match.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aq_store::{Horizon, Position};
use parking_lot::Mutex;

use super::filter::Matcher;

const MAX_SIEVES: usize = 1000;
const MAX_RANKS: usize = 64;

/// One queue's sieves, by consumer and condition.
#[derive(Default)]
pub(super) struct Sieves(Mutex<HashMap<(String, String), Arc<Sieve>>>);

/// For each rank, the arrival below which no fresh copy matches. That stays true, since a fresh
/// copy never changes and none can appear below a store's horizon.
#[derive(Debug, Default)]
struct Sieve(Mutex<(i64, HashMap<i32, i64>)>);

/// One reading of a queue from its head.
#[derive(Clone, Debug)]
pub(crate) struct Sifting {
    sieve: Arc<Sieve>,
    era: Option<i64>,
    /// Ranks in which this reading has passed a copy that may be wanted.
    stopped: HashSet<i32>,
}

impl Sieves {
    pub(super) fn start(&self, consumer: &str, matcher: &Matcher) -> Sifting {
        let mut sieves = self.0.lock();
        if sieves.len() > MAX_SIEVES {
            sieves.clear();
        }
        let sieve = sieves.entry((consumer.to_owned(), matcher.identity())).or_default().clone();
        Sifting { sieve, era: None, stopped: HashSet::new() }
    }
}

impl Sifting {
    /// Takes the verdicts on a page, in order. Gives the arrival from which to go on with the fresh
    /// copies of the last one's rank.
    pub(super) fn advance(
        &mut self,
        horizon: Option<Horizon>,
        verdicts: &[(Position, bool)],
    ) -> i64 {
        let (era, floors) = &mut *self.sieve.0.lock();
        if let Some(horizon) = horizon.filter(|_| self.era.is_none()) {
            if std::mem::replace(era, horizon.era) != horizon.era {
                floors.clear();
            }
            self.era = Some(horizon.era);
        }
        let is_current = horizon.is_some_and(|h| Some(h.era) == self.era && h.era == *era);
        let horizon = horizon.filter(|_| is_current).map_or(0, |horizon| horizon.arrival);
        for &(Position { rank, arrival, .. }, is_match) in verdicts {
            if self.stopped.contains(&rank) {
                continue;
            }
            if is_match || arrival >= horizon {
                self.stopped.insert(rank);
            }
            if floors.len() < MAX_RANKS || floors.contains_key(&rank) {
                let floor = floors.entry(rank).or_default();
                *floor = (arrival + i64::from(!is_match)).min(horizon).max(*floor);
            }
        }
        let last = verdicts.last().filter(|_| is_current);
        last.and_then(|(position, _)| floors.get(&position.rank)).copied().unwrap_or(0)
    }
}
