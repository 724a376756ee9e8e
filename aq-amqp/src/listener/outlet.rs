//! A consumer's link: claims no more than its credit, and settles what it has sent.

use std::collections::HashSet;
use std::sync::Arc;

use aq_core::ext::is_worth_retrying;
use aq_core::{ErrorKind, Identity, MessageId, Received, Wait};
use aq_jms::Destination;
use bytes::Bytes;
use fe2o3_amqp_types::definitions::{AmqpError, Error, LinkError};
use fe2o3_amqp_types::messaging::Outcome;
use futures::future::join_all;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

use super::acks::Acks;
use super::conditions::condition;
use super::settlement::store_outcomes;
use super::supply::{BatchSize, Fetched, Supply};
use super::wire::{Token, Wire};
use crate::mapping::{self, Kind};
use crate::protocol::{Demand, LinkId, Verdict, error};

/// How many messages a link remembers that it must not be sent again.
const MAX_REFUSED: usize = 10_000;
const NOT_HERE: &str = "an AMQP client could not take it, nor many others";

pub(super) struct Outlet {
    verdicts: mpsc::UnboundedSender<Verdict<Token>>,
    demand_changed: Arc<Notify>,
    task: JoinHandle<()>,
}

/// What a consumer's link was attached with.
pub(super) struct ConsumerLink {
    pub(super) link: LinkId,
    pub(super) source: Destination,
    /// The size of the largest message that the client takes.
    pub(super) largest: Option<u64>,
    /// The user and the subscriber, if the user's grant is on that subscriber alone.
    pub(super) limited_to: Option<(Identity, String)>,
}

impl Outlet {
    pub(super) fn start(wire: Arc<Wire>, supply: Supply, to: ConsumerLink) -> Self {
        let ((verdicts, queue), demand_changed) = (mpsc::unbounded_channel(), Arc::default());
        let (batch_size, refused, acks) =
            (BatchSize::new(), HashSet::new(), Acks::new(wire.clone()));
        let feeder = Feeder { wire, to, supply, batch_size, refused, acks };
        let task = tokio::spawn(feeder.run(queue, Arc::clone(&demand_changed)));
        Self { verdicts, demand_changed, task }
    }

    pub(super) fn wake(&self) {
        self.demand_changed.notify_one();
    }

    pub(super) fn settle(&self, verdict: Verdict<Token>) {
        // The task ends only after `finish`.
        self.verdicts.send(verdict).ok();
    }

    /// Waits until the outcomes are stored and the subscription is left.
    pub(super) async fn finish(self) {
        drop(self.verdicts);
        self.task.await.ok();
    }
}

struct Feeder {
    wire: Arc<Wire>,
    to: ConsumerLink,
    supply: Supply,
    batch_size: BatchSize,
    refused: HashSet<MessageId>,
    acks: Acks,
}

impl Feeder {
    async fn run(
        mut self,
        mut queue: mpsc::UnboundedReceiver<Verdict<Token>>,
        changed: Arc<Notify>,
    ) {
        let mut verdicts = Vec::new();
        loop {
            // First the demand, so that all verdicts that came before its flow are in the queue.
            let demand = self.wire.with(|connection| connection.demand(self.to.link));
            verdicts.extend(std::iter::from_fn(|| queue.try_recv().ok()));
            self.settle(std::mem::take(&mut verdicts)).await;
            match demand {
                None => self.supply.pause().await,
                Some(demand) if demand.drain.is_some() || !self.supply.can_be_interrupted() => {
                    self.feed_now(demand).await;
                    continue;
                }
                Some(_) => {}
            }
            let count = demand.map_or(0, |demand| demand.count.min(self.batch_size.0));
            tokio::select! {
                biased;
                () = self.acks.run() => {}
                () = changed.notified() => {}
                taken = queue.recv_many(&mut verdicts, usize::MAX) => if taken == 0 { break },
                fetched = self.supply.fetch(count, Wait::Forever), if count > 0 => match fetched {
                    Ok(fetched) => self.deliver(fetched).await,
                    Err(cause) => self.fail(cause),
                },
            }
        }
        self.supply.pause().await;
        self.acks.finish().await;
        self.supply.close().await;
    }

