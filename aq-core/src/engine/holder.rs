//! Finds the message that crashes its consumer, without killing those that were merely near it.
//!
//! A *holder* is whatever is lost as a whole: this process, or one remote connection of a server.
//! When it is lost with several leases, nobody knows which message was at fault. Each has an attempt
//! counted, but that [shared loss](Loss::Shared) is never fatal. After two of them a copy is a
//! *suspect*: the store gives it out only in a claim of its own, and here it gets a *trial*.
//!
//! 1. A consumer claims a suspect. If the holder has other leases, the suspect goes back, and no
//!    consumer of the holder may claim until those are settled. Then that consumer claims again.
//! 2. The suspect is handed out, and nobody claims until it is settled. If the holder is lost now,
//!    the suspect was alone, and dies once its attempts are used up.
//!
//! So with 200 messages prefetched and a crash on the first, all 200 are lost twice. The first is
//! then lost four times by itself and is dead, and the others go through one at a time.
//!
//! An application may wait for a further message before it settles any, as a handler does for a reply.
//! So a call for one id or correlation may claim during a trial, unless the suspect has shared a further loss.
//! Each step also has a time limit, after which trials are off until the holder is idle. The limit grows
//! with each further shared loss, so a message that takes long to crash is still found in the end.
//!
//! One error can also drop all the deliveries that an application has in hand, and the process lives on.
//! That is a shared loss too. A [`Dropped`] tells it from the drop of one delivery among several.
//! A program that always waits for several before it fails defeats every trial. Once the longest time
//! limit has run out, each drop counts as that message's own failure, or it would hold up its process for ever.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aq_store::Loss;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

/// How often the time limit of a trial is multiplied by four, at most.
const MAX_EXTENSIONS: u32 = 3;
/// Deliveries that are dropped within this time of each other are dropped together.
const TOGETHER: Duration = Duration::from_millis(100);

/// What is lost as a whole, with all its leases, such as one connection of a server's client.
#[derive(Clone, Debug, Default)]
pub struct Holder(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
    last_member: AtomicU64,
}

#[derive(Debug, Default)]
struct State {
    leases: usize,
    /// Those of the leases that the application has been given.
    handed_over: usize,
    /// The claims that are under way.
    claims: usize,
    trial: Option<Trial>,
    /// A trial has run out of time, and the holder has not been idle since.
    has_given_up: bool,
    /// Keeps the last of several leases that are lost together from seeming alone.
    has_shared_loss: bool,
    last_drop: Option<Arc<Dropped>>,
}

impl State {
    fn is_idle(&self) -> bool {
        self.leases + self.claims == 0
    }
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    /// The member that waits to claim the suspect again; `None` once that is handed out.
    reserved_for: Option<u64>,
    until: Instant,
    lets_replies_pass: bool,
}

impl Trial {
    fn of_suspect(shared_losses: u32, lease_time: Duration) -> Self {
        let further_losses = shared_losses.saturating_sub(2);
        let time = lease_time / 6 * 4_u32.pow(further_losses.min(MAX_EXTENSIONS));
        Self {
            reserved_for: None,
            until: Instant::now() + time,
            lets_replies_pass: further_losses == 0,
        }
    }
}

impl Holder {
    pub(crate) fn member(&self) -> Arc<Member> {
        let id = self.0.last_member.fetch_add(1, Ordering::Relaxed);
        Arc::new(Member { holder: self.0.clone(), id, leases: AtomicUsize::new(0) })
    }
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let may_be_awaited = state.trial.is_some();
        let result = change(&mut state);
        state.has_given_up &= !state.is_idle();
        drop(state);
        if may_be_awaited {
            self.changed.notify_waiters();
        }
        result
    }
}

/// One of a holder's consumers, or a single dequeue.
#[derive(Debug)]
pub(crate) struct Member {
    holder: Arc<Shared>,
    id: u64,
    leases: AtomicUsize,
}

impl Member {
    pub(super) fn has_leases(&self) -> bool {
        self.leases.load(Ordering::Relaxed) > 0
    }

    /// Waits until no trial keeps this member from claiming.
    pub(super) async fn permit(self: &Arc<Self>, is_for_reply: bool) -> Permit {
        loop {
            let changed = self.holder.changed.notified();
            match self.try_to_enter(is_for_reply) {
                Ok(()) => return Permit(self.clone()),
                Err(until) => drop(timeout_at(until, changed).await),
            }
        }
    }

