//! Compares what is in the databases with what the clients were told.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use crate::evidence::Evidence;
use crate::journal::{Intent, Journal, Outcome};
use crate::workload::{Number, Queue, Sending};

/// For each broken guarantee, its cases.
#[derive(Default)]
pub(crate) struct Findings(pub(crate) BTreeMap<&'static str, Vec<String>>);

impl Findings {
    fn add(&mut self, what: &'static str, case: impl ToString) {
        self.0.entry(what).or_default().push(case.to_string());
    }
}

impl Evidence {
    pub(crate) fn check(&self, journal: &Journal) -> Findings {
        let mut findings = Findings::default();
        self.check_sends(journal, &mut findings);
        self.check_deliveries(journal, &mut findings);
        self.check_order(journal, &mut findings);
        // On a cluster a commit shows on one node after another, so the next holder may not see it yet.
        if !self.is_of_cluster {
            self.check_holders(&mut findings);
        }
        self.check_dead(journal, &mut findings);
        self.check_paths(journal, &mut findings);
        for send in &journal.stored_again {
            findings.add("stored again", format!("send {send}"));
        }
        for (queue, rows) in self.stored.iter().filter(|(_, rows)| *rows > 0) {
            findings.add("left in a queue", format!("{rows} rows in {queue:?}"));
        }
        journal.breakdowns.iter().for_each(|text| findings.add("client broke down", text));
        findings
    }

    /// What must happen once for each message, in the order in which it did: an effect, or an arrival.
    fn results(&self) -> impl Iterator<Item = (Queue, Number, bool)> {
        let effects = self.effects.iter().map(|it| (it.queue, it.number, it.is_intact));
        effects.chain(self.arrivals.iter().map(|it| (it.queue, it.number, it.is_intact)))
    }

    /// How many messages have come out at the end of a path, repeats included.
    pub(crate) fn carried(&self, journal: &Journal, path: Queue) -> usize {
        let arrivals = self.arrivals.iter().filter(|arrival| arrival.queue == path);
        arrivals.count() + journal.handled_from(path).count()
    }

    /// Each send happened whole or not at all, and as its sender was told.
    fn check_sends(&self, journal: &Journal, findings: &mut Findings) {
        let results = tally(self.results().map(|(_, number, _)| number));
        let handled = tally(journal.handled.iter().map(|handled| handled.number));
        let dead = tally(self.dead.iter().map(|dead| dead.number));
        let ledger = tally(self.ledger.iter().copied());
        for &(intent, outcome) in journal.sends.values() {
            let case = |number: Number| format!("{number} ({:?}, {:?})", intent.way, intent.queue);
            let has_come =
                |number| [&results, &handled, &dead].iter().any(|it| it.contains_key(&number));
            let has_happened = intent.numbers().any(has_come);
            for number in intent.numbers() {
                let times = results.get(&number).copied().unwrap_or(0);
                let is_done = match intent.queue {
                    Queue::Jobs => handled.contains_key(&number),
                    Queue::Events => times > 0 && handled.contains_key(&number),
                    _ => times > 0,
                };
                // Dead letters and poison have findings of their own.
                let is_missing = !is_done && !dead.contains_key(&number) && !number.is_poison();
                match outcome {
                    Outcome::Confirmed if is_missing => findings.add("lost", case(number)),
                    Outcome::Unknown if is_missing && has_happened => {
                        findings.add("sent in part", case(number))
                    }
                    Outcome::Undone if has_come(number) => findings.add("never sent", case(number)),
                    _ => {}
                }
                if times > 1 {
                    findings.add("doubled", case(number));
                }
            }
            let rows = ledger.get(&intent.id).copied().unwrap_or(0);
            if rows != usize::from(has_happened && intent.way == Sending::InTransaction) {
                findings
                    .add("ledger and queue differ", format!("send {} has {rows} rows", intent.id));
            }
        }
        for send in ledger.keys().filter(|send| !journal.sends.contains_key(send)) {
            findings.add("ledger and queue differ", format!("nobody made send {send}"));
        }
    }

    /// Whatever came out had gone into that queue, and is unchanged.
    fn check_deliveries(&self, journal: &Journal, findings: &mut Findings) {
        let handled = journal.handled.iter().map(|it| (it.queue, it.number, it.is_intact));
        for (queue, number, is_intact) in self.results().chain(handled) {
            if intent_of(journal, number).is_none_or(|intent| intent.queue != queue) {
                findings.add("never sent", number);
            }
            if !is_intact {
                findings.add("damaged", number);
            }
        }
    }

    fn check_order(&self, journal: &Journal, findings: &mut Findings) {
        let (mut of_sender, mut of_send) = (HashMap::new(), HashMap::new());
        for (_, number, _) in self.results() {
            let Some(&(intent, outcome)) = journal.sends.get(&number.send) else { continue };
            let group = number.group(intent.queue);
            // Only propagation keeps the order of messages that have no group.
            if group.is_none() && intent.queue != Queue::Exports {
                continue;
            }
            let in_send = of_send.insert((intent.id, group), number);
            let highest = of_sender.entry((intent.sender, group)).or_insert(number);
            *highest = number.max(*highest);
            // A send of unknown outcome may commit after later ones, but not before earlier ones.
            let before = if outcome == Outcome::Unknown { in_send } else { Some(*highest) };
            if let Some(before) = before.filter(|before| *before > number) {
                findings
                    .add("out of order", format!("{number} after {before} ({:?})", intent.queue));
            }
        }
    }

    /// Whoever takes a group over must see the last holder's work committed.
    fn check_holders(&self, findings: &mut Findings) {
        let mut latest = HashMap::new();
        for effect in self.effects.iter().filter(|effect| effect.queue == Queue::Accounts) {
            if let Some(before) = latest.insert(effect.number.group(Queue::Accounts), effect)
                && before.turn != effect.turn
                && effect.seen < before.serial
            {
                findings.add("two holders", format!("{} beside {}", effect.number, before.number));
            }
        }
    }

    /// The dead are exactly the poison.
    fn check_dead(&self, journal: &Journal, findings: &mut Findings) {
        for dead in self.dead.iter().filter(|dead| !dead.number.is_poison()) {
            findings.add("healthy message dead", format!("{}, {}", dead.number, dead.story));
        }
        let sent = journal.confirmed_sends().flat_map(|intent| intent.numbers());
        for number in sent.filter(|number| number.is_poison()) {
            let letters = Vec::from_iter(self.dead.iter().filter(|dead| dead.number == number));
            let crashes = journal.crashes.iter().filter(|crash| **crash == number).count();
            if crashes == 0 || !matches!(letters[..], [dead] if dead.has_used_up_retries) {
                let letters = letters.len();
                let case = format!("{number} has {letters} dead letters after {crashes} crashes");
                findings.add("poison not caught", case);
            }
        }
    }

    /// The other checks pass on a path that was never put to the test.
    fn check_paths(&self, journal: &Journal, findings: &mut Findings) {
        for path in Queue::PATHS.into_iter().filter(|path| self.carried(journal, *path) == 0) {
            findings.add("path untested", format!("nothing came through from {path:?}"));
        }
        let mut jobs = journal.handled_from(Queue::Jobs);
        if !journal.crashes.is_empty() && !jobs.any(|job| job.attempts > 0) {
            findings.add("path untested", "no crash took a prefetched job with it");
        }
    }
}

fn intent_of(journal: &Journal, number: Number) -> Option<&Intent> {
    let (intent, _) = journal.sends.get(&number.send)?;
    (0..intent.count).contains(&number.place).then_some(intent)
}

fn tally<T: std::hash::Hash + Eq>(items: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
