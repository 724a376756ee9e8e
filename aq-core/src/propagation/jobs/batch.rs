//! One batch, from its claim to its settlement.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use aq_model::ext::{Origin, facts, headers_mut};
use aq_model::time::to_duration;
use aq_model::{Error, Message, Result};
use aq_store::{CopyKey, Found, Micros, Outcome, StoredCopy, Token, TurnedDown, random_id};
use futures::future::{OptionFuture, join};

use super::Turn;
use super::broker::{Verdict, Verdicts};
use super::destination::{Attempt, Destination};
use super::source_queue::SourceQueue;
use crate::engine::base::storable;
use crate::engine::lease::failure;
use crate::engine::scan::Seen;

/// No batch is claimed ahead of one of this size, which would double the memory for little gain.
const LARGE_BATCH_BYTES: u64 = 4 << 20;

pub(super) struct Batch<'a> {
    source: &'a SourceQueue<'a>,
    turn: &'a Turn,
    token: Token,
    /// A time of the source's before the claim.
    claimed_after: Micros,
    found: Found,
    /// Why the next batch could not be claimed, which is reported once this one is done.
    claim_failure: Option<Error>,
}

type Leases = Vec<(CopyKey, Token)>;

/// What becomes of the copies that do not go to the target.
type Fates = HashMap<Outcome, Leases>;

impl<'a> Batch<'a> {
    pub(super) async fn claim(
        source: &'a SourceQueue<'a>,
        turn: &'a Turn,
        limit: u32,
    ) -> Result<Self> {
        let (token, claimed_after) = (Token(random_id()), turn.saved_at());
        let found = source.claim(token, limit).await?;
        Ok(Self { source, turn, token, claimed_after, found, claim_failure: None })
    }

    pub(super) fn found(&self) -> &Found {
        &self.found
    }

    fn leases(&self) -> Leases {
        self.found.copies.iter().map(|copy| (copy.position.key.clone(), self.token)).collect()
    }

    /// Hands back a batch of which the target has seen nothing.
    pub(super) async fn release(self) -> Result<()> {
        self.source.settle(self.leases(), Outcome::Release).await
    }

    /// Given a limit for the next batch, it may claim that one while the target is at work.
    pub(super) async fn hand_over(
        mut self,
        target: &mut Destination,
        next_limit: Option<u32>,
    ) -> Result<Option<Self>> {
        let (all, mut next) = (self.leases(), None);
        let handed_over = match self.send(target, next_limit, &mut next).await {
            Ok((Ok(()), gone)) => self.finish(gone).await,
            Ok((in_doubt, _)) => in_doubt,
            Err(error) => {
                // Nothing was committed there. Should this fail too, the next recovery does it.
                self.source.settle(all, Outcome::Release).await.ok();
                Err(error)
            }
        };
        if let Some(next) = next.take_if(|_| handed_over.is_err()) {
            next.release().await.ok();
        }
        handed_over?;
        self.claim_failure.map_or(Ok(next.filter(|next| !next.found.copies.is_empty())), Err)
    }

    async fn finish(&self, gone: Leases) -> Result<()> {
        if !gone.is_empty() {
            self.source.settle(gone, Outcome::Consumed).await?;
            let now = self.turn.now();
            self.turn.progress(|progress| progress.note_success(now));
        }
        Ok(())
    }

    /// Gives how the commit went, and the copies that it was for. Exactly those are left leased
    /// under the token, since the receipt speaks for all of them.
    async fn send(
        &mut self,
        target: &mut Destination,
        next_limit: Option<u32>,
        next: &mut Option<Self>,
    ) -> Result<(Result<()>, Leases)> {
        let copies = std::mem::take(&mut self.found.copies);
        self.sync_holding(copies.len()).await?;
        // The next batch would pass over the other members of a group that this one holds.
        let mut next_limit = next_limit
            .filter(|_| copies.iter().all(|copy| copy.message.group_key.is_none()))
            .filter(|_| copies.iter().map(StoredCopy::size).sum::<u64>() < LARGE_BATCH_BYTES);
        let (mut fates, mut unwanted) = (Fates::new(), Vec::new());
        let (mut going, mut messages, looped) =
            self.prepare(copies, target, &mut fates, &mut unwanted).await?;
        loop {
            // Not while the target's transaction is open: on SQLite, both may be in one file.
            if !fates.is_empty() || !unwanted.is_empty() {
                OptionFuture::from(next.take().map(Self::release)).await.transpose()?;
                if !unwanted.is_empty() {
                    self.source.turn_down(self.token, std::mem::take(&mut unwanted)).await?;
                }
                for (outcome, copies) in fates.drain() {
                    self.source.settle(copies, outcome).await?;
                }
                self.sync_holding(going.len()).await?;
            }
            // Preparing may have taken so long that another runner has taken over.
            self.turn.confirm().await?;
            let claiming =
                next_limit.take().map(|limit| Self::claim(self.source, self.turn, limit));
            let (attempt, claimed) = join(
                target.attempt(self.token, self.turn, &messages),
                OptionFuture::from(claiming),
            )
            .await;
            match claimed.transpose() {
                Ok(claimed) => *next = claimed,
                // Whatever it has leased is left to the recovery.
                Err(error) => self.claim_failure = Some(error),
            }
            match attempt? {
                Attempt::Committed(committed) => {
                    self.turn.progress(|progress| progress.looped += looped);
                    return Ok((committed, going));
                }
                Attempt::Judged(verdicts) => {
                    let is_cut_short =
                        verdicts.each.iter().any(|it| matches!(it, Verdict::Waiting));
                    let mut settled = self.settle_each(going, verdicts).await;
                    // The next batch would overtake the messages that wait.
                    if let Some(next) = next.take_if(|_| is_cut_short) {
                        settled = settled.and(next.release().await);
                    }
                    return Ok((settled, Leases::new()));
                }
                Attempt::Refused(refused) => {
                    for (index, error) in refused.into_iter().rev() {
                        messages.remove(index);
                        let rejection = Outcome::Reject { error: storable(&error) };
                        fates.entry(rejection).or_default().push(going.remove(index));
                    }
                }
            }
        }
    }

