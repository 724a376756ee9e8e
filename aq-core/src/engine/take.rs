//! The dequeue path: choose, hold, transform, decode; and wait while there is nothing.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::Notify;

use super::transforms::transform_held;
use super::{
    Backoff, Engine, HeldMembers, Lease, Look, Matcher, Pager, QueueState, Seen, closed, failure,
    is_transient, lend, would_deadlock,
};
use crate::store::{Alarm, Claim, CopyKey, Hold, Outcome, Proof, Settle, Take, Tx, View};
use crate::time::Deadline;
use crate::trace::spans;
use crate::transform::Transform;
use crate::{AnyConnection, Body, Error, ErrorKind, FromBody, Received, Result, State, Wait};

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
    /// Whether it is a server's, which passes batches on to a client that may be slow.
    pub(crate) is_relay: bool,
    /// Has the calls that are under way end empty rather than wait any more.
    pub(crate) hurry: Notify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    UpTo(u32),
    WholeGroup,
}

/// Who is asking, which decides what counts as an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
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
    source: Source,
    /// Why a message that was taken could not be handed over.
    unreadable: Option<Error>,
    /// Whether it has slept and will sleep again, so that another's empty look will do.
    is_idle: bool,
}

impl Engine {
    pub(crate) async fn take_leased<T: FromBody>(
        self: &Arc<Self>,
        selection: &Selection,
        amount: Amount,
        source: Source,
        deadline: Deadline,
    ) -> Result<Vec<Leased<T>>> {
        self.check_can_write()?;
        let hold = Hold::Remove;
        let taker = Taker {
            engine: self,
            tx: None,
            hold,
            selection,
            amount,
            source,
            unreadable: None,
            is_idle: false,
        };
        let held = taker.run(deadline).await?;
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
        if wait != Wait::No && self.store.has_single_writer() {
            return Err(would_deadlock(
                "nothing could arrive while this transaction waits; wait outside it, \
                 take the message with a lease, and acknowledge it with in_tx",
            ));
        }
        if selection.matcher.modes == crate::DeliveryModes::Buffered {
            let text = "buffered messages cannot be asked for inside a transaction; take them with a lease";
            return Err(Error::invalid(text).with_ora(25298));
        }
        let (tx, source) = (Some(connection), Source::Call);
        let taker = Taker {
            engine: self,
            tx,
            hold,
            selection,
            amount,
            source,
            unreadable: None,
            is_idle: false,
        };
        let held = taker.run(wait.deadline()).await?;
        Ok(held.into_iter().map(|(received, _)| received).collect())
    }
}

impl Taker<'_, '_> {
    /// A long-lived consumer is listed and traced by its handle, not for each of its fetches.
    async fn run<T: FromBody>(mut self, deadline: Deadline) -> Result<Vec<Held<T>>> {
        let (engine, Selection { queue, consumer, .. }) = (self.engine, self.selection);
        let (_attendance, span) = match (self.source, consumer.as_deref()) {
            (Source::Call, name) => {
                (Some(engine.attend_call(queue, name)), spans::receive_span(queue, name))
            }
            _ => (None, tracing::Span::none()),
        };
        let held = spans::traced(&span, pin!(self.take(deadline))).await?;
        spans::note_received(&engine.config, &span, held.iter().map(|(received, _)| received));
        Ok(held)
    }

