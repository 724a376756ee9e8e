//! The dequeue path: choose, hold, transform, decode; and wait while there is nothing.

pub(crate) mod hold;
pub(crate) mod look;

use std::pin::{Pin, pin};
use std::sync::Arc;

use aq_model::ext::Backoff;
use aq_model::{Error, FromBody, Received, Result};
use aq_store::{AnyConnection, Hold, Tx, closed};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::base::{empty_batch, is_transient, is_worth_retrying, would_deadlock};
use super::filter::Matcher;
use super::holder::Member;
use super::lease::Lease;
use super::members::HeldMembers;
use super::merger::relays::{Relay, Summons};
use super::{Engine, spans};
use crate::wait::{Deadline, Wait};

/// Where messages come from and how they are to look.
#[derive(Debug)]
pub(crate) struct Selection {
    pub(crate) queue: String,
    pub(crate) consumer: Option<String>,
    pub(crate) matcher: Matcher,
    pub(crate) transform: Option<String>,
    pub(crate) bodies: bool,
    /// Set for a consumer that may hold several members of a group.
    pub(crate) held_members: Option<HeldMembers>,
    /// Set for a server's consumer.
    pub(crate) relay: Option<Relay>,
    /// Its place among the consumers that would be lost together.
    pub(crate) member: Arc<Member>,
    /// Has the calls that are under way end empty rather than wait any more.
    pub(crate) hurry: Notify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    UpTo(u32),
    WholeGroup,
}

impl Amount {
    pub(crate) fn up_to(count: usize) -> Self {
        Self::UpTo(count.try_into().unwrap_or(u32::MAX))
    }
}

/// Who is asking, which decides what counts as an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// One call, which hears of everything.
    Call,
    /// A long-lived consumer. It sits out a stop and passes over messages that it cannot read.
    Consumer { must_subscribe: bool },
}

pub(crate) type Leased<T> = (Received<T>, Lease);

/// A message with its lease, or with none when a transaction holds it.
type Held<T> = (Received<T>, Option<Lease>);

/// One call's way of taking messages.
struct Taker<'a, 'c> {
    engine: &'a Arc<Engine>,
    tx: Tx<'c>,
    /// What the transaction does, if there is one.
    hold: Hold,
    selection: &'a Selection,
    amount: Amount,
    caller: Caller,
    deadline: Deadline,
    hurried: Pin<Box<Notified<'a>>>,
    /// Whether it has stopped waiting for a suspect's trial, and so has not seen the queue empty.
    was_kept_out: bool,
    /// Why a message that was taken could not be handed over.
    unreadable: Option<Error>,
    /// Whether it has slept and will sleep again, so that another's empty look will do.
    is_idle: bool,
    summons: Summons,
}

impl Engine {
    pub(crate) async fn take_leased<T: FromBody>(
        self: &Arc<Self>,
        selection: &Selection,
        amount: Amount,
        caller: Caller,
        deadline: Deadline,
    ) -> Result<Vec<Leased<T>>> {
        self.check_can_write()?;
        let held = Taker::new(self, selection, amount, caller, deadline).run().await?;
        Ok(held.into_iter().filter_map(|(received, lease)| Some((received, lease?))).collect())
    }

    /// `hold` is [`Hold::Remove`] or [`Hold::Lock`].
    pub(crate) async fn take_in_tx<T: FromBody>(
        self: &Arc<Self>,
        connection: &mut AnyConnection,
        hold: Hold,
        selection: &Selection,
        amount: Amount,
        wait: Wait,
    ) -> Result<Vec<Received<T>>> {
        if wait != Wait::No && self.store.capabilities().single_writer {
            return Err(would_deadlock(
                "nothing could arrive while this transaction waits; wait outside it, \
                 take the message with a lease, and acknowledge it with in_tx",
            ));
        }
        if selection.matcher.modes == aq_store::DeliveryModes::Buffered {
            let text = "buffered messages cannot be asked for inside a transaction; take them with a lease";
            return Err(Error::invalid(text).with_ora(25298));
        }
        let taker = Taker::new(self, selection, amount, Caller::Call, wait.deadline());
        let held = Taker { tx: Some(connection), hold, ..taker }.run().await?;
        Ok(held.into_iter().map(|(received, _)| received).collect())
    }
}

impl<'a> Taker<'a, '_> {
    fn new(
        engine: &'a Arc<Engine>,
        selection: &'a Selection,
        amount: Amount,
        caller: Caller,
        deadline: Deadline,
    ) -> Self {
        Self {
            engine,
            tx: None,
            hold: Hold::Remove,
            selection,
            amount,
            caller,
            deadline,
            hurried: Box::pin(selection.hurry.notified()),
            was_kept_out: false,
            unreadable: None,
            is_idle: false,
            summons: Summons::default(),
        }
    }

    /// A long-lived consumer is listed and traced by its handle, not for each of its fetches.
    async fn run<T: FromBody>(mut self) -> Result<Vec<Held<T>>> {
        let (engine, Selection { queue, consumer, .. }) = (self.engine, self.selection);
        let (_listing, span) = match (self.caller, consumer.as_deref()) {
            (Caller::Call, name) => {
                (Some(engine.heartbeat.list_call(queue, name)), spans::receive_span(queue, name))
            }
            _ => (None, tracing::Span::none()),
        };
        let held = spans::traced(&span, pin!(self.take())).await?;
        spans::note_received(&engine.config, &span, held.iter().map(|(received, _)| received));
        Ok(held)
    }

    async fn take<T: FromBody>(&mut self) -> Result<Vec<Held<T>>> {
        let (engine, deadline) = (self.engine, self.deadline);
        if self.amount == Amount::UpTo(0) {
            return Err(empty_batch());
        }
        if self.selection.matcher.id.is_some() && self.amount != Amount::UpTo(1) {
            return Err(Error::invalid("a message id selects one message, not a batch or a group"));
        }
        let mut backoff = Backoff::default();
        let sits_out = if self.caller == Caller::Call { is_transient } else { is_worth_retrying };
        loop {
            if engine.closing.is_cancelled() {
                return Err(closed());
            }
            let (alarm, look) = match self.look_afresh().await {
                Ok(seen) => seen,
                Err(error) if sits_out(&error) && self.tx.is_none() && !deadline.has_passed() => {
                    tracing::warn!(%error, queue = self.selection.queue, "a dequeue failed, and will try again");
                    tokio::select! {
                        biased;
                        () = self.hurried.as_mut() => return Ok(Vec::new()),
                        slept = engine.waiters.sleep(Vec::new(), Some(backoff.next_pause()), deadline) => slept?,
                    }
                    continue;
                }
                Err(error) => return Err(error),
            };
            if !look.items.is_empty() {
                return Ok(look.items);
            }
            if let Some(error) = self.unreadable.take() {
                return Err(error);
            }
            let until = if look.is_limited { deadline.while_limited() } else { deadline };
            // An idle look may have been answered by another's, which does not tell of limits.
            if until.has_passed() && !self.is_idle {
                return Ok(Vec::new());
            }
            tokio::select! {
                biased;
                () = self.hurried.as_mut() => return Ok(Vec::new()),
                slept = engine.waiters.sleep(vec![alarm], look.retry_in, until) => slept?,
                () = self.summons.heard() => {}
            }
            self.is_idle = !deadline.has_passed();
        }
    }
}
