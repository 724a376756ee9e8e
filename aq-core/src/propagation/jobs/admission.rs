//! One try at storing a source's batch: each message goes to the queue or the rejects, or is dropped.

use std::time::Duration;

use aq_expr::Subject;
use aq_expr::ext::{ReasonKind, judge};
use aq_model::ext::headers_mut;
use aq_model::{Error, ErrorKind, Message, Result};

use super::intake::{Intake, Terms};
use super::position::Position;
use super::{Progress, Turn, id_keys};
use crate::connector::{Arrival, is_refusal};
use crate::engine::base::storable;
use crate::engine::routing;
use crate::engine::send::SendOptions;
use crate::engine::transactions::OwnTransaction;

/// The property that says why a message is in the queue of rejects.
const REASON: &str = "AQ_RejectReason";
/// The properties of a reject that is kept in parts: a part's number from 1, and how many there are.
const PART: &str = "AQ_RejectPart";
const PARTS: &str = "AQ_RejectParts";

/// Messages by their place in the batch.
type Going = Vec<(usize, Message)>;
type Rejects = Vec<(usize, Error)>;

/// Picks the counter for what has become of an arrival.
type Counter = fn(&mut Progress) -> &mut u64;

pub(super) struct Admission<'a> {
    intake: &'a Intake,
    terms: &'a Terms,
    turn: &'a Turn,
    arrivals: &'a [Arrival],
    /// Set for each arrival that the broker need not send again.
    fates: Vec<Option<Counter>>,
    /// The places of the arrivals on which the source's rule has failed, and why.
    rule_errors: Vec<(usize, String)>,
    /// The transaction of a batch with a position. Without one, each send commits by itself.
    tx: Option<OwnTransaction>,
}

impl<'a> Admission<'a> {
    pub(super) fn new(
        intake: &'a Intake,
        terms: &'a Terms,
        turn: &'a Turn,
        arrivals: &'a [Arrival],
    ) -> Self {
        let fates = vec![None; arrivals.len()];
        Self { intake, terms, turn, arrivals, fates, rule_errors: Vec::new(), tx: None }
    }

    pub(super) fn done(&self) -> Vec<bool> {
        self.fates.iter().map(Option::is_some).collect()
    }

    /// Even after an error, some arrivals may be done.
    pub(super) async fn run(&mut self) -> Result<()> {
        let (going, rejects) = self.sort().await.inspect_err(|_| self.fates.fill(None))?;
        let stored = self.store(going, rejects).await;
        self.count().await?;
        stored
    }

    /// Commits all the arrivals together with `position`, or none.
    pub(super) async fn run_with_position(mut self, position: &mut Position) -> Result<()> {
        let (Intake { engine, source, .. }, (going, rejects)) = (self.intake, self.sort().await?);
        let tx =
            self.tx.insert(OwnTransaction::begin(&engine.leases, Some(&position.queue)).await?);
        // First, so that a runner with the same batch waits here and then fails.
        position.write(engine, tx.connection_mut()).await?;
        let stored = self.store(going, rejects).await;
        if let Some(tx) = self.tx.take() {
            tx.end(stored.as_ref().err().map(Error::to_string)).await?;
        }
        stored?;
        for name in [&source.queue, &source.rejects] {
            if let Ok(cached) = engine.queues.cached(None, name).await {
                engine.signals.wake(cached.queue.record.id);
            }
        }
        self.count().await
    }

    /// Adds the arrivals that are done to the source's counters.
    async fn count(&mut self) -> Result<()> {
        self.turn.progress(|progress| {
            self.fates.iter().flatten().for_each(|counter| *counter(progress) += 1);
        });
        // The others are judged again at the next try.
        self.rule_errors.retain(|(place, _)| self.fates[*place].is_some());
        if let Some((rule, (_, first))) = self.terms.rule.as_ref().zip(self.rule_errors.first()) {
            let (Intake { engine, name, source, .. }, failed) =
                (self.intake, self.rule_errors.len());
            tracing::warn!(
                source = name,
                failed,
                first,
                "a source's rule failed on part of a batch"
            );
            let misses = vec![routing::source_error(name, rule); failed];
            let queue = engine.queues.cached(None, &source.queue).await?.queue;
            engine.sender.count_misses(None, &queue.record, &misses).await;
        }
        Ok(())
    }

