//! Claims a worker's messages, and keeps its slots busy with them.
//!
//! Claimed messages wait in a *supply*, in order. The dispatcher fills it, and starts a task for each
//! free slot. A task that has more to do takes its next batch from the supply itself. At most one claim is
//! under way, and nothing goes back while it is, so a later message never overtakes one that went back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use aq_model::{FromBody, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{JoinError, JoinSet, yield_now};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::read_ahead::{LONGEST_WAIT, Pace, WINDOW};
use super::supply::{Slot, State, Supply, as_count};
use crate::api::feed::Plan;
use crate::engine::is_worth_retrying;
use crate::engine::members::HeldMembers;
use crate::engine::take::{Amount, Caller, Leased, Selection};
use crate::wait::Wait;

/// How many finished messages may await their acknowledgement while other handlers start.
const MAX_UNACKNOWLEDGED: usize = 256;
/// How long a worker that stops waits for its unstarted messages to be back in the queue.
const LONGEST_RETURN: Duration = Duration::from_secs(1);

/// Makes the task that handles a batch. That fails only if the worker cannot go on.
pub(super) trait Start<T>:
    FnMut(Vec<Leased<T>>, Slot<T>) -> BoxFuture<'static, Result<()>> + Send + 'static
{
}

impl<T, F> Start<T> for F where
    F: FnMut(Vec<Leased<T>>, Slot<T>) -> BoxFuture<'static, Result<()>> + Send + 'static
{
}

/// One claim that the dispatcher makes.
#[derive(Clone, Copy)]
struct Fetch {
    count: usize,
    wait: Wait,
    /// Whether it goes by the pace. If so, its coming back empty does not mean that the worker is idle.
    is_ahead: bool,
}

type Fetching<T> = BoxFuture<'static, (Fetch, Result<Vec<Leased<T>>>)>;

pub(super) struct Dispatcher<T> {
    plan: Plan,
    concurrency: usize,
    selection: Arc<Selection>,
    supply: Arc<Supply<T>>,
    running: JoinSet<Result<()>>,
    fetching: Option<Fetching<T>>,
    /// Whether the last claim was full, so that more is likely to be there.
    has_backlog: bool,
    /// Whether the worker chooses how much to claim ahead.
    is_adaptive: bool,
}

impl<T: FromBody> Dispatcher<T> {
    pub(super) fn new(plan: Plan, concurrency: usize, batch_size: usize) -> Result<Self> {
        let held_members = plan.follows_groups.then(HeldMembers::default);
        let selection =
            Selection { held_members: held_members.clone(), ..plan.request.selection()? };
        let state = Mutex::new(State {
            waiting: VecDeque::new(),
            free_slots: concurrency,
            remaining: plan.limit.unwrap_or(u64::MAX),
            is_stopped: false,
            pace: Pace::new(Instant::now()),
        });
        Ok(Self {
            is_adaptive: plan.prefetch.is_none() && !plan.follows_groups,
            plan,
            concurrency,
            selection: Arc::new(selection),
            supply: Arc::new(Supply { state, changed: Notify::new(), batch_size, held_members }),
            running: JoinSet::new(),
            fetching: None,
            has_backlog: false,
        })
    }

    /// Once `stop` completes, running handlers have the time `grace` to finish.
    pub(super) async fn run(
        mut self,
        start: impl Start<T>,
        stop: impl Future,
        grace: Duration,
    ) -> Result<()> {
        let mut stop = std::pin::pin!(stop.map(drop).fuse());
        let dispatched = tokio::select! {
            dispatched = self.dispatch(start) => Some(dispatched),
            () = &mut stop => None,
        };
        self.supply.state.lock().is_stopped = true;
        let (is_stopped, mut running) = (dispatched.is_none(), std::mem::take(&mut self.running));
        let out_of_grace = async {
            if !is_stopped {
                stop.await;
            }
            sleep(grace).await;
        };
        let mut result = dispatched.unwrap_or(Ok(()));
        let finishing = async {
            let all_done = async {
                while let Some(ended) = running.join_next().await {
                    result = result.clone().and(outcome(ended));
                }
            };
            tokio::select! {
                () = all_done => {}
                () = out_of_grace => {}
            }
            running.shutdown().await;
        };
        let _ = tokio::join!(finishing, timeout(LONGEST_RETURN, self.hand_back()));
        // The claim may have taken all that time, or a handler may have put its next batch back.
        timeout(LONGEST_RETURN, self.supply.release()).await.ok();
        result
    }

    /// Awaited, so that whoever consumes next finds them in their order.
    async fn hand_back(&mut self) {
        // A claim hears the call to hurry only once it has been polled.
        let hurrying = async { self.selection.hurry.notify_waiters() };
        if let (Some((_, Ok(fetched))), ()) =
            tokio::join!(OptionFuture::from(self.fetching.take()), hurrying)
        {
            self.add(fetched);
        }
        self.supply.release().await;
    }

