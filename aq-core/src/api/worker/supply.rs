//! The messages that a worker has claimed and not started, and the slots that take them in order.

use std::collections::VecDeque;
use std::sync::Arc;

use aq_model::{ErrorKind, Result};
use aq_store::Outcome;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::read_ahead::Pace;
use crate::engine::members::HeldMembers;
use crate::engine::queues::QueueState;
use crate::engine::take::Leased;

pub(super) struct Supply<T> {
    pub(super) state: Mutex<State<T>>,
    /// Tells the dispatcher that a slot is free, or that the supply is running low.
    pub(super) changed: Notify,
    pub(super) batch_size: usize,
    pub(super) held_members: Option<HeldMembers>,
}

pub(super) struct State<T> {
    /// Each with the time at which its claim came back.
    pub(super) waiting: VecDeque<(Leased<T>, Instant)>,
    pub(super) free_slots: usize,
    /// How many more may be started.
    pub(super) remaining: u64,
    pub(super) is_stopped: bool,
    pub(super) pace: Pace,
}

impl<T> Supply<T> {
    fn take_batch(&self, state: &mut State<T>) -> Vec<Leased<T>> {
        let may_start = !state.is_stopped && !self.member_is_back();
        let count = if may_start { state.waiting.len().min(self.batch_size) } else { 0 };
        state.remaining -= count as u64;
        state.waiting.drain(..count).map(|(leased, _)| leased).collect()
    }

    /// Whether a member of a followed group has gone back, which later ones in the supply must not overtake.
    pub(super) fn member_is_back(&self) -> bool {
        self.held_members.as_ref().is_some_and(HeldMembers::is_one_back)
    }

    pub(super) fn fill_slot(self: &Arc<Self>) -> Option<(Vec<Leased<T>>, Slot<T>)> {
        let mut state = self.state.lock();
        let free_slots = state.free_slots.checked_sub(1)?;
        let batch = Some(self.take_batch(&mut state)).filter(|batch| !batch.is_empty())?;
        state.free_slots = free_slots;
        Some((batch, Slot(self.clone())))
    }

    /// Hands back what is waiting, with no attempt counted. Gives its queue if some of it is still leased.
    pub(super) async fn release(&self) -> Option<Arc<QueueState>> {
        let waiting = std::mem::take(&mut self.state.lock().waiting);
        let queue = waiting.front().map(|((_, lease), _)| lease.queue.clone());
        let releasing = waiting.into_iter().map(|((_, lease), _)| lease.settle(Outcome::Release));
        let mut errors = join_all(releasing).await.into_iter().filter_map(Result::err);
        queue.filter(|_| errors.any(|error| error.kind() != ErrorKind::LeaseLost))
    }
}

pub(super) fn as_count(number: u64) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}

/// The right to run one handler at a time.
pub(super) struct Slot<T>(Arc<Supply<T>>);

impl<T> Slot<T> {
    /// Notes that a handler has succeeded with so many messages.
    pub(super) fn note_success(&self, messages: usize, started: Instant) {
        self.0.state.lock().pace.note_handler(messages, started, Instant::now());
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.0.state.lock().is_stopped
    }

    /// The next batch, which is empty if nothing is claimed yet.
    pub(super) fn next_batch(&self) -> Vec<Leased<T>> {
        let mut state = self.0.state.lock();
        let batch = self.0.take_batch(&mut state);
        if state.waiting.len() <= state.pace.messages_ahead(Instant::now()) / 2 {
            self.0.changed.notify_one();
        }
        batch
    }

    /// Undoes [`next_batch`](Self::next_batch).
    pub(super) fn put_back(&self, batch: Vec<Leased<T>>) {
        let (mut state, now) = (self.0.state.lock(), Instant::now());
        state.remaining += batch.len() as u64;
        batch.into_iter().rev().for_each(|leased| state.waiting.push_front((leased, now)));
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.0.state.lock().free_slots += 1;
        self.0.changed.notify_one();
    }
}
