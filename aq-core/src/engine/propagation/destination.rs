//! Where a route's batches go: to a queue exactly once, or to a broker at least once.

use std::collections::HashSet;

use super::target::{Target, at_the_target};
use crate::bridge::{Outlet, is_refusal};
use crate::{Error, Message, MessageId, Result};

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
    pub(super) async fn attempt(&mut self, token: i64, messages: &[Message]) -> Result<Attempt> {
        match self {
            Self::Broker(target) => target.attempt(messages).await.map_err(at_the_target),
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

    async fn attempt(&mut self, messages: &[Message]) -> Result<Attempt> {
        let (mut places, mut outgoing) = (Vec::new(), Vec::new());
        for (index, message) in messages.iter().enumerate() {
            let id: MessageId = message.headers.origin.as_ref().map_or("", |at| &at.id).parse()?;
            if !self.taken.contains(&id) {
                places.push((index, id));
                outgoing.push((id, message.clone().with_dedup_key(format!("{}:{id}", self.route))));
            }
        }
        let verdicts = self.outlet.send(outgoing).await;
        if verdicts.len() != places.len() {
            return Err(crate::store::unsupported(&"a connector that leaves messages out"));
        }
        let mut refused = Vec::new();
        for ((index, id), verdict) in places.into_iter().zip(verdicts) {
            match verdict {
                Ok(()) => self.taken.extend([id]),
                Err(error) if is_refusal(&error) => refused.push((index, error)),
                Err(error) => return Err(error),
            }
        }
        if refused.is_empty() {
            self.taken.clear();
            return Ok(Attempt::Committed(Ok(())));
        }
        Ok(Attempt::Refused(refused))
    }
}
