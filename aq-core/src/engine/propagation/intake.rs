//! Moves one source's messages from its broker to a queue.
//!
//! The broker hears that a batch is accepted only after the commit. What it sends again after a
//! failure has the same deduplication keys, so two runners at once do no harm either.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Links;
use crate::admin::{LinkRecord, SourceRecord};
use crate::bridge::{Arrival, Inlet, Subscription, is_refusal};
use crate::engine::lease::storable;
use crate::engine::runner::Turn;
use crate::engine::send::check_accepts_messages;
use crate::engine::{Engine, SendOptions};
use crate::expr::{Rule, Subject};
use crate::{Error, Message, Result, name};

/// The property that says why a message is in the queue of rejects.
const REASON: &str = "AQ_RejectReason";
/// How long a failing runner waits for the broker to take its messages back.
const FAREWELL: Duration = Duration::from_secs(3);

pub(in crate::engine) struct Intake {
    pub(in crate::engine) engine: Arc<Engine>,
    pub(in crate::engine) links: Arc<Links>,
    pub(in crate::engine) name: String,
    pub(in crate::engine) source: SourceRecord,
    pub(in crate::engine) stop: CancellationToken,
}

type Rejects<'a> = Vec<(&'a Arrival, Error)>;
/// The arrivals that the broker need not send again.
type Done<'a> = Vec<&'a Arrival>;

impl Intake {
    pub(in crate::engine) async fn run(self) {
        let mut failures = 0_u32;
        while !self.stop.is_cancelled() {
            let pause = match self.serve(&mut failures).await {
                Ok(()) => self.engine.config.tick(),
                Err(error) => {
                    tracing::warn!(%error, source = self.name, "a source failed, and will try again");
                    failures = failures.saturating_add(1);
                    self.engine.pause_after(failures)
                }
            };
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn serve(&self, failures: &mut u32) -> Result<()> {
        let taking = async {
            let queue = self.engine.load_queue(None, &self.source.queue).await?;
            Turn::take(&self.engine, &queue.record, self.source.checkpoint()).await
        };
        let taken = self.stop.run_until_cancelled(taking).await.transpose()?;
        let Some(turn) = taken.flatten() else { return Ok(()) };
        let mut inlet = None;
        let work = async {
            match self.stop.run_until_cancelled(self.connect()).await.transpose()? {
                Some(opened) => self.take_in(&mut **inlet.insert(opened), &turn, failures).await,
                None => Ok(()),
            }
        };
        let result = turn.hold(&self.stop, work).await;
        if let Some(inlet) = inlet {
            timeout(FAREWELL, inlet.close()).await.ok();
        }
        result
    }

    async fn connect(&self) -> Result<Box<dyn Inlet>> {
        let (engine, source) = (&self.engine, &self.source);
        check_accepts_messages(&*engine.load_queue(None, &source.queue).await?)?;
        let catalog = engine.store.catalog(None, Some(&[name::fold(&source.link)])).await?;
        let link: LinkRecord = LinkRecord::named(&catalog, &source.link)?.parse()?;
        let subscription = Subscription {
            client_id: format!("aq-{}", source.id),
            name: self.name.clone(),
            selector: source.selector.clone(),
        };
        let connecting = async {
            let remote = link.remote(&engine.config, &source.address).await?;
            self.links.connector()?.inlet(&remote, &subscription).await
        };
        connecting.await.map_err(|error| error.context(format!("link {:?}", source.link)))
    }

    async fn take_in(&self, inlet: &mut dyn Inlet, turn: &Turn, failures: &mut u32) -> Result<()> {
        let limits = self.engine.config.limits.for_stored();
        let rule = self.source.rule.as_deref().map(|rule| Rule::parse(rule, &limits));
        let rule = rule.transpose()?;
        // When the status is next stored, if it has changed.
        let soon = || Some(Instant::now() + self.engine.config.tick());
        let mut due = soon();
        loop {
            let arrivals = tokio::select! {
                biased;
                () = self.stop.cancelled() => return Ok(()),
                Some(()) = OptionFuture::from(due.map(sleep_until)) => {
                    turn.progress(|progress| progress.failures = 0);
                    (due, *failures) = (None, 0);
                    turn.save().await?;
                    continue;
                }
                arrivals = inlet.receive() => arrivals?,
            };
            turn.confirm().await?;
            let mut done = Done::new();
            if let Err(error) = self.store(&arrivals, rule.as_ref(), turn, &mut done).await {
                // Those without a key would be stored again on every try.
                let is_done = |one: &Arrival| done.iter().any(|done| std::ptr::eq(*done, one));
                let stored: Vec<bool> = arrivals.iter().map(is_done).collect();
                timeout(FAREWELL, inlet.accept(&stored)).await.ok();
                return Err(error);
            }
            let now = turn.now();
            turn.progress(|progress| progress.note_success(now));
            (due, *failures) = (due.or_else(soon), 0);
            inlet.accept(&vec![true; arrivals.len()]).await?;
        }
    }

    async fn store<'a>(
        &self,
        arrivals: &'a [Arrival],
        rule: Option<&Rule>,
        turn: &Turn,
        done: &mut Done<'a>,
    ) -> Result<()> {
        let (mut wanted, mut messages, mut rejects) = (Vec::new(), Vec::new(), Rejects::new());
        let mut skipped = 0;
        for arrival in arrivals {
            match &arrival.read {
                Ok(read) if rule.is_none_or(|rule| rule.matches(&Subject::received(read))) => {
                    wanted.push(arrival);
                    messages.push(read.message.clone());
                }
                // This copy was made for the source alone.
                Ok(_) if self.source.is_topic() => skipped += 1,
                Ok(_) => rejects.push((arrival, Error::invalid("it does not match the rule"))),
                Err(error) => rejects.push((arrival, error.clone())),
            }
        }
        let results = match &self.source.transform {
            Some(name) => self.engine.transform(name).await?.apply_all(messages).await?,
            None => messages.into_iter().map(Ok).collect(),
        };
        if results.len() != wanted.len() {
            return Err(crate::store::unsupported(&"a transformation that leaves messages out"));
        }
        let mut going = Vec::new();
        for (arrival, result) in wanted.into_iter().zip(results) {
            match result {
                Ok(message) => going.push((arrival, message)),
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) => rejects.push((arrival, error)),
            }
        }
        let (sent, repeats) = self.enqueue(&self.source.queue, going, &mut rejects, done).await?;
        turn.progress(|progress| {
            progress.sent += sent;
            progress.repeats += repeats;
        });
        let (rejected, repeats) = self.set_aside(rejects, done).await?;
        turn.progress(|progress| {
            progress.rejected += rejected;
            progress.repeats += repeats;
            progress.skipped += skipped;
        });
        Ok(())
    }

