//! Compares what is in the database with what the clients were told.

use std::collections::{BTreeMap, HashMap};

use crate::Result;
use crate::database::Database;
use crate::journal::{Intent, Journal, Outcome};
use crate::workload::{Number, Queue, Sending, Taking};

/// For each broken guarantee, its cases.
#[derive(Default)]
pub(crate) struct Findings(pub(crate) BTreeMap<&'static str, Vec<String>>);

impl Findings {
    fn add(&mut self, what: &'static str, case: impl ToString) {
        self.0.entry(what).or_default().push(case.to_string());
    }
}

struct Effect {
    serial: i64,
    number: Number,
    queue: i64,
    way: i64,
    is_intact: bool,
    /// The same for all that one holder wrote together.
    turn: i64,
    /// The serial of the group's last effect that had committed when this one was written.
    seen: i64,
}

/// What a run has left in the database.
pub(crate) struct Evidence {
    /// In the order of their writing.
    effects: Vec<Effect>,
    ledger: HashMap<i64, usize>,
    stored: [(Queue, i64); 3],
}

impl Evidence {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let effects = "SELECT serial, send, place, queue, way, is_intact, turn, seen FROM effect ORDER BY serial";
        let effects = database.rows(effects).await?.into_iter();
        let effects =
            effects.map(|[serial, send, place, queue, way, is_intact, turn, seen]| Effect {
                serial,
                number: Number { send, place },
                queue,
                way,
                is_intact: is_intact == 1,
                turn,
                seen,
            });
        let ledger = database.rows("SELECT send FROM ledger").await?;
        let ledger = tally(ledger.into_iter().map(|[send]| send));
        Ok(Self { effects: effects.collect(), ledger, stored: database.stored().await? })
    }

    pub(crate) fn effects_by(&self, way: Taking) -> usize {
        self.effects.iter().filter(|effect| effect.way == way as i64).count()
    }

    pub(crate) fn check(&self, journal: &Journal) -> Findings {
        let mut findings = Findings::default();
        self.check_sends(journal, &mut findings);
        self.check_deliveries(journal, &mut findings);
        self.check_order(journal, &mut findings);
        self.check_holders(&mut findings);
        for send in &journal.stored_again {
            findings.add("stored again", format!("send {send}"));
        }
        for (queue, rows) in self.stored.iter().filter(|(_, rows)| *rows > 0) {
            findings.add("left in a queue", format!("{rows} rows in {queue:?}"));
        }
        journal.breakdowns.iter().for_each(|text| findings.add("client broke down", text));
        findings
    }

    /// Each send happened whole or not at all, and as its sender was told.
    fn check_sends(&self, journal: &Journal, findings: &mut Findings) {
        let effects = tally(self.effects.iter().map(|effect| effect.number));
        let mailed = tally(journal.mailed.iter().map(|(number, _)| *number));
        for &(intent, outcome) in journal.sends.values() {
            let case = |number: Number| format!("{number} ({:?}, {:?})", intent.way, intent.queue);
            let has_come = |number| effects.contains_key(&number) || mailed.contains_key(&number);
            let has_happened = intent.numbers().any(has_come);
            for number in intent.numbers() {
                let times = effects.get(&number).copied().unwrap_or(0);
                let is_missing =
                    times == 0 || intent.queue == Queue::Events && !mailed.contains_key(&number);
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
            let rows = self.ledger.get(&intent.id).copied().unwrap_or(0);
            if rows != usize::from(has_happened && intent.way == Sending::InTransaction) {
                findings
                    .add("ledger and queue differ", format!("send {} has {rows} rows", intent.id));
            }
        }
        for send in self.ledger.keys().filter(|send| !journal.sends.contains_key(send)) {
            findings.add("ledger and queue differ", format!("nobody made send {send}"));
        }
    }

    /// Whatever came out had gone into that queue, and is unchanged.
    fn check_deliveries(&self, journal: &Journal, findings: &mut Findings) {
        let effects =
            self.effects.iter().map(|effect| (effect.number, effect.queue, effect.is_intact));
        let mailed = journal
            .mailed
            .iter()
            .map(|&(number, is_intact)| (number, Queue::Events as i64, is_intact));
        for (number, queue, is_intact) in effects.chain(mailed) {
            if intent_of(journal, number).is_none_or(|intent| intent.queue as i64 != queue) {
                findings.add("never sent", number);
            }
            if !is_intact {
                findings.add("damaged", number);
            }
        }
    }

    fn check_order(&self, journal: &Journal, findings: &mut Findings) {
        let (mut of_sender, mut of_send) = (HashMap::new(), HashMap::new());
        for &Effect { number, .. } in &self.effects {
            let Some(&(intent, outcome)) = journal.sends.get(&number.send) else { continue };
            let Some(group) = number.group(intent.queue) else { continue };
            let in_send = of_send.insert((intent.id, group), number);
            let highest = of_sender.entry((intent.sender, group)).or_insert(number);
            *highest = number.max(*highest);
            // A send of unknown outcome may commit after later ones, but not before earlier ones.
            let before = if outcome == Outcome::Unknown { in_send } else { Some(*highest) };
            if let Some(before) = before.filter(|before| *before > number) {
                findings.add("out of order", format!("{number} after {before}, in group {group}"));
            }
        }
    }

    /// Whoever takes a group over must see the last holder's work committed.
    fn check_holders(&self, findings: &mut Findings) {
        let mut latest = HashMap::new();
        for effect in self.effects.iter().filter(|effect| effect.queue == Queue::Accounts as i64) {
            if let Some(before) = latest.insert(effect.number.group(Queue::Accounts), effect)
                && before.turn != effect.turn
                && effect.seen < before.serial
            {
                findings.add("two holders", format!("{} beside {}", effect.number, before.number));
            }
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

/// What a planted run cannot bring about on SQLite, or only by luck.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Event;

    /// One sender's sends of one message each, all of one group, with these outcomes. Each effect
    /// is the index of its send and the serial that it saw; serials count from 1.
    fn found(
        outcomes: &[Outcome],
        effects: &[(usize, i64)],
        stored_again: bool,
    ) -> Vec<&'static str> {
        let queue = Queue::Accounts;
        let numbers = (0..).map(|send| Number { send, place: 0 });
        let numbers = Vec::from_iter(numbers.filter(|n| n.group(queue) == Some(0)).take(3));
        let mut journal = Journal::default();
        for (Number { send: id, .. }, outcome) in numbers.iter().zip(outcomes) {
            let intent = Intent { id: *id, queue, way: Sending::Single, count: 1, sender: 0 };
            journal.add(Event::Sending(intent));
            journal.add(Event::Sent(*id, *outcome));
        }
        if stored_again {
            journal.add(Event::StoredAgain(numbers[0].send));
        }
        let effects = effects.iter().zip(1..).map(|(&(send, seen), serial)| {
            let (number, queue) = (numbers[send], queue as i64);
            Effect { serial, number, queue, way: 0, is_intact: true, turn: serial, seen }
        });
        let stored = Queue::ALL.map(|queue| (queue, 0));
        let evidence = Evidence { effects: effects.collect(), ledger: HashMap::new(), stored };
        evidence.check(&journal).0.into_keys().collect()
    }

    #[test]
    fn only_a_send_of_unknown_outcome_may_be_overtaken() {
        let sends = [Outcome::Confirmed, Outcome::Unknown, Outcome::Confirmed];
        assert!(found(&sends, &[(0, 0), (2, 1), (1, 2)], false).is_empty());
        assert_eq!(found(&sends, &[(2, 0), (0, 1)], false), ["out of order"]);
        assert_eq!(found(&sends, &[(1, 0), (0, 1), (2, 2)], false), ["out of order"]);
    }

    #[test]
    fn work_that_overlaps_in_a_group_is_found() {
        assert_eq!(found(&[Outcome::Confirmed; 2], &[(0, 0), (1, 0)], false), ["two holders"]);
    }

    #[test]
    fn a_repeat_that_restores_a_batch_is_found() {
        assert_eq!(found(&[Outcome::Confirmed], &[(0, 0)], true), ["stored again"]);
    }
}
