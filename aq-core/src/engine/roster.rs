//! The consumers that this client has, which its heartbeat tells the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aq_model::name;
use aq_model::time::to_micros;
use aq_store::{Roster, RosterEntry};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Engine;
use super::lease::storable;

/// These keep a heartbeat small whatever the application does.
const MOST_ENTRIES: usize = 5_000;
const MOST_LABELS: usize = 10;
const LONGEST_LABEL: usize = 200;

static PROCESS: LazyLock<Roster> = LazyLock::new(|| {
    let program = std::env::current_exe().unwrap_or_default();
    Roster {
        host: storable(aq_store::host_name()),
        pid: std::process::id(),
        program: storable(program.file_name().unwrap_or_default().display()),
        consumers: Vec::new(),
    }
});

/// The folded names of a queue and a consumer.
type Seat = (String, String);

#[derive(Default)]
pub(super) struct Register {
    seats: Mutex<HashMap<Seat, Occupants>>,
    /// Brings the next heartbeat forward.
    pub(super) changed: Notify,
}

struct Occupants {
    since: Instant,
    instances: u32,
    labels: BTreeMap<String, u32>,
    last_call: Option<Instant>,
}

/// Keeps a consumer listed until it is dropped.
pub(crate) struct Attendance {
    register: Arc<Register>,
    /// `None` if it could not be listed.
    seat: Option<Seat>,
    label: Option<String>,
    is_call: bool,
}

impl Register {
    /// A name stays for `linger` after its last call, so that a loop of calls shows without a gap.
    pub(super) fn roster(&self, linger: Duration) -> Roster {
        let mut seats = self.seats.lock();
        seats.retain(|_, seat| {
            seat.instances > 0 || seat.last_call.is_some_and(|last| last.elapsed() < linger)
        });
        let consumers = seats.iter().map(|((queue, consumer), seat)| RosterEntry {
            queue: queue.clone(),
            consumer: consumer.clone(),
            instances: seat.instances.max(1),
            age: to_micros("age", seat.since.elapsed()).unwrap_or(0),
            labels: seat.labels.keys().take(MOST_LABELS).cloned().collect(),
        });
        Roster { consumers: consumers.collect(), ..PROCESS.clone() }
    }
}

impl Engine {
    /// Lists a long-lived consumer.
    pub(crate) fn attend(
        &self,
        queue: &str,
        consumer: Option<&str>,
        label: Option<&str>,
    ) -> Attendance {
        let label = label.map(|label| storable(label).chars().take(LONGEST_LABEL).collect());
        self.take_seat(queue, consumer, label, false)
    }

    /// Lists one dequeue. Only the first in a while brings a heartbeat forward.
    pub(super) fn attend_call(&self, queue: &str, consumer: Option<&str>) -> Attendance {
        self.take_seat(queue, consumer, None, true)
    }

    fn take_seat(
        &self,
        queue: &str,
        consumer: Option<&str>,
        label: Option<String>,
        is_call: bool,
    ) -> Attendance {
        let consumer = consumer.map_or(Ok(String::new()), |name| name::key("consumer", name));
        let mut seats = self.register.seats.lock();
        let seat = name::queue_key(queue).ok().zip(consumer.ok());
        let seat = seat.filter(|seat| seats.len() < MOST_ENTRIES || seats.contains_key(seat));
        if let Some(seat) = &seat {
            let occupants = seats.entry(seat.clone()).or_insert_with(|| Occupants {
                since: Instant::now(),
                instances: 0,
                labels: BTreeMap::new(),
                last_call: None,
            });
            if !is_call || (occupants.instances == 0 && occupants.last_call.is_none()) {
                self.start_heartbeat();
                self.register.changed.notify_one();
            }
            occupants.instances += 1;
            if let Some(label) = &label {
                *occupants.labels.entry(label.clone()).or_default() += 1;
            }
        }
        Attendance { register: self.register.clone(), seat, label, is_call }
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut seats = self.register.seats.lock();
        let Some(occupants) = self.seat.as_ref().and_then(|seat| seats.get_mut(seat)) else {
            return;
        };
        occupants.instances -= 1;
        if let Some(label) = &self.label
            && let Some(count) = occupants.labels.get_mut(label)
        {
            *count -= 1;
            if *count == 0 {
                occupants.labels.remove(label);
            }
        }
        if self.is_call {
            occupants.last_call = Some(Instant::now());
        } else {
            self.register.changed.notify_one();
        }
    }
}
