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

use super::base::storable;

/// These keep a heartbeat small whatever the application does.
const MAX_ENTRIES: usize = 5_000;
const MAX_LABELS: usize = 10;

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
    by_key: Mutex<HashMap<ConsumerKey, Instances>>,
    /// Brings the next heartbeat forward.
    pub(super) changed: Notify,
}

struct Instances {
    since: Instant,
    count: u32,
    labels: BTreeMap<String, u32>,
    last_call: Option<Instant>,
}

/// Keeps a consumer listed until it is dropped.
pub(crate) struct Listing {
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
            key.count > 0 || key.last_call.is_some_and(|last| last.elapsed() < linger)
        });
        let consumers = by_key.iter().map(|((queue, consumer), key)| RosterEntry {
            queue: queue.clone(),
            consumer: consumer.clone(),
            instances: key.count.max(1),
            age: to_micros("age", key.since.elapsed()).unwrap_or(0),
            labels: key.labels.keys().take(MAX_LABELS).cloned().collect(),
        });
        Roster { consumers: consumers.collect(), ..PROCESS.clone() }
    }

    /// Calls `on_change` if the roster is worth sending early.
    pub(super) fn list(
        self: &Arc<Self>,
        queue: &str,
        consumer: Option<&str>,
        label: Option<String>,
        is_call: bool,
        on_change: impl FnOnce(),
    ) -> Listing {
        let consumer = consumer.map_or(Ok(String::new()), |name| name::key("consumer", name));
        let mut by_key = self.by_key.lock();
        let key = name::queue_key(queue).ok().zip(consumer.ok());
        let key = key.filter(|key| by_key.len() < MAX_ENTRIES || by_key.contains_key(key));
        if let Some(key) = &key {
            let listed = by_key.entry(key.clone()).or_insert_with(|| Instances {
                since: Instant::now(),
                count: 0,
                labels: BTreeMap::new(),
                last_call: None,
            });
            if !is_call || (listed.count == 0 && listed.last_call.is_none()) {
                on_change();
                self.changed.notify_one();
            }
            listed.count += 1;
            if let Some(label) = &label {
                *listed.labels.entry(label.clone()).or_default() += 1;
            }
        }
        Listing { register: self.clone(), key, label, is_call }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut by_key = self.register.by_key.lock();
        let Some(listed) = self.key.as_ref().and_then(|key| by_key.get_mut(key)) else {
            return;
        };
        listed.count -= 1;
        if let Some(label) = &self.label
            && let Some(count) = listed.labels.get_mut(label)
        {
            *count -= 1;
            if *count == 0 {
                listed.labels.remove(label);
            }
        }
        if self.is_call {
            listed.last_call = Some(Instant::now());
        } else {
            self.register.changed.notify_one();
        }
    }
}