    /// Gives the end of the trial that is in the way.
    fn try_to_enter(&self, is_for_reply: bool) -> Result<(), Instant> {
        let mut state = self.holder.state.lock();
        if state.trial.take_if(|trial| trial.until <= Instant::now()).is_some() {
            tracing::warn!(
                "stopped waiting to deliver alone a message that may have crashed a consumer"
            );
            state.has_given_up = !state.is_idle();
        }
        match state.trial.filter(|trial| !(is_for_reply && trial.lets_replies_pass)) {
            Some(trial) if !state.is_idle() || trial.reserved_for != Some(self.id) => {
                Err(trial.until)
            }
            _ => {
                state.claims += 1;
                Ok(())
            }
        }
    }

    fn cancel_reservation(&self, state: &mut State) {
        state.trial.take_if(|trial| trial.reserved_for == Some(self.id));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.holder.change(|state| self.cancel_reservation(state));
    }
}

/// The right to make one claim.
pub(super) struct Permit(Arc<Member>);

impl Permit {
    /// Whether what was claimed may be handed out. `shared_losses` are given for a suspect.
    pub(super) fn admits(&self, shared_losses: Option<u32>, lease_time: Duration) -> bool {
        let member = &self.0;
        member.holder.change(|state| {
            let Some(losses) = shared_losses.filter(|_| !state.has_given_up) else {
                member.cancel_reservation(state);
                return true;
            };
            let trial = Trial::of_suspect(losses, lease_time);
            let is_alone = state.leases == 0 && state.claims == 1;
            if is_alone {
                state.trial = Some(trial);
            } else {
                state.trial.get_or_insert(Trial { reserved_for: Some(member.id), ..trial });
            }
            is_alone
        })
    }

    /// Counts one lease that the claim has brought.
    pub(super) fn count_lease(&self, shared_losses: u32) -> Arc<Holding> {
        self.0.leases.fetch_add(1, Ordering::Relaxed);
        self.0.holder.state.lock().leases += 1;
        let (handed_over_at, dropped) = Default::default();
        let can_share_a_drop = shared_losses <= 2 + MAX_EXTENSIONS;
        Arc::new(Holding { member: self.0.clone(), can_share_a_drop, handed_over_at, dropped })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.holder.change(|state| state.claims -= 1);
    }
}

/// Counts a lease until its settlement is stored. The members of a transaction group share one.
pub(super) struct Holding {
    member: Arc<Member>,
    can_share_a_drop: bool,
    handed_over_at: OnceLock<Instant>,
    dropped: OnceLock<Arc<Dropped>>,
}

/// The drop of a delivery, which the drop of another may yet join.
#[derive(Debug)]
pub(super) struct Dropped {
    at: Instant,
    has_neighbours: bool,
    is_shared: AtomicBool,
}

impl Dropped {
    /// `None` while another delivery may yet be dropped with it.
    pub(super) fn known_loss(&self) -> Option<Loss> {
        match self.is_shared.load(Ordering::Relaxed) {
            true => Some(Loss::Shared),
            false => (!self.has_neighbours).then_some(Loss::Alone),
        }
    }

    pub(super) async fn loss(&self) -> Loss {
        sleep_until(self.at + TOGETHER).await;
        self.known_loss().unwrap_or(Loss::Alone)
    }
}

impl Holding {
    pub(super) fn hand_over(&self) {
        if self.handed_over_at.set(Instant::now()).is_ok() {
            self.member.holder.state.lock().handed_over += 1;
        }
    }

    pub(super) fn note_drop(&self) -> Arc<Dropped> {
        let noting = || {
            let (mut state, at) = (self.member.holder.state.lock(), Instant::now());
            let was_in_hand_at =
                |time| self.handed_over_at.get().is_some_and(|since| *since <= time);
            let joined = (state.last_drop.take())
                .filter(|last| was_in_hand_at(last.at) && at < last.at + TOGETHER)
                .inspect(|last| last.is_shared.store(true, Ordering::Relaxed));
            let is_shared = AtomicBool::new(joined.is_some() && self.can_share_a_drop);
            let has_neighbours = state.handed_over > 1 && self.can_share_a_drop;
            state.last_drop.insert(Arc::new(Dropped { at, has_neighbours, is_shared })).clone()
        };
        self.dropped.get_or_init(noting).clone()
    }

    /// For the loss of all that the holder has in hand. What is only prefetched is innocent.
    pub(super) fn loss(&self) -> Loss {
        let mut state = self.member.holder.state.lock();
        state.has_shared_loss |= state.handed_over > 1;
        if state.has_shared_loss { Loss::Shared } else { Loss::Alone }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let was_handed_over = self.handed_over_at.get().is_some();
        self.member.leases.fetch_sub(1, Ordering::Relaxed);
        self.member.holder.change(|state| {
            state.leases -= 1;
            state.handed_over -= usize::from(was_handed_over);
            state.has_shared_loss &= state.handed_over > 0;
            if state.leases == 0 {
                state.trial.take_if(|trial| trial.reserved_for.is_none());
            }
        });
    }
}
