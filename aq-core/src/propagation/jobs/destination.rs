//! Where a route's batches go: to a queue exactly once, or to a broker at least once.

use aq_model::{Error, Message, Result};
use aq_store::Token;

use super::Turn;
use super::broker::{BrokerTarget, Verdicts};
use super::target_queue::Target;

pub(super) enum Destination {
    Queue(Target),
    Broker(BrokerTarget),
}

pub(super) enum Attempt {
    /// After an error, only the receipt can say whether the batch arrived.
    Committed(Result<()>),
    /// The next attempt is for the same messages without these.
    Refused(Vec<(usize, Error)>),
    /// A broker has judged each message by itself.
    Judged(Verdicts),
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
        token: Token,
        turn: &Turn,
        messages: &[Message],
    ) -> Result<Attempt> {
        match self {
            Self::Broker(target) => target.send(turn, messages).await.map(Attempt::Judged),
            Self::Queue(target) => Ok(match target.stage(token, messages).await? {
                (staged, refused) if refused.is_empty() => {
                    Attempt::Committed(target.commit(staged).await)
                }
                (staged, refused) => {
                    target.abandon(staged, &refused).await;
                    Attempt::Refused(refused)
                }
            }),
        }
    }
}
