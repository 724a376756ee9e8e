use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::QueueId;

/// Where a store wakes the consumers of this process. A wake-up is only a hint.
#[derive(Debug, Default)]
pub struct Signals {
    queues: Mutex<HashMap<QueueId, Signal>>,
    new_sleeper: Notify,
}

#[derive(Debug, Default)]
struct Signal {
    sender: watch::Sender<()>,
    sleepers: usize,
}

impl Signals {
    /// Wakes those who wait on this queue.
    pub fn wake(&self, queue: QueueId) {
        if let Some(signal) = self.queues.lock().get(&queue) {
            signal.sender.send_replace(());
        }
    }

    /// Wakes everyone, as after a gap in which changes may have gone unseen.
    pub fn wake_all(&self) {
        for signal in self.queues.lock().values() {
            signal.sender.send_replace(());
        }
    }

    /// The queues on which someone is asleep now. A store that watches only these must wake a
    /// queue when it starts to watch it.
    pub fn awaited(&self) -> Vec<QueueId> {
        let mut queues = self.queues.lock();
        queues.retain(|_, signal| signal.sender.receiver_count() > 0);
        queues.iter().filter(|(_, signal)| signal.sleepers > 0).map(|(id, _)| *id).collect()
    }

    /// Returns when [`awaited`](Self::awaited) may have grown since the last call.
    pub async fn awaited_grew(&self) {
        self.new_sleeper.notified().await;
    }

    /// Starts to collect wake-ups. Call it before looking at the queue, so that none is missed.
    pub fn alarm(&self, queue: QueueId) -> Alarm<'_> {
        Alarm { signals: self, queue, receiver: self.wake_ups(queue), asleep: false }
    }

    /// Changes at each wake-up of the queue. Its holder does not count as asleep.
    pub fn wake_ups(&self, queue: QueueId) -> watch::Receiver<()> {
        self.queues.lock().entry(queue).or_default().sender.subscribe()
    }
}

/// The wake-ups of one queue since a given moment.
#[derive(Debug)]
pub struct Alarm<'a> {
    signals: &'a Signals,
    queue: QueueId,
    receiver: watch::Receiver<()>,
    asleep: bool,
}

impl Alarm<'_> {
    /// Sleeps until there has been a wake-up.
    pub async fn rung(mut self) {
        if let Some(signal) = self.signals.queues.lock().get_mut(&self.queue) {
            self.asleep = true;
            signal.sleepers += 1;
            if signal.sleepers == 1 {
                self.signals.new_sleeper.notify_one();
            }
        }
        // The sender lives as long as any receiver does.
        self.receiver.changed().await.ok();
    }
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        if self.asleep
            && let Some(signal) = self.signals.queues.lock().get_mut(&self.queue)
        {
            signal.sleepers -= 1;
        }
    }
}
