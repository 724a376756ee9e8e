//! One batch, from its claim to its settlement.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::source::Source;
use super::target::{Staged, Target};
use crate::engine::runner::{Turn, storable};
use crate::engine::{Seen, failure};
use crate::message::Origin;
use crate::store::{self, CopyKey, Micros, Outcome, StoredCopy};
use crate::time::to_duration;
use crate::{Message, Result};

/// A claim of larger messages than its forerunners is cut to this, so that one statement can carry it.
const MOST_BYTES: usize = 32 << 20;

pub(super) struct Batch<'a> {
    pub(super) source: &'a Source<'a>,
    pub(super) turn: &'a Turn,
    pub(super) token: i64,
    /// A time of the source's before the claim.
    pub(super) claimed_after: Micros,
}

/// What becomes of the copies that do not go to the target.
type Fates = HashMap<Outcome, Vec<(CopyKey, i64)>>;

impl Batch<'_> {
    pub(super) async fn hand_over(
        &self,
        copies: Vec<StoredCopy>,
        target: &mut Target,
    ) -> Result<()> {
        let all = copies.iter().map(|copy| (copy.position.key.clone(), self.token)).collect();
        let (staged, going) = match self.stage(copies, target).await {
            Ok(staged) => staged,
            Err(error) => {
                // Nothing was committed there. Should this fail too, the next recovery does it.
                self.source.settle(all, Outcome::Release).await.ok();
                return Err(error);
            }
        };
        let is_empty = going.is_empty();
        target.commit(staged).await?;
        self.source.settle(going, Outcome::Consumed).await?;
        if !is_empty {
            let now = self.turn.now();
            self.turn.progress(|progress| progress.note_success(now));
        }
        Ok(())
    }

    /// Leaves leased exactly the copies that are staged, since the receipt speaks for all of them.
    async fn stage(
        &self,
        copies: Vec<StoredCopy>,
        target: &mut Target,
    ) -> Result<(Staged, Vec<(CopyKey, i64)>)> {
        self.sync_holding(copies.len()).await?;
        let mut fates = Fates::new();
        let (mut going, mut messages, looped) = self.prepare(copies, target, &mut fates).await?;
        loop {
            // Not while the target's transaction is open: on SQLite, both may be in one file.
            if !fates.is_empty() {
                for (outcome, copies) in fates.drain() {
                    self.source.settle(copies, outcome).await?;
                }
                self.sync_holding(going.len()).await?;
            }
            let (staged, refused) = target.stage(self.token, &messages).await?;
            if refused.is_empty() {
                self.turn.progress(|progress| progress.looped += looped);
                return Ok((staged, going));
            }
            drop(staged);
            for (index, error) in refused.into_iter().rev() {
                messages.remove(index);
                let rejection = Outcome::Reject { error: storable(&error) };
                fates.entry(rejection).or_default().push(going.remove(index));
            }
        }
    }

    /// Makes sure that no crash can change what is leased. A claim or a settlement may not be
    /// synced to disk; this write is, and with it all that came before.
    async fn sync_holding(&self, count: usize) -> Result<()> {
        self.turn.save().await?;
        self.source.check_holds_only(self.token, count).await
    }

    /// Gives the copies that are to go with their messages, and the number that have come full circle.
    async fn prepare(
        &self,
        copies: Vec<StoredCopy>,
        target: &Target,
        fates: &mut Fates,
    ) -> Result<(Vec<(CopyKey, i64)>, Vec<Message>, u64)> {
        let (mut leases, mut messages) = (Vec::new(), Vec::new());
        let (mut looped, mut bytes) = (0, 0);
        for copy in copies {
            let lease = (copy.position.key.clone(), self.token);
            let is_excess = bytes > MOST_BYTES && !self.source.groups_by_transaction();
            bytes += copy.message.body.len();
            let expiration = self.remaining_life(&copy);
            let group = copy.message.group_key.clone();
            let seen = Seen::new(self.source.queue, copy);
            let mut path =
                seen.received.facts.origin.as_ref().map_or_else(Vec::new, |o| o.path.clone());
            let fate = match seen.damage.clone().map_or_else(|| seen.is_wanted(), Err) {
                _ if is_excess => Outcome::Release,
                Err(error) => Outcome::Reject { error: storable(&error) },
                Ok(false) => Outcome::Discard,
                Ok(true) if path.contains(&target.identity) => {
                    looped += 1;
                    Outcome::Discard
                }
                Ok(true) => {
                    path.push(self.source.identity);
                    leases.push((
                        lease,
                        group,
                        Origin { id: seen.received.id().to_string(), path },
                    ));
                    let mut message = seen.received.into_message();
                    (message.headers.delay, message.headers.expiration) =
                        (Duration::ZERO, expiration);
                    message.headers.group_key.take_if(|_| self.source.groups_by_transaction());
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
        if results.len() != leases.len() {
            return Err(store::unsupported(&"a transformation that leaves messages out"));
        }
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
                    message.headers.origin = Some(Box::new(origin));
                    message.headers.recipients = target.recipient.iter().cloned().collect();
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
