//! Prints what a run did and what the checker found.

use std::collections::BTreeMap;

use crate::check::Findings;
use crate::evidence::Evidence;
use crate::faults::Fault;
use crate::journal::Journal;
use crate::workload::{Queue, Taking};

pub(crate) fn print(
    journal: &Journal,
    hits: &BTreeMap<Fault, u32>,
    evidence: &Evidence,
    findings: &Findings,
) {
    println!("{} messages confirmed", journal.confirmed_messages);
    let mut sent = BTreeMap::new();
    for (intent, outcome) in journal.sends.values().filter(|(intent, _)| !intent.queue.is_path()) {
        *sent.entry((intent.way, outcome)).or_insert(0) += intent.count;
    }
    for ((way, outcome), count) in sent {
        println!("{count:>9}  sent by {way:?}, {outcome:?}");
    }
    for way in Taking::ALL {
        println!("{:>9}  effects by {way:?}", evidence.effects_by(way));
    }
    let mailed = journal.handled_from(Queue::Events).count();
    println!("{mailed:>9}  deliveries without a transaction");
    print_paths(journal, evidence);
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

fn print_paths(journal: &Journal, evidence: &Evidence) {
    let confirmed = |path| -> i64 {
        journal.confirmed_sends().filter(|send| send.queue == path).map(|send| send.count).sum()
    };
    println!("{} more confirmed on the paths", Queue::PATHS.map(confirmed).iter().sum::<i64>());
    for path in Queue::PATHS {
        let carried = evidence.carried(journal, path);
        println!("{carried:>9}  came through from {path:?}, of {} confirmed", confirmed(path));
    }
    let attempts = || journal.handled_from(Queue::Jobs).map(|job| job.attempts);
    let (retried, most) = (attempts().filter(|count| *count > 0).count(), attempts().max());
    println!("{retried:>9}  jobs came after failed attempts, at most {}", most.unwrap_or(0));
    println!("{:>9}  AMQP consumers died of poison", journal.crashes.len());
    println!("{:>9}  dead letters", evidence.dead.len());
}
