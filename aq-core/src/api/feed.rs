//! The supply of messages behind a long-lived consumer.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use aq_model::{FromBody, Result};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::dequeue::Request;
use crate::engine::Engine;
use crate::engine::members::HeldMembers;
use crate::engine::roster::Listing;
use crate::engine::take::{Amount, Caller, Leased, Selection};
use crate::wait::{Deadline, Wait};

/// A consumer's options.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) request: Request,
    pub(super) must_subscribe: bool,
    pub(super) follows_groups: bool,
    pub(super) prefetch: Option<usize>,
    pub(super) limit: Option<u64>,
    pub(super) idle: Wait,
    pub(super) listing: Arc<Listing>,
}

impl Plan {
    pub(super) fn claimer(&self) -> Result<Claimer> {
        let held_members = self.follows_groups.then(HeldMembers::default);
        Ok(Claimer {
            engine: self.request.engine.clone(),
            selection: Arc::new(Selection { held_members, ..self.request.selection()? }),
            caller: Caller::Consumer { must_subscribe: self.must_subscribe },
            _listing: self.listing.clone(),
        })
    }
}

/// Makes the claims of one stream or worker.
pub(super) struct Claimer {
    pub(super) engine: Arc<Engine>,
    pub(super) selection: Arc<Selection>,
    caller: Caller,
    _listing: Arc<Listing>,
}

impl Claimer {
    pub(super) fn claim<T: FromBody>(
        &self,
        count: usize,
        deadline: Deadline,
    ) -> BoxFuture<'static, Result<Vec<Leased<T>>>> {
        let amount = Amount::up_to(count);
        let (engine, selection, caller) =
            (self.engine.clone(), self.selection.clone(), self.caller);
        async move { engine.take_leased(&selection, amount, caller, deadline).await }.boxed()
    }
}

/// It keeps its fetch between polls, so a caller that gives up waiting disturbs no order.
pub(crate) struct Feed<T> {
    claimer: Claimer,
    prefetch: usize,
    remaining: u64,
    buffer: VecDeque<Leased<T>>,
    fetch: Option<BoxFuture<'static, Result<Vec<Leased<T>>>>>,
}

impl<T: FromBody> Feed<T> {
    pub(super) fn new(plan: &Plan) -> Result<Self> {
        Ok(Self {
            claimer: plan.claimer()?,
            prefetch: plan.prefetch.unwrap_or(0),
            remaining: plan.limit.unwrap_or(u64::MAX),
            buffer: VecDeque::new(),
            fetch: None,
        })
    }

    /// Ends the fetch that is under way, and gives what has not been handed out.
    pub(super) fn take_unseen(&mut self) -> VecDeque<Leased<T>> {
        self.fetch = None;
        std::mem::take(&mut self.buffer)
    }

    /// Goes by the plan's filter from the next fetch on.
    pub(crate) fn refilter(&mut self, plan: &Plan) -> Result<()> {
        let selection = &mut self.claimer.selection;
        let (held_members, member) = (selection.held_members.clone(), selection.member.clone());
        *selection = Arc::new(Selection { held_members, member, ..plan.request.selection()? });
        Ok(())
    }

    fn is_spent(&self) -> bool {
        self.remaining == 0
    }

    /// Gives `None` when the limit is reached or a fetch ends empty. `wanted` and `deadline` apply
    /// to a fetch that this poll starts.
    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        deadline: impl FnOnce() -> Deadline,
    ) -> Poll<Result<Option<Leased<T>>>> {
        if self.claimer.engine.closing.is_cancelled() {
            self.fetch = None;
            self.buffer.clear();
            return Poll::Ready(Err(aq_store::closed()));
        }
        if let Some(members) = self.claimer.selection.held_members.clone()
            && members.is_one_back()
        {
            drop(self.take_unseen());
            members.note_all_back();
        }
        if self.buffer.is_empty() && !self.is_spent() {
            let fetch = match &mut self.fetch {
                Some(fetch) => fetch,
                None => self.fetch.insert(self.start_fetch(wanted, deadline())),
            };
            let fetched = ready!(fetch.poll_unpin(cx));
            self.fetch = None;
            self.buffer.extend(fetched?);
        }
        let next = self.buffer.pop_front();
        self.remaining -= u64::from(next.is_some());
        Poll::Ready(Ok(next))
    }

    /// Has the fetch that is under way end, so that all it claims is among the unseen.
    pub(super) async fn finish_fetch(&mut self) {
        if let Some(fetch) = &mut self.fetch {
            self.claimer.selection.hurry.notify_waiters();
            let fetched = fetch.await;
            self.fetch = None;
            self.buffer.extend(fetched.into_iter().flatten());
        }
    }

    /// Waits for one, and adds those that were claimed with it.
    pub(super) async fn next_batch(
        &mut self,
        wanted: usize,
        deadline: Deadline,
    ) -> Result<Vec<Leased<T>>> {
        let Some(first) = self.next(wanted, deadline).await? else { return Ok(Vec::new()) };
        let others = self.buffer.len().min(wanted.saturating_sub(1));
        self.remaining -= others as u64;
        Ok([first].into_iter().chain(self.buffer.drain(..others)).collect())
    }

    pub(super) async fn next(
        &mut self,
        wanted: usize,
        deadline: Deadline,
    ) -> Result<Option<Leased<T>>> {
        if self.fetch.is_some() {
            // This fetch has the deadline of an earlier call.
            let selection = self.claimer.selection.clone();
            let mut earlier = pin!(poll_fn(|cx| self.poll_next(cx, wanted, || deadline)));
            let next = tokio::select! {
                biased;
                next = &mut earlier => next,
                () = deadline.passed() => {
                    // If it were dropped, what it is claiming could be overtaken on its way back.
                    selection.hurry.notify_waiters();
                    earlier.await
                }
            };
            if let Some(leased) = next? {
                return Ok(Some(leased));
            }
        }
        poll_fn(|cx| self.poll_next(cx, wanted, || deadline)).await
    }

    fn start_fetch(
        &self,
        wanted: usize,
        deadline: Deadline,
    ) -> BoxFuture<'static, Result<Vec<Leased<T>>>> {
        let count = wanted.saturating_add(self.prefetch).min(as_count(self.remaining));
        self.claimer.claim(count, deadline)
    }
}

pub(super) fn as_count(number: u64) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}
