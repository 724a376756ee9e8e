//! What clients were told. They write it to a pipe, so it outlives both them and the database.

use std::collections::BTreeMap;

use aq::Received;
use serde::{Deserialize, Serialize};

use crate::workload::{Item, Number, Queue, Sending, is_intact};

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
    /// A batch of jobs with poison among them. No two may have the same `serial`, which is positive.
    pub(crate) fn poisoned(serial: i64) -> Self {
        let (id, way) = (-serial, Sending::Deduplicated);
        Self { id, queue: Queue::Jobs, way, count: 100, sender: id }
    }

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

/// Work on a message outside any transaction, which happens at least once.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Handled {
    pub(crate) queue: Queue,
    pub(crate) number: Number,
    pub(crate) is_intact: bool,
    /// The failed attempts before this one.
    pub(crate) attempts: u32,
}

impl Handled {
    pub(crate) fn of(received: &Received<Item>, queue: Queue) -> Self {
        let (number, attempts) = (received.body().number, received.attempts());
        Self { queue, number, is_intact: is_intact(received, queue), attempts }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Sending(Intent),
    Sent(i64, Outcome),
    /// The repeat of a confirmed send was not known for a duplicate.
    StoredAgain(i64),
    Handled(Handled),
    /// An AMQP consumer is about to die of this poison.
    Crashing(Number),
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
    /// Only those of the direct queues, so that the steady traffic on the paths hides no stall.
    pub(crate) confirmed_messages: i64,
    pub(crate) stored_again: Vec<i64>,
    pub(crate) handled: Vec<Handled>,
    pub(crate) crashes: Vec<Number>,
    pub(crate) cancelled: u64,
    /// For each kind of error, how many there were and the latest text.
    pub(crate) errors: BTreeMap<String, (u64, String)>,
    pub(crate) full_disk_errors: u64,
    pub(crate) breakdowns: Vec<String>,
}

impl Journal {
    pub(crate) fn confirmed_sends(&self) -> impl Iterator<Item = &Intent> {
        let confirmed = self.sends.values().filter(|(_, outcome)| *outcome == Outcome::Confirmed);
        confirmed.map(|(intent, _)| intent)
    }

    pub(crate) fn handled_from(&self, queue: Queue) -> impl Iterator<Item = &Handled> {
        self.handled.iter().filter(move |handled| handled.queue == queue)
    }

    pub(crate) fn add(&mut self, event: Event) {
        match event {
            Event::Sending(intent) => {
                self.sends.insert(intent.id, (intent, Outcome::Unknown));
            }
            Event::Sent(id, outcome) => {
                let send = self.sends.get_mut(&id).expect("a send is announced first");
                send.1 = outcome;
                if outcome == Outcome::Confirmed && !send.0.queue.is_path() {
                    self.confirmed_messages += send.0.count;
                }
            }
            Event::StoredAgain(id) => self.stored_again.push(id),
            Event::Handled(handled) => self.handled.push(handled),
            Event::Crashing(number) => self.crashes.push(number),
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