    /// Stores the client's outcomes. It waits only for messages that go back, so that nothing
    /// overtakes them.
    async fn settle(&mut self, verdicts: Vec<Verdict<Token>>) {
        if verdicts.iter().all(|verdict| verdict.outcome.is_accepted()) {
            return self.acks.add(verdicts);
        }
        self.acks.start();
        for verdict in verdicts.iter().filter(|verdict| is_undeliverable_here(&verdict.outcome)) {
            if self.refused.len() >= MAX_REFUSED {
                self.refused.clear();
            }
            self.refused.extend(verdict.token.as_ref().map(|delivery| delivery.id()));
        }
        self.supply.pause().await;
        store_outcomes(&self.wire, verdicts).await;
    }

    /// Sends what is there without waiting for more.
    async fn feed_now(&mut self, Demand { count, drain }: Demand) {
        // The next member of a group is not there until the last one's acknowledgement is stored.
        self.acks.finish().await;
        match self.supply.fetch(count.min(self.batch_size.0), Wait::No).await {
            Ok(fetched) if !fetched.is_empty() => return self.deliver(fetched).await,
            Ok(_) => {}
            // A consumer sits out a database that is down, but a browser would seem complete.
            Err(cause) if is_worth_retrying(&cause) && self.supply.can_be_interrupted() => {}
            Err(cause) => return self.fail(cause),
        }
        if let Some(drain) = drain {
            self.wire.with(|connection| connection.drained(self.to.link, drain));
        }
    }

    async fn deliver(&mut self, fetched: Fetched) {
        if let Some((user, subscriber)) = &self.to.limited_to
            && let Err(cause) = user.confirm_subscriber(self.to.source.name(), subscriber).await
        {
            let held = fetched.into_iter().filter_map(|(_, token)| token);
            join_all(held.map(|delivery| delivery.release())).await;
            if !is_worth_retrying(&cause) {
                self.fail(cause);
            }
            return;
        }
        let (count, mut largest) = (fetched.len(), 0);
        let (mut parcels, mut returned, mut failure) = (Vec::new(), Vec::new(), None);
        for (received, token) in fetched {
            // A refused message is passed over only when it comes again, since passing over is slow
            // and most that are refused have expired.
            if self.refused.contains(&received.id()) {
                let is_passed_over = self.supply.pass_over(received.id()).await;
                returned.extend(token.map(|delivery| match is_passed_over {
                    true => delivery.release(),
                    false => delivery.nack(NOT_HERE).into_future(),
                }));
                continue;
            }
            match self.encode(&received) {
                Ok(payload) => {
                    largest = largest.max(payload.len());
                    parcels.push((payload, token));
                }
                Err(refusal) => {
                    let reason = refusal.description.as_deref().unwrap_or_default();
                    returned.extend(token.map(|delivery| delivery.nack(reason).into_future()));
                    failure = Some(refusal).filter(ends_link).or(failure);
                }
            }
        }
        self.batch_size.learn(count, largest);
        self.wire.with(|connection| {
            if let Some(failure) = failure {
                connection.detach(self.to.link, failure);
            }
            for (payload, token) in parcels {
                let unsent = connection.send(self.to.link, payload, token).flatten();
                returned.extend(unsent.map(|delivery| delivery.release()));
            }
        });
        join_all(returned).await;
    }

    fn encode(&self, received: &Received) -> Result<Bytes, Error> {
        let encoded = mapping::encode(received, self.to.source.name(), Kind::of(&self.to.source));
        let payload = encoded.map_err(condition)?;
        match self.to.largest.filter(|largest| payload.len() as u64 > *largest) {
            Some(largest) => {
                let text = format!("a message is past the link's limit of {largest} bytes");
                Err(error(LinkError::MessageSizeExceeded, text))
            }
            None => Ok(payload),
        }
    }

    fn fail(&self, cause: aq_core::Error) {
        let reason = match cause.kind() {
            ErrorKind::NotFound => error(AmqpError::ResourceDeleted, cause),
            ErrorKind::PermissionDenied => condition(cause),
            kind if self.to.limited_to.is_some() => condition(aq_core::Error::new(
                kind,
                "the cause may quote a message, and is not shown",
            )),
            _ => condition(cause),
        };
        self.wire.with(|connection| connection.detach(self.to.link, reason));
    }
}

fn is_undeliverable_here(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Modified(how) if how.undeliverable_here == Some(true))
}

fn ends_link(refusal: &Error) -> bool {
    refusal.condition == LinkError::MessageSizeExceeded.into()
}