    /// Applies the rule and the transformation.
    async fn sort(&mut self) -> Result<(Going, Rejects)> {
        let mut rejects = Rejects::new();
        let mut going = self.choose(&mut rejects);
        if id_keys::may_remain(self.turn) {
            self.heed_id_keys(&mut going, &mut rejects).await?;
        }
        Ok((self.transform(going, &mut rejects).await?, rejects))
    }

    async fn store(&mut self, going: Going, mut rejects: Rejects) -> Result<()> {
        self.enqueue(going, &mut rejects).await?;
        for (place, reason) in rejects {
            let queue = &self.intake.source.rejects;
            let kept = self.set_aside(place, &reason).await;
            let is_new = kept
                .map_err(|error| error.context(format!("queue {queue:?} cannot keep a reject")))?;
            self.finish_stored(place, is_new, |all| &mut all.rejected);
        }
        Ok(())
    }

    fn finish_stored(&mut self, place: usize, is_new: bool, counter: Counter) {
        self.fates[place] = Some(if is_new { counter } else { |all| &mut all.repeats });
    }

    fn choose(&mut self, rejects: &mut Rejects) -> Going {
        let (mut going, rule) = (Going::new(), self.terms.rule.as_ref());
        for (place, arrival) in self.arrivals.iter().enumerate() {
            let read = match &arrival.read {
                Ok(read) => read,
                Err(error) => {
                    rejects.push((place, error.clone()));
                    continue;
                }
            };
            let (truth, reason) =
                rule.map_or((Some(true), None), |rule| judge(rule, &Subject::received(read)));
            let mut why = "it does not match the rule".to_owned();
            if let Some(reason) = reason {
                why += &format!(": {}", reason.text);
                if reason.kind != ReasonKind::Misplaced {
                    self.rule_errors.push((place, reason.text));
                }
            }
            match truth {
                Some(true) => going.push((place, Message::clone(read))),
                // A topic's copy was made for the source alone.
                _ if self.terms.is_topic => self.fates[place] = Some(|all| &mut all.skipped),
                _ => rejects.push((place, Error::invalid(why))),
            }
        }
        going
    }