    async fn take<T: FromBody>(&mut self, deadline: Deadline) -> Result<Vec<Held<T>>> {
        let engine = self.engine;
        if self.amount == Amount::UpTo(0) {
            return Err(
                Error::invalid("a batch must have room for one message or more").with_ora(25327)
            );
        }
        if self.selection.matcher.id.is_some() && self.amount != Amount::UpTo(1) {
            return Err(Error::invalid("a message id selects one message, not a batch or a group"));
        }
        let (selection, mut backoff) = (self.selection, Backoff::default());
        let mut hurried = pin!(selection.hurry.notified());
        loop {
            if engine.closing.is_cancelled() {
                return Err(closed());
            }
            let (alarm, look) = match self.look_afresh().await {
                Ok(seen) => seen,
                Err(error)
                    if is_transient(&error) && self.tx.is_none() && !deadline.has_passed() =>
                {
                    tracing::warn!(%error, queue = self.selection.queue, "a dequeue failed, and will try again");
                    tokio::select! {
                        biased;
                        () = &mut hurried => return Ok(Vec::new()),
                        slept = engine.sleep(Vec::new(), Some(backoff.next_pause()), deadline) => slept?,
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
            if deadline.has_passed() {
                return Ok(Vec::new());
            }
            tokio::select! {
                biased;
                () = &mut hurried => return Ok(Vec::new()),
                slept = engine.sleep(vec![alarm], look.retry_in, deadline) => slept?,
            }
            self.is_idle = !deadline.has_passed();
        }
    }

    /// Looks once by the current definition. The alarm is set before the look.
    async fn look_afresh<'e, T: FromBody>(&mut self) -> Result<(Alarm<'e>, Look<Held<T>>)>
    where
        Self: 'e,
    {
        let engine = self.engine;
        let mut current = engine.queue(lend(&mut self.tx), &self.selection.queue).await?;
        loop {
            let queue = current.queue.clone();
            let alarm = engine.signals.alarm(queue.record.id);
            let error = match self.look(&queue).await {
                Ok(look) => return Ok((alarm, look)),
                Err(error) => error,
            };
            match current.after(error, engine, lend(&mut self.tx)).await {
                Err(error) if error.kind() == ErrorKind::Stopped && self.source != Source::Call => {
                    return Ok((alarm, Look::nothing(None)));
                }
                reloaded => reloaded?,
            }
        }
    }

    async fn look<T: FromBody>(&mut self, queue: &Arc<QueueState>) -> Result<Look<Held<T>>> {
        let consumer = queue.consumer_key(self.selection.consumer.as_deref())?;
        queue.check_dequeue_enabled()?;
        if let Some(remote) = queue.subscriber(&consumer).filter(|known| known.is_remote) {
            return Err(Error::invalid(format!(
                "subscriber {:?} is remote, so only propagation takes its messages; browse or purge them",
                remote.name
            )));
        }
        let mut look = self.look_untidied(queue, &consumer).await?;
        let found_nothing = look.items.is_empty() && self.unreadable.is_none();
        if found_nothing && self.tx.is_none() && !queue.tidied.swap(true, Ordering::Relaxed) {
            // In a task, or a fetch that nobody polls could keep the store's locks.
            let (engine, untidy) = (self.engine.clone(), queue.clone());
            let tidying = self.engine.spawn_write(async move { engine.tidy(&untidy).await });
            tidying.await.map_err(|_| closed())??;
            look = self.look_untidied(queue, &consumer).await?;
        }
        let is_stranger = queue.has_named_consumers() && queue.subscriber(&consumer).is_none();
        if is_stranger
            && look.items.is_empty()
            && self.source == (Source::Consumer { must_subscribe: true })
        {
            let name = self.selection.consumer.as_deref().unwrap_or_default();
            return Err(crate::admin::not_a_subscriber(name, queue.name()));
        }
        Ok(look)
    }

    async fn look_untidied<T: FromBody>(
        &mut self,
        queue: &Arc<QueueState>,
        consumer: &str,
    ) -> Result<Look<Held<T>>> {
        let selection = self.selection;
        // Resolved before anything is held, so that a process that lacks it costs no attempt.
        let transform =
            self.engine.transform_to_take(lend(&mut self.tx), queue, consumer, selection).await?;
        let by_transaction =
            queue.record.table.settings.group_by_transaction && !queue.record.settings.is_exception;
        let (limit, take) = match self.amount {
            Amount::UpTo(limit) if by_transaction => (limit, Take::FirstGroup),
            Amount::UpTo(limit) => (limit, Take::First),
            Amount::WholeGroup if by_transaction && selection.matcher.takes_the_first() => {
                (u32::MAX, Take::FirstGroup)
            }
            Amount::WholeGroup => {
                let text = "a whole group can be taken only from a queue that groups by \
                            transaction, and with no id, correlation or condition";
                return Err(Error::invalid(text).with_ora(25234));
            }
        };
        let claim = Claim {
            consumer: consumer.to_owned(),
            limit,
            hold: self.hold,
            take,
            modes: selection.matcher.modes,
            bodies: selection.bodies,
            holding: Vec::new(),
            expects_nothing: false,
        };
        if selection.matcher.takes_the_first() {
            self.hold_and_read(queue, &claim, transform.as_ref()).await
        } else {
            self.take_matches(queue, claim, transform.as_ref()).await
        }
    }

    /// Judges copies without holding them, then claims those that match.
    async fn take_matches<T: FromBody>(
        &mut self,
        queue: &Arc<QueueState>,
        mut claim: Claim,
        transform: Option<&Arc<dyn Transform>>,
    ) -> Result<Look<Held<T>>> {
        let matcher = self.selection.matcher.clone();
        let out_of_turn = claim.take == Take::FirstGroup;
        if matcher.id.is_some() {
            let keys = self.keys_by_id(queue, &claim.consumer).await?;
            claim.take = Take::Among { keys, early: true, out_of_turn };
            return self.hold_and_read(queue, &claim, transform).await;
        }
        let holds_members =
            self.selection.held_members.as_ref().is_some_and(|h| !h.seqs().is_empty());
        let tries_all = out_of_turn || holds_members;
        let mut pager = Pager::for_taking(queue, &claim.consumer, matcher);
        let (mut keys, mut nothing) = (Vec::new(), Look::nothing(None));
        loop {
            let page;
            (pager, page) = self.turn_page(pager, queue).await?;
            let at_end = page.is_none();
            let candidates =
                page.into_iter().flatten().filter(|seen| tries_all || !seen.is_blocked);
            keys.extend(candidates.map(|seen| seen.key));
            if keys.len() >= claim.limit as usize || (at_end && !keys.is_empty()) {
                claim.take =
                    Take::Among { keys: std::mem::take(&mut keys), early: false, out_of_turn };
                let look = self.hold_and_read(queue, &claim, transform).await?;
                if !look.items.is_empty() || self.unreadable.is_some() {
                    return Ok(look);
                }
                nothing.retry_no_later_than(look.retry_in);
            }
            if at_end {
                nothing.retry_no_later_than(pager.retry_in);
                return Ok(nothing);
            }
        }
    }

    /// A consumer reads in a task, or a fetch that nobody polls could keep a pooled connection.
    async fn turn_page(
        &mut self,
        mut pager: Pager,
        queue: &Arc<QueueState>,
    ) -> Result<(Pager, Option<Vec<Seen>>)> {
        if self.source == Source::Call {
            let page = pager.next_page(self.engine, lend(&mut self.tx), queue).await?;
            return Ok((pager, page));
        }
        let (engine, queue) = (self.engine.clone(), queue.clone());
        let reading = async move {
            let page = pager.next_page(&engine, None, &queue).await?;
            Ok((pager, page))
        };
        self.engine.spawn_write(reading).await.map_err(|_| closed())?
    }

    async fn keys_by_id(&mut self, queue: &QueueState, consumer: &str) -> Result<Vec<CopyKey>> {
        let matcher = self.selection.matcher.clone();
        let id = matcher.id.unwrap_or_default();
        let mut pager = Pager::new(View::Stored, None, matcher, false);
        let mut copies = Vec::new();
        while let Some(page) = pager.next_page(self.engine, lend(&mut self.tx), queue).await? {
            copies.extend(page.into_iter().map(|seen| (seen.key, seen.state)));
        }
        let is_ours = |key: &CopyKey| !queue.has_named_consumers() || key.consumer == consumer;
        if !copies.is_empty() && !copies.iter().any(|(key, _)| is_ours(key)) {
            let text = format!(
                "message {id} in queue {:?} is not for the consumer {consumer:?}",
                queue.name()
            );
            return Err(Error::not_found(text).with_ora(25247));
        }
        copies.retain(|(key, state)| is_ours(key) && *state != State::Processed);
        if copies.is_empty() {
            let text = format!("queue {:?} has no message {id}", queue.name());
            return Err(Error::not_found(text).with_ora(25263));
        }
        Ok(copies.into_iter().map(|(key, _)| key).collect())
    }

    /// Claims until something can be handed over or nothing is left.
    async fn hold_and_read<T: FromBody>(
        &mut self,
        queue: &Arc<QueueState>,
        claim: &Claim,
        transform: Option<&Arc<dyn Transform>>,
    ) -> Result<Look<Held<T>>> {
        loop {
            let held = self.hold(queue, claim).await?;
            let mut look = Look::nothing(held.retry_in);
            if held.items.is_empty() {
                return Ok(look);
            }
            let mut receipts = Vec::new();
            let mut transformed = match transform_held(transform, &held.items).await {
                Ok(transformed) => transformed.into_iter(),
                Err(error) => {
                    let keys = held.items.into_iter().map(|(seen, _)| seen.key).collect();
                    self.spare_from_counting(queue, claim, keys).await;
                    return Err(error);
                }
            };
            for (seen, lease) in held.items {
                let receipt = seen.receipt();
                match self.read(seen, transformed.next().flatten()) {
                    Ok(Some(received)) => {
                        look.items.push((received, lease));
                        receipts.push(receipt);
                    }
                    Ok(None) => self.put_aside(queue, receipt, lease, None).await?,
                    Err(error) => self.put_aside(queue, receipt, lease, Some(error)).await?,
                }
            }
            if self.hold == Hold::Remove && !receipts.is_empty() {
                // Nothing is awaited after this, so no cancellation can hide a removal.
                self.settle_locked(queue, receipts, Outcome::Consumed).await?;
            }
            if !look.items.is_empty() || self.unreadable.is_some() {
                return Ok(look);
            }
        }
    }

    /// Turns a claim for removal into a mere lock, so that the rollback after a fault that is not
    /// the messages' own counts no attempt.
    async fn spare_from_counting(&mut self, queue: &QueueState, claim: &Claim, keys: Vec<CopyKey>) {
        if self.tx.is_some() && self.hold == Hold::Remove {
            let take = Take::Among { keys, early: true, out_of_turn: true };
            let lock = Claim { hold: Hold::Lock, take, bodies: false, ..claim.clone() };
            self.engine.store.claim(lend(&mut self.tx), &queue.record, &lock).await.ok();
        }
    }

    async fn hold(
        &mut self,
        queue: &Arc<QueueState>,
        claim: &Claim,
    ) -> Result<Look<(Seen, Option<Lease>)>> {
        if self.tx.is_some() {
            let found = self.engine.store.claim(lend(&mut self.tx), &queue.record, claim).await?;
            let items = found.copies.into_iter().map(|copy| (Seen::new(queue, copy), None));
            return Ok(Look { items: items.collect(), retry_in: found.retry_in });
        }
        let held_members = self.selection.held_members.as_ref();
        let holding = held_members.map(HeldMembers::seqs).unwrap_or_default();
        let claim = Claim { holding, ..claim.clone() };
        let leased = self.engine.lease(queue, claim, self.is_idle, self.selection.is_relay).await?;
        let items = leased.items.into_iter().map(|(copy, mut lease)| {
            if let Some(held) = held_members.filter(|_| copy.message.group_key.is_some()) {
                lease.list_in(held);
            }
            (Seen::new(queue, copy), Some(lease))
        });
        Ok(Look { items: items.collect(), retry_in: leased.retry_in })
    }

    /// Gives `None` for a copy that its subscriber's rule does not want.
    fn read<T: FromBody>(
        &self,
        seen: Seen,
        transformed: Option<Result<crate::Message>>,
    ) -> Result<Option<Received<T>>> {
        match seen.damage.clone().map_or_else(|| seen.is_wanted(), Err) {
            Ok(false) => return Ok(None),
            // An exception queue is the last stop, so it gives whatever can be read.
            Err(error) if seen.received.dead_letter().is_none() => return Err(error),
            _ => {}
        }
        let mut received = seen.received;
        if !self.selection.bodies {
            received.message.body = Body::empty();
        } else if let Some(transformed) = transformed {
            received.message = transformed?;
        }
        received.decode().map(Some)
    }

    /// Counts an attempt for a copy that could not be read, or without an error discards it.
    async fn put_aside(
        &mut self,
        queue: &Arc<QueueState>,
        receipt: (CopyKey, i64),
        lease: Option<Lease>,
        error: Option<Error>,
    ) -> Result<()> {
        let reason = error.as_ref().map(Error::to_string);
        if let Some(error) = error {
            tracing::warn!(%error, queue = queue.name(), "a message could not be read");
            self.unreadable = (self.source == Source::Call).then_some(error);
        }
        let settled = match (lease, reason) {
            (Some(lease), Some(reason)) => lease.fail(&reason, None).await,
            (Some(lease), None) => lease.settle(Outcome::Discard).await,
            (None, Some(reason)) => {
                self.settle_locked(queue, vec![receipt], failure(&reason, None)).await
            }
            (None, None) => self.settle_locked(queue, vec![receipt], Outcome::Discard).await,
        };
        settled
            .or_else(|error| if error.kind() == ErrorKind::LeaseLost { Ok(()) } else { Err(error) })
    }

    async fn settle_locked(
        &mut self,
        queue: &Arc<QueueState>,
        copies: Vec<(CopyKey, i64)>,
        outcome: Outcome,
    ) -> Result<()> {
        let Some(connection) = lend(&mut self.tx) else { return Ok(()) };
        let settle = Settle { copies, proof: Proof::Lock, outcome };
        self.engine.store.settle(Some(&mut *connection), &queue.record, &settle).await?;
        if settle.outcome != Outcome::Discard {
            self.engine.note_removed(connection, queue, &settle.copies);
        }
        Ok(())
    }
}
