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
    number: Number,
    queue: i64,
    way: i64,
    is_intact: bool,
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
        let effects = "SELECT send, place, queue, way, is_intact FROM effect ORDER BY serial";
        let effects = database.rows(effects).await?.into_iter();
        let effects = effects.map(|[send, place, queue, way, is_intact]| Effect {
            number: Number { send, place },
            queue,
            way,
            is_intact: is_intact == 1,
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
        let mut latest = HashMap::new();
        for &Effect { number, .. } in &self.effects {
            if let Some(intent) = intent_of(journal, number)
                && let Some(group) = number.group(intent.queue)
                && let Some(before) = latest.insert((intent.series, group), number)
                && before > number
            {
                findings.add("out of order", format!("{number} after {before}, in group {group}"));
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
