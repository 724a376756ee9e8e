//! Prints what a run did and what the checker found.

use std::collections::BTreeMap;

use crate::check::{Evidence, Findings};
use crate::faults::Fault;
use crate::journal::Journal;
use crate::workload::Taking;

pub(crate) fn print(
    journal: &Journal,
    hits: &BTreeMap<Fault, u32>,
    evidence: &Evidence,
    findings: &Findings,
) {
    println!("{} messages confirmed", journal.confirmed_messages);
    let mut sent = BTreeMap::new();
    for (intent, outcome) in journal.sends.values() {
        *sent.entry((intent.way, outcome)).or_insert(0) += intent.count;
    }
    for ((way, outcome), count) in sent {
        println!("{count:>9}  sent by {way:?}, {outcome:?}");
    }
    for way in Taking::ALL {
        println!("{:>9}  effects by {way:?}", evidence.effects_by(way));
    }
    println!("{:>9}  deliveries without a transaction", journal.mailed.len());
    println!(
        "{} faults hit, and {} futures were cancelled",
        hits.values().sum::<u32>(),
        journal.cancelled
    );
    for (fault, count) in hits {
        println!("{count:>9}  {fault:?}");
    }
    println!("errors that clients got");
    for (kind, (count, latest)) in &journal.errors {
        println!("{count:>9}  {kind}, such as: {latest}");
    }
    for (what, cases) in &findings.0 {
        println!("BROKEN: {what}: {}", cases.len());
        cases.iter().take(5).for_each(|case| println!("           {case}"));
    }
}
