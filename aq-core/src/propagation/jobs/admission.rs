//! One try at storing a source's batch: each message goes to the queue or the rejects, or is dropped.

use std::time::Duration;

use aq_expr::ext::{ReasonKind, judge};
use aq_expr::{Rule, Subject};
use aq_model::ext::headers_mut;
use aq_model::{Error, ErrorKind, Message, Result, name};

use super::intake::Intake;
use super::{Progress, Turn, id_keys};
use crate::bridge::{Arrival, is_refusal};
use crate::engine::base::storable;
use crate::engine::routing;
use crate::engine::send::SendOptions;

/// The property that says why a message is in the queue of rejects.
const REASON: &str = "AQ_RejectReason";
/// The properties of a reject that is kept in parts: a part's number from 1, and how many there are.
const PART: &str = "AQ_RejectPart";
const PARTS: &str = "AQ_RejectParts";

/// Messages by their place in the batch.
type Going = Vec<(usize, Message)>;
type Rejects = Vec<(usize, Error)>;

pub(super) struct Admission<'a> {
    intake: &'a Intake,
    turn: &'a Turn,
    arrivals: &'a [Arrival],
    /// Whether the broker need not send each arrival again.
    done: Vec<bool>,
    /// The places of the arrivals on which the source's rule has failed, and why.
    rule_errors: Vec<(usize, String)>,
}

impl<'a> Admission<'a> {
    pub(super) fn new(intake: &'a Intake, turn: &'a Turn, arrivals: &'a [Arrival]) -> Self {
        Self { intake, turn, arrivals, done: vec![false; arrivals.len()], rule_errors: Vec::new() }
    }

    pub(super) fn into_done(self) -> Vec<bool> {
        self.done
    }

    /// Even after an error, some arrivals may be done.
    pub(super) async fn run(&mut self, rule: Option<&Rule>) -> Result<()> {
        let admitted = self.admit(rule).await;
        // The others are judged again at the next try.
        self.rule_errors.retain(|(place, _)| self.done[*place]);
        if let Some((rule, (_, first))) = rule.zip(self.rule_errors.first()) {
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
        admitted
    }

    async fn admit(&mut self, rule: Option<&Rule>) -> Result<()> {
        let mut rejects = Rejects::new();
        let mut going = self.choose(rule, &mut rejects);
        if id_keys::may_remain(self.turn) {
            self.heed_id_keys(&mut going, &mut rejects).await?;
        }
        let going = self.transform(going, &mut rejects).await?;
        self.enqueue(going, &mut rejects).await?;
        for (place, reason) in rejects {
            let queue = &self.intake.source.rejects;
            let kept = self.set_aside(place, &reason).await;
            let is_new = kept
                .map_err(|error| error.context(format!("queue {queue:?} cannot keep a reject")))?;
            self.finish(place, |all| if is_new { &mut all.rejected } else { &mut all.repeats });
        }
        Ok(())
    }

    fn finish(&mut self, place: usize, counter: impl FnOnce(&mut Progress) -> &mut u64) {
        self.done[place] = true;
        self.turn.progress(|progress| *counter(progress) += 1);
    }

    fn dedup_key(&self, identity: impl std::fmt::Display) -> String {
        format!("source:{}:{identity}", name::fold(&self.intake.name))
    }

    fn choose(&mut self, rule: Option<&Rule>, rejects: &mut Rejects) -> Going {
        let mut going = Going::new();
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
                _ if self.intake.source.is_topic() => self.finish(place, |all| &mut all.skipped),
                _ => rejects.push((place, Error::invalid(why))),
            }
        }
        going
    }

    /// An old key does not tell a repeat from another message with the same id, even if the broker
    /// marks it as a redelivery. So it goes to the rejects, and is neither lost nor doubled.
    async fn heed_id_keys(&self, going: &mut Going, rejects: &mut Rejects) -> Result<()> {
        let (engine, source) = (&self.intake.engine, &self.intake.source);
        for name in [&source.queue, &source.rejects] {
            let queue = match engine.queues.load(None, name).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                queue => queue?,
            };
            let reads =
                going.iter().filter_map(|(place, _)| self.arrivals[*place].read.as_ref().ok());
            let keys: Vec<_> = reads.map(|read| self.dedup_key(read.id())).collect();
            let mut found = id_keys::find(engine, &queue.record, keys).await?.into_iter();
            let text = "it may be a repeat: release 0.1.0 stored a message with the same id";
            let known = going.extract_if(.., |_| found.next() == Some(true));
            rejects.extend(known.map(|(place, _)| (place, Error::invalid(text))));
        }
        Ok(())
    }

    async fn transform(&self, going: Going, rejects: &mut Rejects) -> Result<Going> {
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
        let state = self.intake.engine.queues.load(None, queue).await?;
        // A schema that does not compile is no message's fault.
        state.schema.clone().transpose()?;
        // Messages that are stored together there would become one group.
        let most = if state.record.table.settings.group_by_transaction { 1 } else { usize::MAX };
        while !going.is_empty() {
            let keyed = going.iter().take(most).map(|(place, message)| {
                message.clone().with_dedup_key(self.dedup_key(&self.arrivals[*place].key))
            });
            match self.send(queue, keyed.collect()).await {
                Ok(are_new) => {
                    for ((place, _), is_new) in going.drain(..are_new.len()).zip(are_new) {
                        self.finish(
                            place,
                            |all| if is_new { &mut all.sent } else { &mut all.repeats },
                        );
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
    async fn set_aside(&self, place: usize, reason: &Error) -> Result<bool> {
        let (arrival, queue) = (&self.arrivals[place], &self.intake.source.rejects);
        let reject = |mut message: Message, key: &str| {
            let headers = headers_mut(&mut message);
            (headers.delay, headers.expiration) = (Duration::ZERO, None);
            message.with_property(REASON, storable(reason)).with_dedup_key(self.dedup_key(key))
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
    async fn send(&self, queue: &str, mut messages: Vec<Message>) -> Result<Vec<bool>> {
        messages.iter_mut().for_each(|message| headers_mut(message).buffered = false);
        let is_transformed = self.intake.source.transform.is_some();
        let options = SendOptions { keeps_keys: true, is_transformed, ..SendOptions::default() };
        let sent = self.intake.engine.sender.send(None, queue, messages, &options).await?;
        Ok(sent.iter().map(|one| !one.is_duplicate).collect())
    }
}
