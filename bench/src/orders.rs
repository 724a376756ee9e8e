//! The payload that every side sends, and the check that each one arrives once.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// 1 KiB as JSON. So few fields are the easy case for peers that store `jsonb`.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub number: usize,
    pub price: f64,
    pub note: String,
}

/// Letters that do not compress.
pub static NOTE: LazyLock<String> = LazyLock::new(|| {
    (0..984).map(|place| char::from(b'a' + (scramble(place) % 26) as u8)).collect()
});

pub fn scramble(number: usize) -> usize {
    let mixed = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) as usize
}

impl Order {
    pub fn new(number: usize) -> Self {
        Self { number, price: 23.2, note: NOTE.clone() }
    }

    pub fn message(number: usize) -> aq::Result<aq::Message<Self>> {
        Ok(Self::new(number).into())
    }
}

/// Numbers the orders as they are sent, and notes their arrivals.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Counts>);

#[derive(Default)]
struct Counts {
    sent: AtomicUsize,
    arrivals: AtomicUsize,
    /// A bit for each number, so that the ledger does not show in the memory case.
    arrived: Mutex<Vec<u64>>,
}

impl Ledger {
    pub fn numbers(&self, count: usize) -> Range<usize> {
        let first = self.0.sent.fetch_add(count, Relaxed);
        first..first + count
    }

    pub fn order(&self) -> Order {
        Order::new(self.numbers(1).start)
    }

    pub fn arrived(&self, number: usize) {
        self.0.arrivals.fetch_add(1, Relaxed);
        let mut arrived = self.0.arrived.lock().expect("no holder panics");
        if arrived.len() <= number / 64 {
            arrived.resize(number / 64 + 1, 0);
        }
        arrived[number / 64] |= 1 << (number % 64);
    }

    pub fn sent(&self) -> usize {
        self.0.sent.load(Relaxed)
    }

    pub fn arrivals(&self) -> usize {
        self.0.arrivals.load(Relaxed)
    }

    /// Every order has arrived once, but for those `left` in the queue.
    pub fn check(&self, left: usize) -> Result<()> {
        let arrived = self.0.arrived.lock().expect("no holder panics");
        let distinct: usize = arrived.iter().map(|bits| bits.count_ones() as usize).sum();
        let (sent, repeats) = (self.sent(), self.arrivals() - distinct);
        ensure!(
            repeats == 0 && distinct + left == sent,
            "of {sent} messages {distinct} arrived and {left} are left, with {repeats} repeats"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ledger_catches_a_loss_and_a_repeat() {
        let ledger = Ledger::default();
        ledger.numbers(100).skip(1).for_each(|number| ledger.arrived(number));
        assert!(ledger.check(1).is_ok());
        assert!(ledger.check(0).is_err());
        ledger.arrived(70);
        assert!(ledger.check(0).is_err() && ledger.check(1).is_err());
    }

    #[test]
    fn an_order_is_one_kibibyte() {
        assert_eq!(serde_json::to_vec(&Order::new(100_000)).unwrap().len(), 1024);
    }
}