    /// Goes on until the limit is reached, the worker falls idle, or a claim fails for good.
    async fn dispatch(&mut self, mut start: impl Start<T>) -> Result<()> {
        // A handler that ends may put its message back or free a group, so the quiet starts anew.
        let (mut was_busy, mut may_fetch) = (false, true);
        loop {
            if self.fetching.is_none() && self.supply.member_is_back() {
                self.release_supply().await?;
            }
            while self.has_room()
                && let Some((batch, slot)) = self.supply.fill_slot()
            {
                self.running.spawn(start(batch, slot));
            }
            if self.supply.state.lock().remaining == 0 && self.running.is_empty() {
                return Ok(());
            }
            if may_fetch && self.next_fetch().is_some() {
                // Handlers that are about to end make this claim larger instead of needing another.
                yield_now().await;
                self.fetching = self.next_fetch().map(|fetch| self.start_fetch(fetch));
            }
            let overdue = OptionFuture::from(self.overdue_at().map(sleep_until));
            tokio::select! {
                biased;
                Some(ended) = self.running.join_next() => {
                    outcome(ended)?;
                    (was_busy, may_fetch) = (true, true);
                }
                Some((fetch, fetched)) = OptionFuture::from(self.fetching.as_mut()) => {
                    self.fetching = None;
                    let fetched = match fetched {
                        // Waits for the failed claim's leases to be released. The next plain claim tries again.
                        Err(error) if fetch.is_ahead && is_worth_retrying(&error) => {
                            tracing::warn!(%error, queue = self.selection.queue, "a dequeue failed, and will try again");
                            sleep(WINDOW).await;
                            Vec::new()
                        }
                        fetched => fetched?,
                    };
                    self.has_backlog = fetched.len() == fetch.count;
                    match (fetched.is_empty(), fetch.is_ahead) {
                        (false, _) => self.add(fetched),
                        (true, true) => self.forget_pace(),
                        (true, false) if std::mem::take(&mut was_busy) => {}
                        (true, false) if self.running.is_empty() => return Ok(()),
                        (true, false) => may_fetch = self.plan.idle != Wait::No,
                    }
                }
                Some(()) = overdue => self.release_supply().await?,
                () = self.supply.changed.notified() => {}
            }
        }
    }

    /// Empties the supply. What a failed release leaves leased is found by an audit, which no claim may overtake.
    async fn release_supply(&mut self) -> Result<()> {
        self.forget_pace();
        if let Some(queue) = self.supply.release().await {
            while let Err(error) = self.plan.request.engine.leases.return_abandoned_in(&queue).await
            {
                if !is_worth_retrying(&error) {
                    return Err(error);
                }
                sleep(LONGEST_WAIT).await;
            }
        }
        // No member is in the supply or on its way now, so none can overtake.
        self.supply.held_members.as_ref().map(HeldMembers::one_went_back);
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.running.len() < self.concurrency.saturating_add(MAX_UNACKNOWLEDGED)
    }

    fn next_fetch(&self) -> Option<Fetch> {
        let mut state = self.supply.state.lock();
        let ahead = if self.is_adaptive { state.pace.messages_ahead(Instant::now()) } else { 0 };
        let waiting = state.waiting.len();
        let is_starved = waiting == 0 && state.free_slots > 0;
        // With one writer, a claim would only wait for the handler that is running.
        let can_overlap = !self.plan.request.engine.store.capabilities().single_writer;
        let is_low = can_overlap && self.has_backlog && ahead > 0 && waiting <= ahead / 2;
        let wanted = (state.free_slots.saturating_mul(self.supply.batch_size))
            .saturating_add(self.plan.prefetch.unwrap_or(ahead));
        let count = wanted.min(as_count(state.remaining).saturating_sub(waiting));
        let wait = match self.plan.idle {
            idle if ahead == 0 => idle,
            _ if !is_starved => Wait::No,
            // The pace may be another by the time that a message comes.
            Wait::Forever => Wait::For(WINDOW),
            _ => Wait::No,
        };
        let is_due = self.fetching.is_none() && self.has_room() && (is_starved || is_low);
        (is_due && count > 0).then_some(Fetch { count, wait, is_ahead: ahead > 0 })
    }

    fn start_fetch(&self, fetch: Fetch) -> Fetching<T> {
        let (engine, selection) = (self.plan.request.engine.clone(), self.selection.clone());
        let amount = Amount::UpTo(fetch.count.try_into().unwrap_or(u32::MAX));
        let caller = Caller::Consumer { must_subscribe: self.plan.must_subscribe };
        let deadline = fetch.wait.deadline();
        async move { (fetch, engine.take_leased(&selection, amount, caller, deadline).await) }
            .boxed()
    }

    fn add(&mut self, fetched: Vec<Leased<T>>) {
        // One claim can bring several members of a transaction group, and if one failed the rest would overtake it.
        let is_grouped =
            |leased: &Leased<T>| leased.1.queue.record.table.settings.group_by_transaction;
        self.is_adaptive &= !fetched.first().is_some_and(is_grouped);
        let now = Instant::now();
        self.supply.state.lock().waiting.extend(fetched.into_iter().map(|leased| (leased, now)));
    }

    fn forget_pace(&self) {
        self.supply.state.lock().pace = Pace::new(Instant::now());
    }

    fn overdue_at(&self) -> Option<Instant> {
        let oldest = self.supply.state.lock().waiting.front().map(|(_, claimed_at)| *claimed_at);
        oldest.filter(|_| self.is_adaptive && self.fetching.is_none()).map(|at| at + LONGEST_WAIT)
    }
}

/// A task that died has dropped its leases, which hands the messages back.
fn outcome(ended: Result<Result<()>, JoinError>) -> Result<()> {
    ended.unwrap_or(Ok(()))
}