    /// An old key does not tell a repeat from another message with the same id, even if the broker
    /// marks it as a redelivery. So it goes to the rejects, and is neither lost nor doubled.
    async fn heed_id_keys(&mut self, going: &mut Going, rejects: &mut Rejects) -> Result<()> {
        let (engine, source) = (&self.intake.engine, &self.intake.source);
        for name in [&source.queue, &source.rejects] {
            let queue = match engine.queues.load(None, name).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                queue => queue?,
            };
            let reads =
                going.iter().filter_map(|(place, _)| self.arrivals[*place].read.as_ref().ok());
            let keys: Vec<_> = reads.map(|read| self.intake.dedup_key(read.id())).collect();
            let mut found = id_keys::find(engine, &queue.record, keys).await?.into_iter();
            let text = "it may be a repeat: release 0.1.0 stored a message with the same id";
            let known = going.extract_if(.., |_| found.next() == Some(true));
            rejects.extend(known.map(|(place, _)| (place, Error::invalid(text))));
        }
        Ok(())
    }

    async fn transform(&mut self, going: Going, rejects: &mut Rejects) -> Result<Going> {
        let Some(name) = &self.intake.source.transform else { return Ok(going) };
        let (places, messages): (Vec<_>, Vec<_>) = going.into_iter().unzip();
        let results = self.intake.engine.transforms.named(name).await?.apply_all(messages).await?;
        let mut going = Going::new();
        for (place, result) in places.into_iter().zip(results) {
            match result {
                Ok(message) => going.push((place, message)),
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) => rejects.push((place, error)),
            }
        }
        Ok(going)
    }

    /// Stores all that the source's queue takes.
    async fn enqueue(&mut self, mut going: Going, rejects: &mut Rejects) -> Result<()> {
        let queue = &self.intake.source.queue;
        let state = self
            .intake
            .engine
            .queues
            .load(self.tx.as_mut().map(OwnTransaction::connection_mut), queue)
            .await?;
        // A schema that does not compile is no message's fault.
        state.schema.clone().transpose()?;
        // Messages that are stored together there would become one group.
        let most = if state.record.table.settings.group_by_transaction { 1 } else { usize::MAX };
        while !going.is_empty() {
            let keyed = going.iter().take(most).map(|(place, message)| {
                match &self.arrivals[*place] {
                    // The position keeps it from coming again, and a key would cost a row.
                    Arrival { has_fingerprint: false, .. } if self.tx.is_some() => message.clone(),
                    Arrival { key, .. } => {
                        message.clone().with_dedup_key(self.intake.dedup_key(key))
                    }
                }
            });
            let keyed = keyed.collect();
            match self.send(queue, keyed).await {
                Ok(are_new) => {
                    for ((place, _), is_new) in going.drain(..are_new.len()).zip(are_new) {
                        self.finish_stored(place, is_new, |all| &mut all.sent);
                    }
                }
                Err(error) => match error.index().filter(|_| is_refusal(&error)) {
                    Some(index) => rejects.push((going.remove(index).0, error)),
                    None => return Err(error),
                },
            }
        }
        Ok(())
    }

    /// Keeps a message as it came or, if not even that can be stored, as its encoding. Gives whether
    /// the rejects did not have it yet.
    async fn set_aside(&mut self, place: usize, reason: &Error) -> Result<bool> {
        let (arrival, queue) = (&self.arrivals[place], &self.intake.source.rejects);
        let intake = self.intake;
        let reject = |mut message: Message, key: &str| {
            let headers = headers_mut(&mut message);
            (headers.delay, headers.expiration) = (Duration::ZERO, None);
            message.with_property(REASON, storable(reason)).with_dedup_key(intake.dedup_key(key))
        };
        if let Ok(read) = &arrival.read {
            match self.send(queue, vec![reject(Message::clone(read), &arrival.key)]).await {
                Err(error) if is_refusal(&error) => {}
                sent => return Ok(sent?.contains(&true)),
            }
        }
        let (encoded, most) =
            (&arrival.encoded, self.intake.engine.config.limits.body_bytes.max(1));
        if encoded.len() <= most {
            let whole = reject(Message::bytes(encoded.clone()), &arrival.key);
            return Ok(self.send(queue, vec![whole]).await?.contains(&true));
        }
        let count = i64::try_from(encoded.len().div_ceil(most)).unwrap_or(i64::MAX);
        let mut is_new = false;
        for (number, bytes) in (1_i64..).zip(encoded.chunks(most)) {
            let part = Message::bytes(encoded.slice_ref(bytes)).with_correlation(&arrival.key);
            let part = part.with_property(PART, number).with_property(PARTS, count);
            let part = reject(part, &format!("{}:{number}/{count}", arrival.key));
            is_new = self.send(queue, vec![part]).await?.contains(&true);
        }
        Ok(is_new)
    }

    /// Gives for each message whether it was new.
    async fn send(&mut self, queue: &str, mut messages: Vec<Message>) -> Result<Vec<bool>> {
        messages.iter_mut().for_each(|message| headers_mut(message).buffered = false);
        let is_transformed = self.intake.source.transform.is_some();
        let options = SendOptions { keeps_keys: true, is_transformed, ..SendOptions::default() };
        let tx = self.tx.as_mut().map(OwnTransaction::connection_mut);
        let sent = self.intake.engine.sender.send(tx, queue, messages, &options).await?;
        Ok(sent.iter().map(|one| !one.is_duplicate).collect())
    }
}
