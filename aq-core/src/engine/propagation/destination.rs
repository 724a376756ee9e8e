//! Where a route's batches go: to a queue exactly once, or to a broker at least once.

use std::collections::HashSet;

use super::target::{Target, at_the_target};
use crate::bridge::{Outlet, is_refusal};
use crate::engine::runner::Turn;
use crate::{Error, Message, MessageId, Result};

const MOST_PROPERTY_BYTES: usize = 64 << 10;

pub(super) enum Destination {
    Queue(Target),
    Broker(BrokerTarget),
}

pub(super) enum Attempt {
    /// After an error, only the receipt can say whether the batch arrived.
    Committed(Result<()>),
    /// The next attempt is for the same messages without these.
    Refused(Vec<(usize, Error)>),
}

impl Destination {
    fn queue(&self) -> Option<&Target> {
        if let Self::Queue(target) = self { Some(target) } else { None }
    }

    pub(super) fn groups_by_transaction(&self) -> bool {
        self.queue().is_some_and(Target::groups_by_transaction)
    }

    pub(super) fn is_on(&self, path: &[i64]) -> bool {
        self.queue().is_some_and(|target| path.contains(&target.identity))
    }

    pub(super) fn recipient(&self) -> Option<String> {
        self.queue()?.recipient.clone()
    }

    /// After an error the batch must be sent again.
    pub(super) async fn attempt(
        &mut self,
        token: i64,
        turn: &Turn,
        messages: &[Message],
    ) -> Result<Attempt> {
        match self {
            Self::Broker(target) => target.attempt(turn, messages).await,
            Self::Queue(target) => Ok(match target.stage(token, messages).await? {
                (staged, refused) if refused.is_empty() => {
                    Attempt::Committed(target.commit(staged).await)
                }
                (_, refused) => Attempt::Refused(refused),
            }),
        }
    }
}

/// A broker keeps no receipt. Each message has the same key on every try instead.
pub(super) struct BrokerTarget {
    outlet: Box<dyn Outlet>,
    route: String,
    /// What it has taken of a batch from which it refused others.
    taken: HashSet<MessageId>,
}

impl BrokerTarget {
    pub(super) fn new(outlet: Box<dyn Outlet>, route: &str) -> Self {
        Self { outlet, route: route.to_owned(), taken: HashSet::new() }
    }

    /// Artemis remembers the key of a message that it refused, and takes the next try for a repeat.
    /// So each refusal gives new keys to all messages up to the refused one. And since a refusal
    /// may go unheard, a message with headers that Artemis may find too large gets no key.
    fn key(&self, turn: &Turn, id: MessageId, message: &Message) -> Option<String> {
        let (id, route) = (id.to_string(), &self.route);
        let key = turn.progress(|progress| match &progress.highest_refused {
            Some(highest) if id <= *highest => format!("{route}:{id}:{}", progress.rejected),
            _ => format!("{route}:{id}"),
        });
        (message.property_bytes() <= MOST_PROPERTY_BYTES).then_some(key)
    }

    async fn attempt(&mut self, turn: &Turn, messages: &[Message]) -> Result<Attempt> {
        let (mut places, mut outgoing) = (Vec::new(), Vec::new());
        for (index, message) in messages.iter().enumerate() {
            let id: MessageId = message.headers.origin.as_ref().map_or("", |at| &at.id).parse()?;
            if !self.taken.contains(&id) {
                places.push((index, id));
                let mut message = message.clone();
                message.headers.dedup_key = self.key(turn, id, &message);
                outgoing.push((id, message));
            }
        }
        let verdicts = self.outlet.send(outgoing).await;
        if verdicts.len() != places.len() {
            return Err(crate::store::unsupported(&"a connector that leaves messages out"));
        }
        let (mut refused, mut failure) = (Vec::new(), None);
        for ((index, id), verdict) in places.into_iter().zip(verdicts) {
            match verdict {
                Ok(()) => self.taken.extend([id]),
                Err(error) if is_refusal(&error) => {
                    turn.progress(|progress| {
                        progress.rejected += 1;
                        let highest = progress.highest_refused.take();
                        progress.highest_refused = highest.max(Some(id.to_string()));
                    });
                    refused.push((index, error));
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if !refused.is_empty() {
            turn.save().await?;
        }
        match failure {
            Some(error) => Err(at_the_target(error)),
            None if refused.is_empty() => {
                self.taken.clear();
                Ok(Attempt::Committed(Ok(())))
            }
            None => Ok(Attempt::Refused(refused)),
        }
    }
}
