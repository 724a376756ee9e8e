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
const MAX_ENTRIES: usize = 5_000;
const MAX_LABELS: usize = 10;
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
type ConsumerKey = (String, String);

#[derive(Default)]
pub(super) struct Register {
    by_key: Mutex<HashMap<ConsumerKey, Occupants>>,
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
    key: Option<ConsumerKey>,
    label: Option<String>,
    is_call: bool,
}

impl Register {
    /// A name stays for `linger` after its last call, so that a loop of calls shows without a gap.
    pub(super) fn roster(&self, linger: Duration) -> Roster {
        let mut by_key = self.by_key.lock();
        by_key.retain(|_, key| {
            key.instances > 0 || key.last_call.is_some_and(|last| last.elapsed() < linger)
        });
        let consumers = by_key.iter().map(|((queue, consumer), key)| RosterEntry {
            queue: queue.clone(),
            consumer: consumer.clone(),
            instances: key.instances.max(1),
            age: to_micros("age", key.since.elapsed()).unwrap_or(0),
            labels: key.labels.keys().take(MAX_LABELS).cloned().collect(),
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
        let mut by_key = self.register.by_key.lock();
        let key = name::queue_key(queue).ok().zip(consumer.ok());
        let key = key.filter(|key| by_key.len() < MAX_ENTRIES || by_key.contains_key(key));
        if let Some(key) = &key {
            let occupants = by_key.entry(key.clone()).or_insert_with(|| Occupants {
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
        Attendance { register: self.register.clone(), key, label, is_call }
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut by_key = self.register.by_key.lock();
        let Some(occupants) = self.key.as_ref().and_then(|key| by_key.get_mut(key)) else {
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
