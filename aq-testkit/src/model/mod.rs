//! The model-based test: random steps go to the store and to a plain model, which must agree.

mod dice;
mod real;
mod reference;
mod step;

use std::fmt::{Debug, Write};
use std::hash::{BuildHasher, RandomState};
use std::io::Write as _;
use std::str::FromStr;
use std::sync::LazyLock;

use aq_core::Admin;
use dice::Dice;
use real::{Real, counts};
use reference::Reference;
use step::{Answer, Name};

use crate::support::{Db, Verdict};

const STEPS: usize = 150;
const RUNS: &str = "AQ_MODEL_RUNS";
const SEED: &str = "AQ_MODEL_SEED";

/// One seed for the whole process, so that one number repeats the run on every store.
static FRESH_SEED: LazyLock<u64> = LazyLock::new(|| {
    let seed = RandomState::new().hash_one(()) % 1_000_000_000_000 + 1;
    // The test harness would hide what `eprintln!` prints in a test that passes.
    writeln!(std::io::stderr(), "The model test starts at {SEED}={seed}").ok();
    seed
});

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    SingleConsumer,
    MultiConsumer,
    GroupedByTransaction,
}

/// How many sequences to run on each kind of queue.
pub(crate) fn runs() -> u32 {
    setting(RUNS).unwrap_or(3)
}

/// A long run explores new sequences, while the default run is the same every time.
fn first_seed() -> u64 {
    setting(SEED).unwrap_or_else(|| match setting::<u32>(RUNS) {
        Some(_) => *FRESH_SEED,
        None => 1,
    })
}

fn setting<T: FromStr + PartialOrd + From<u8>>(variable: &str) -> Option<T> {
    let text = std::env::var(variable).ok()?;
    let number = text.parse().ok().filter(|number| *number >= T::from(1));
    Some(number.unwrap_or_else(|| panic!("{variable} is {text:?}; it must be a number from 1")))
}

pub(crate) async fn check(db: &Db, kind: Kind) -> Verdict {
    let admin = db.client().await?.admin();
    for seed in (first_seed()..).take(runs() as usize) {
        check_sequence(db, admin.clone(), kind, seed).await?;
    }
    Ok(())
}

/// The steps so far. It prints them if the sequence ends early: by an error, a panic or a hang.
struct Trail {
    seed: u64,
    text: String,
}

impl Trail {
    fn note(&mut self, lead: &str, what: &impl Debug) {
        writeln!(self.text, "{lead} {what:?}").unwrap();
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        if !self.text.is_empty() {
            eprintln!("{}To repeat it: {SEED}={} {RUNS}=1", self.text, self.seed);
        }
    }
}

async fn check_sequence(db: &Db, admin: Admin, kind: Kind, seed: u64) -> Verdict {
    let mut dice = Dice::new(seed);
    let mut model = Reference::new(dice.setup(kind));
    let mut trail = Trail { seed, text: String::new() };
    trail.note("On", &model.setup);
    let mut real = Real::create(db, admin, &model.setup).await?;

    for index in 0.. {
        if index >= STEPS && !model.is_in_transaction() {
            break;
        }
        let step = dice.step(&model);
        trail.note(&format!("{index:3}"), &step);
        let answer = real.apply(&step).await;
        trail.note("      ->", &answer.as_ref().map_err(ToString::to_string));
        let answer = answer.unwrap_or_else(|error| Answer::Refused(error.kind()));
        assert_eq!(answer, model.apply(&step), "the answers of the store (left) and the model");
        if !model.is_in_transaction() {
            compare_contents(&real, &model, dice.consumer(&model)).await?;
        }
    }
    real.drop_queue().await?;
    trail.text.clear();
    Ok(())
}

/// Compares every copy and the queue's counts, and the order and counts of one consumer.
async fn compare_contents(real: &Real<'_>, model: &Reference, consumer: Name) -> Verdict {
    let (rows, expected) = (real.rows().await?, model.rows());
    let extra: Vec<_> = rows.iter().filter(|row| !expected.contains(row)).collect();
    let missing: Vec<_> = expected.iter().filter(|row| !rows.contains(row)).collect();
    assert!(rows == expected, "only the store has {extra:?}\nonly the model has {missing:?}");
    let order = real.queued_for(consumer).await?;
    assert_eq!(order, model.queued_for(consumer), "the order for {consumer:?}");

    let stats = real.stats().await?;
    assert_eq!(counts(&stats.total), model.counts(None), "the queue's counts");
    assert_eq!((stats.total.enqueued, stats.total.dequeued), model.totals(), "the totals");
    if let Some(name) = consumer {
        let own = stats.consumers.get(name).map(counts).unwrap_or_default();
        assert_eq!(own, model.counts(consumer), "the counts of {name}");
    }
    Ok(())
}