    /// Keeps each message as it came or, if not even that can be stored, as its encoding.
    async fn set_aside<'a>(&self, rejects: Rejects<'a>, done: &mut Done<'a>) -> Result<(u64, u64)> {
        let (queue, mut counts) = (&self.source.rejects, (0, 0));
        for (arrival, reason) in rejects {
            let read = arrival.read.iter().map(|read| read.message.clone());
            let mut refusals = Rejects::new();
            for mut message in read.chain([Message::bytes(arrival.encoded.clone())]) {
                (message.headers.delay, message.headers.expiration) = (Duration::ZERO, None);
                let message = message.with_property(REASON, storable(&reason));
                refusals.clear();
                let (stored, repeats) =
                    self.enqueue(queue, vec![(arrival, message)], &mut refusals, done).await?;
                counts = (counts.0 + stored, counts.1 + repeats);
                if refusals.is_empty() {
                    break;
                }
            }
            if let Some((_, error)) = refusals.pop() {
                return Err(error.context(format!("queue {queue:?} cannot keep a reject")));
            }
        }
        Ok(counts)
    }

    /// Stores all that the queue takes, and gives how many were new and how many were repeats.
    async fn enqueue<'a>(
        &self,
        queue: &str,
        mut going: Vec<(&'a Arrival, Message)>,
        refused: &mut Rejects<'a>,
        done: &mut Done<'a>,
    ) -> Result<(u64, u64)> {
        let state = self.engine.load_queue(None, queue).await?;
        // That is no message's fault.
        state.schema.clone().transpose()?;
        // Messages that are stored together there would become one group.
        let most = if state.record.table.settings.group_by_transaction { 1 } else { usize::MAX };
        for (arrival, message) in &mut going {
            let key = arrival.key.map(|key| format!("source:{}:{key}", name::fold(&self.name)));
            (message.headers.dedup_key, message.headers.buffered) = (key, false);
        }
        let options = SendOptions { is_from_jms: true, ..SendOptions::default() };
        let (mut stored, mut repeats) = (0, 0);
        while !going.is_empty() {
            let messages = going.iter().take(most).map(|(_, message)| message.clone()).collect();
            match self.engine.send(None, queue, messages, &options).await {
                Ok(sent) => {
                    let new = sent.iter().filter(|one| !one.is_duplicate).count();
                    (stored, repeats) = (stored + new as u64, repeats + (sent.len() - new) as u64);
                    done.extend(going.drain(..sent.len()).map(|(arrival, _)| arrival));
                }
                Err(error) => match error.index().filter(|_| is_refusal(&error)) {
                    Some(index) => refused.push((going.remove(index).0, error)),
                    None => return Err(error),
                },
            }
        }
        Ok((stored, repeats))
    }
}
