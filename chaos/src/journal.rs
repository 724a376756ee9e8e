//! What clients were told. They write it to a pipe, so it outlives both them and the database.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::workload::{Number, Queue, Sending};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub(crate) id: i64,
    pub(crate) queue: Queue,
    pub(crate) way: Sending,
    pub(crate) count: i64,
    /// One sender's sends each end before the next begins.
    pub(crate) sender: i64,
}

impl Intent {
    pub(crate) fn numbers(self) -> impl Iterator<Item = Number> {
        (0..self.count).map(move |place| Number { send: self.id, place })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Confirmed,
    /// It was rolled back, or AQ said that nothing had changed.
    Undone,
    /// The answer was lost, the future was dropped, or the client was killed.
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Sending(Intent),
    Sent(i64, Outcome),
    /// The repeat of a confirmed send was not known for a duplicate.
    StoredAgain(i64),
    Mailed {
        number: Number,
        is_intact: bool,
    },
    Cancelled,
    /// A call failed, as it may during a fault.
    Failed {
        kind: String,
        text: String,
    },
    /// Something that no fault excuses.
    Broke(String),
}

impl Event {
    /// Once this returns, a kill cannot lose the event.
    pub(crate) fn record(&self) {
        println!("{}", serde_json::to_string(self).expect("an event is plain data"));
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) sends: BTreeMap<i64, (Intent, Outcome)>,
    pub(crate) confirmed_messages: i64,
    pub(crate) stored_again: Vec<i64>,
    pub(crate) mailed: Vec<(Number, bool)>,
    pub(crate) cancelled: u64,
    /// For each kind of error, how many there were and the latest text.
    pub(crate) errors: BTreeMap<String, (u64, String)>,
    pub(crate) full_disk_errors: u64,
    pub(crate) breakdowns: Vec<String>,
}

impl Journal {
    pub(crate) fn add(&mut self, event: Event) {
        match event {
            Event::Sending(intent) => {
                self.sends.insert(intent.id, (intent, Outcome::Unknown));
            }
            Event::Sent(id, outcome) => {
                let send = self.sends.get_mut(&id).expect("a send is announced first");
                send.1 = outcome;
                if outcome == Outcome::Confirmed {
                    self.confirmed_messages += send.0.count;
                }
            }
            Event::StoredAgain(id) => self.stored_again.push(id),
            Event::Mailed { number, is_intact } => self.mailed.push((number, is_intact)),
            Event::Cancelled => self.cancelled += 1,
            Event::Failed { kind, text } => {
                let is_full = text.contains("No space left") || text.contains("disk is full");
                self.full_disk_errors += u64::from(is_full);
                let errors = self.errors.entry(kind).or_default();
                *errors = (errors.0 + 1, text);
            }
            Event::Broke(text) => self.breakdowns.push(text),
        }
    }
}
