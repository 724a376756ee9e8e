//! The source queue's side of a route.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use aq_model::Result;
use aq_store::{
    Claim, ClientId, CopyKey, Found, Hold, Outcome, Proof, Settle, StoredCopy, Take, Token,
    TurnedDown,
};

use super::target_queue::identity;
use crate::engine::Engine;
use crate::engine::queues::QueueState;
use crate::transformation::Transform;

/// How many groups one batch follows beyond their first members.
const MAX_GROUPS: usize = 32;
/// A batch ends with the message that brings it to this size, unless it is a transaction group.
pub(super) const BATCH_BYTES: u64 = 2 << 20;

pub(super) fn size_of_all(copies: &[StoredCopy]) -> u64 {
    copies.iter().map(StoredCopy::size).sum()
}

pub(super) struct SourceQueue<'a> {
    engine: &'a Engine,
    pub(super) queue: &'a QueueState,
    pub(super) identity: i64,
    pub(super) transform: Option<Arc<dyn Transform>>,
    consumer: &'a str,
    client: ClientId,
}

impl<'a> SourceQueue<'a> {
    pub(super) async fn open(
        engine: &'a Engine,
        queue: &'a QueueState,
        consumer: &'a str,
    ) -> Result<Self> {
        let transform = queue.subscriber(consumer).and_then(|s| s.transform.clone()).transpose()?;
        let identity = identity(engine, &queue.record).await?;
        // Every runner must come to the same number. Routes that share one only read more leases.
        let mix = |sum: i64, byte: u8| (sum * 31 + i64::from(byte)) % ClientId::LASTING_BELOW;
        Ok(Self {
            engine,
            queue,
            identity,
            transform,
            consumer,
            client: ClientId(consumer.bytes().fold(0, mix)),
        })
    }

    pub(super) fn groups_by_transaction(&self) -> bool {
        self.queue.record.table.settings.group_by_transaction
    }

    /// Leases about `limit` copies, or one whole transaction group.
    pub(super) async fn claim(&self, token: Token, limit: u32) -> Result<Found> {
        let (store, record) = (&self.engine.store, &self.queue.record);
        let whole_group = self.groups_by_transaction();
        let hold = Hold::Lease { client: self.client, token };
        let mut claim = Claim {
            max_bytes: if whole_group { u64::MAX } else { BATCH_BYTES },
            take: if whole_group { Take::FirstGroup } else { Take::First },
            bodies: true,
            limits: self.queue.claim_limits(self.consumer),
            ..Claim::first(
                self.consumer.to_owned(),
                if whole_group { u32::MAX } else { limit },
                hold,
            )
        };
        let mut found = store.messages().claim(None, record, &claim).await?;
        // A claim gives only the first of each group, which would make a batch of each message.
        for _ in 0..if whole_group { 0 } else { MAX_GROUPS } {
            let grouped = found.copies.iter().filter(|copy| copy.message.group_key.is_some());
            claim.holding = grouped.map(|copy| copy.position.key.seq).collect();
            claim.limit = limit.saturating_sub(found.copies.len().try_into().unwrap_or(limit));
            claim.max_bytes = BATCH_BYTES.saturating_sub(size_of_all(&found.copies));
            claim.take = Take::FirstGroup;
            if claim.holding.is_empty() || claim.limit == 0 || claim.max_bytes == 0 {
                break;
            }
            match store.messages().claim(None, record, &claim).await?.copies {
                more if more.is_empty() => break,
                more => found.copies.extend(more),
            }
        }
        found.copies = in_order(found.copies);
        Ok(found)
    }

    /// All that is leased for this route, with the tokens.
    pub(super) async fn leases(&self) -> Result<Vec<(CopyKey, Token)>> {
        let mut leases =
            self.engine.store.clients().leases(&self.queue.record, self.client).await?;
        leases.retain(|(key, _)| key.consumer == self.consumer);
        Ok(leases)
    }

    pub(super) async fn settle(
        &self,
        copies: Vec<(CopyKey, Token)>,
        outcome: Outcome,
    ) -> Result<()> {
        if !copies.is_empty() {
            let settle = Settle::new(Proof::Lease(copies), outcome);
            self.engine.store.messages().settle(None, &self.queue.record, &settle).await?;
        }
        Ok(())
    }

    /// Discards leased copies that their rule does not want.
    pub(super) async fn turn_down(&self, token: Token, turned_down: Vec<TurnedDown>) -> Result<()> {
        let copies = turned_down.iter().map(|copy| (copy.key.clone(), token)).collect();
        let settle = Settle { proof: Proof::Lease(copies), outcome: Outcome::Discard, turned_down };
        self.engine.store.messages().settle(None, &self.queue.record, &settle).await.map(drop)
    }
}

/// By position, except that the members of a group fill their places in the order of arrival.
fn in_order(mut copies: Vec<StoredCopy>) -> Vec<StoredCopy> {
    copies.sort_by(|a, b| a.position.cmp(&b.position));
    let places: Vec<_> = copies.iter().map(|copy| copy.message.group_key.clone()).collect();
    let mut lines: HashMap<Option<String>, VecDeque<StoredCopy>> = HashMap::new();
    for copy in copies {
        lines.entry(copy.message.group_key.clone()).or_default().push_back(copy);
    }
    for (_, members) in lines.iter_mut().filter(|(group, _)| group.is_some()) {
        members
            .make_contiguous()
            .sort_by_key(|copy| (copy.position.arrival, copy.position.key.seq));
    }
    places.iter().filter_map(|group| lines.get_mut(group)?.pop_front()).collect()
}