    /// Whatever a failure leaves leased here, the next recovery treats as in doubt.
    async fn settle_each(&self, going: Leases, verdicts: Verdicts) -> Result<()> {
        let (mut accepted, mut fates) = (Leases::new(), Fates::new());
        for (lease, verdict) in going.into_iter().zip(verdicts.each) {
            let copies = match verdict {
                Verdict::Accepted => &mut accepted,
                Verdict::Refused(error) => {
                    fates.entry(Outcome::Reject { error: storable(&error) }).or_default()
                }
                Verdict::Waiting => fates.entry(Outcome::Release).or_default(),
            };
            copies.push(lease);
        }
        self.finish(accepted).await?;
        if !fates.is_empty() {
            // The keys of their next try depend on what the verdicts have added to the progress.
            self.turn.save().await?;
        }
        for (outcome, copies) in fates {
            self.source.settle(copies, outcome).await?;
        }
        verdicts.failure.map_or(Ok(()), Err)
    }

    /// Makes sure that no crash can change what is leased. A claim or a settlement may not be
    /// synced to disk; this write is, and with it all that came before.
    async fn sync_holding(&self, count: usize) -> Result<()> {
        self.turn.save().await?;
        self.check_holds_only(count).await
    }

    /// Fails as stale, which leads to a recovery, if a crash has undone the claim or if another
    /// batch is open: that one must go first, and its receipt must not be overwritten.
    pub(super) async fn check_holds_only(&self, count: usize) -> Result<()> {
        let leases = self.source.leases().await?;
        let is_exact = leases.len() == count && leases.iter().all(|(_, held)| *held == self.token);
        if is_exact { Ok(()) } else { Err(aq_store::stale()) }
    }

    /// Gives the copies that are to go with their messages, and the number that have come full circle.
    async fn prepare(
        &self,
        copies: Vec<StoredCopy>,
        target: &Destination,
        fates: &mut Fates,
        unwanted: &mut Vec<TurnedDown>,
    ) -> Result<(Leases, Vec<Message>, u64)> {
        let (mut leases, mut messages) = (Vec::new(), Vec::new());
        let mut looped = 0;
        for copy in copies {
            let lease = (copy.position.key.clone(), self.token);
            let expiration = self.remaining_life(&copy);
            let (group, replayed_at) = (copy.message.group_key.clone(), copy.replayed_at());
            let seen = Seen::new(self.source.queue, copy);
            let mut path =
                facts(&seen.received).origin.as_ref().map_or_else(Vec::new, |o| o.path.clone());
            let fate = match seen.turned_down() {
                Err(error) => Outcome::Reject { error: storable(&error) },
                Ok(Some(turned_down)) => {
                    unwanted.push(turned_down);
                    continue;
                }
                Ok(None) if target.is_on(&path) => {
                    looped += 1;
                    Outcome::Discard
                }
                Ok(None) => {
                    path.push(self.source.identity);
                    leases.push((
                        lease,
                        group,
                        Origin { id: seen.received.id().to_string(), path, replayed_at },
                    ));
                    let mut message = seen.received.into_message();
                    let headers = headers_mut(&mut message);
                    // It is due, whatever the target's clock says.
                    (headers.delay, headers.delivery_time) = (Duration::ZERO, None);
                    headers.expiration = expiration;
                    headers.group_key.take_if(|_| self.source.groups_by_transaction());
                    messages.push(message);
                    continue;
                }
            };
            fates.entry(fate).or_default().push(lease);
        }
        let results = match &self.source.transform {
            Some(transform) => transform.apply_all(messages).await?,
            None => messages.into_iter().map(Ok).collect(),
        };
        let (mut going, mut messages) = (Vec::new(), Vec::new());
        if self.source.groups_by_transaction()
            && let Some(Err(error)) = results.iter().find(|result| result.is_err())
        {
            // Otherwise the members ahead of it would arrive as a group of their own.
            let all = leases.into_iter().map(|(lease, ..)| lease);
            fates.entry(failure(&error.to_string(), None)).or_default().extend(all);
            return Ok((going, messages, looped));
        }
        let mut held_up = HashSet::new();
        for ((lease, group, origin), result) in leases.into_iter().zip(results) {
            match result {
                // A group waits for the retry of its member.
                _ if group.as_ref().is_some_and(|group| held_up.contains(group)) => {
                    fates.entry(Outcome::Release).or_default().push(lease);
                }
                Ok(mut message) => {
                    headers_mut(&mut message).origin = Some(Box::new(origin));
                    headers_mut(&mut message).recipients = Vec::from_iter(target.recipient());
                    going.push(lease);
                    messages.push(message);
                }
                Err(error) => {
                    held_up.extend(group);
                    fates.entry(failure(&error.to_string(), None)).or_default().push(lease);
                }
            }
        }
        Ok((going, messages, looped))
    }

    /// A copy that was claimed after its time was redriven or replayed, and so does not expire.
    fn remaining_life(&self, copy: &StoredCopy) -> Option<Duration> {
        let expires_at = copy.enqueued_at + copy.message.delay + copy.message.expiration?;
        let left = (expires_at - self.turn.saved_at()).max(1);
        (expires_at > self.claimed_after).then(|| to_duration(left))
    }
}
