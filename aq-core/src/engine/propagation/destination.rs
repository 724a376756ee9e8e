//! Where a route's batches go: to a queue exactly once, or to a broker at least once.

use std::collections::HashSet;

use super::target::{Target, at_the_target};
use crate::bridge::{Outlet, is_refusal};
use crate::engine::runner::Turn;
use crate::{Error, ErrorKind, Message, MessageId, Result};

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
    /// The fault may be the broker's or a message's. The batch must be sent again.
    Unexplained(Error),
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

    /// A refusal may go unheard, and so leave the key as it was. A message with headers that
    /// Artemis may find too large therefore gets none.
    fn key(&self, turn: &Turn, id: MessageId, message: &Message) -> Option<String> {
        let key = turn.progress(|progress| progress.refusals.key(&self.route, id));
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
        let last_taken = places.iter().zip(&verdicts).rfind(|(_, verdict)| verdict.is_ok());
        let last_taken = last_taken.map(|((index, _), _)| *index);
        let (mut refused, mut unexplained, mut failure) = (Vec::new(), None, None);
        for ((index, id), verdict) in places.into_iter().zip(verdicts) {
            match verdict {
                Ok(()) => self.taken.extend([id]),
                Err(error) if is_refusal(&error) || error.kind() == ErrorKind::Storage => {
                    turn.progress(|progress| progress.refusals.note(id));
                    // A broker that takes a later message is in working order.
                    if is_refusal(&error) || Some(index) < last_taken {
                        refused.push((index, error));
                    } else {
                        unexplained = unexplained.or(Some(error));
                    }
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if !refused.is_empty() || unexplained.is_some() {
            turn.save().await?;
        }
        match (failure, unexplained) {
            (Some(error), _) => Err(at_the_target(error)),
            (None, Some(error)) => Ok(Attempt::Unexplained(at_the_target(error))),
            (None, None) if refused.is_empty() => {
                self.taken.clear();
                Ok(Attempt::Committed(Ok(())))
            }
            (None, None) => Ok(Attempt::Refused(refused)),
        }
    }
}
