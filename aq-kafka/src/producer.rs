//! Sends messages to a topic, and keeps each partition's order through failures.
//!
//! When a batch has failed for good, the client library goes on to the partition's next batch, which
//! would overtake it. So a send goes in *rounds*. Each hands the library one batch for each partition,
//! which Kafka stores whole or not at all, and a partition whose batch has failed gets no further one.
//! The library splits a batch that is too large for the topic, so batches are kept below that size.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};

use aq_core::ext::{opaque_debug, wait_from_now};
use aq_core::{Error, ErrorKind, Message, MessageId, MessageProducer, Result};
use async_trait::async_trait;
use krafka::Record;
use krafka::producer::{Acks, DeliveryHandle, Producer, murmur2};

use crate::Cluster;
use crate::errors::{refusal, send_failure};
use crate::mapping::encode;
use crate::topic::Topic;

/// The most bytes in a batch, where the topic allows that.
const LARGEST_BATCH: usize = 1 << 20;
/// The most where the topic's limit is not known. Java's client makes batches of this size.
const MODEST_BATCH: usize = 16 << 10;
/// The bytes of a batch beside its records, with room to spare.
const BATCH_HEADER: usize = 128;
/// A broker hangs up on a request of 100 MiB, and gives no verdict.
const LARGEST_RECORD: usize = 96 << 20;

/// Sends to one topic, from [`Cluster::producer`]. A send returns once all replicas that are in sync
/// have its message.
///
/// If `send_all` fails, its error is that of the first message that was not stored. Later messages
/// may have been, but a group only skips a member that was itself refused.
pub struct KafkaProducer {
    topic: Topic,
    producer: Producer,
    /// Whether the user may read the topic's limit on a batch.
    may_read_limit: bool,
    /// Held for a send's rounds, or another's records would join their batches and share their fate.
    rounds: tokio::sync::Mutex<()>,
    /// Counts sends, so that messages without a key go to each partition in turn.
    sends: AtomicUsize,
}

opaque_debug!(KafkaProducer);

/// The records that one partition has yet to get, each with its place in the send.
#[derive(Default)]
struct Lane {
    waiting: VecDeque<(usize, Record)>,
    /// How many of the first must go alone, because one of them is at fault.
    suspects: usize,
}

impl Cluster {
    /// Connects in order to send to a topic, which must exist.
    pub async fn producer(&self, topic: &str) -> Result<KafkaProducer> {
        let (topic, _) = Topic::open(self, topic).await?;
        let building = topic
            .kafka
            .producer()
            .idempotent(true)
            .acks(Acks::All)
            // Only the flush at the end of a round closes a batch.
            .linger(self.timeout / 2)
            .batch_size(2 * LARGEST_BATCH)
            .max_request_size(LARGEST_RECORD)
            .buffer_memory(1 << 30)
            .delivery_timeout(self.timeout)
            .max_block(self.timeout)
            .metrics_push(false)
            .build();
        let producer = building.await.map_err(|error| topic.failed(error))?;
        let may_read_limit = topic.largest_batch().await.is_some();
        let (rounds, sends) = Default::default();
        Ok(KafkaProducer { topic, producer, may_read_limit, rounds, sends })
    }
}

impl KafkaProducer {
    /// Gives the verdict on each message.
    pub(crate) async fn deliver(&self, messages: Vec<(MessageId, Message)>) -> Vec<Result<()>> {
        let mut verdicts = vec![Ok(()); messages.len()];
        let mut lanes = match self.lanes(messages, &mut verdicts).await {
            Ok(lanes) => lanes,
            Err(error) => return vec![Err(error); verdicts.len()],
        };
        let Ok(_rounds) = tokio::time::timeout(self.topic.timeout, self.rounds.lock()).await else {
            let error =
                Error::new(ErrorKind::Unavailable, "earlier sends are still waiting for it");
            return vec![Err(self.topic.about(error)); verdicts.len()];
        };
        // A send that was dropped may have left a batch open.
        self.producer.flush().await.ok();
        while !lanes.is_empty() {
            let (most, mut batches) = (self.batch_bytes(&lanes).await, Vec::new());
            let retries = self.retries();
            for lane in &mut lanes {
                batches.push(self.hand_over(lane, most, &mut verdicts).await);
            }
            // Each record's own outcome has any failure.
            self.producer.flush().await.ok();
            let was_retried = self.retries() > retries;
            for (lane, batch) in lanes.iter_mut().zip(batches) {
                self.settle(lane, batch, was_retried, &mut verdicts).await;
            }
            lanes.retain(|lane| !lane.waiting.is_empty());
        }
        verdicts
    }

    /// How often the library has sent a batch again. It does not say which.
    fn retries(&self) -> u64 {
        self.producer.metrics().producer.retries
    }

    /// The topic's limit is read for each round that needs it, since it may have been lowered.
    async fn batch_bytes(&self, lanes: &[Lane]) -> usize {
        let is_read = self.may_read_limit && lanes.iter().any(|lane| lane.waiting.len() > 1);
        let limit = if is_read { self.topic.largest_batch().await } else { None };
        limit.unwrap_or(MODEST_BATCH).min(LARGEST_BATCH)
    }

    async fn lanes(
        &self,
        messages: Vec<(MessageId, Message)>,
        verdicts: &mut [Result<()>],
    ) -> Result<Vec<Lane>> {
        let partitions = self.producer.partitions_for(&self.topic.name).await;
        let partitions = partitions.map_err(|error| self.topic.failed(error))?;
        let led = Vec::from_iter(partitions.iter().filter(|partition| partition.leader >= 0));
        let turn = self.sends.fetch_add(1, Ordering::Relaxed);
        let for_keyless = led.get(turn % led.len().max(1)).map_or(0, |chosen| chosen.partition);
        let mut lanes = BTreeMap::<i32, Lane>::new();
        for (place, (id, message)) in messages.into_iter().enumerate() {
            match encode(&self.topic.name, id, &message).and_then(check_record) {
                Ok(record) => {
                    let partition =
                        record.key.as_ref().map(|key| partition_of(key, partitions.len()));
                    let partition = partition.unwrap_or(for_keyless);
                    let lane = lanes.entry(partition).or_default();
                    lane.waiting.push_back((place, record.partition(partition)));
                }
                Err(error) => verdicts[place] = Err(error),
            }
        }
        Ok(lanes.into_values().collect())
    }

    /// Gives the library the lane's next batch. Its records stay in the lane until they are settled.
    async fn hand_over(
        &self,
        lane: &mut Lane,
        most: usize,
        verdicts: &mut [Result<()>],
    ) -> Vec<DeliveryHandle> {
        let most = if lane.suspects > 0 { 0 } else { most };
        let (mut batch, mut bytes) = (Vec::new(), BATCH_HEADER);
        while let Some((_, record)) = lane.waiting.get(batch.len()) {
            bytes += record.estimated_size();
            if bytes > most && !batch.is_empty() {
                break;
            }
            match self.producer.enqueue(record.clone()).await {
                Ok(handle) => batch.push(handle),
                Err(error) => lane.give_up_from(batch.len(), &self.topic.failed(error), verdicts),
            }
        }
        batch
    }

    async fn settle(
        &self,
        lane: &mut Lane,
        batch: Vec<DeliveryHandle>,
        was_retried: bool,
        verdicts: &mut [Result<()>],
    ) {
        let (is_alone, mut suspects) = (batch.len() == 1, 0);
        lane.suspects = lane.suspects.saturating_sub(1);
        for handle in batch {
            let verdict = match handle.await.map_err(|error| (refusal(&error), error)) {
                Ok(_) => Ok(()),
                Err((Some(refusal), _)) if is_alone => Err(self.topic.about(refusal)),
                Err((Some(_), _)) => {
                    suspects += 1;
                    continue;
                }
                Err((None, error)) => {
                    let error = self.topic.about(send_failure(error, was_retried));
                    return lane.give_up_from(0, &error, verdicts);
                }
            };
            if let Some((place, _)) = lane.waiting.remove(suspects) {
                verdicts[place] = verdict;
            }
        }
        if suspects > 0 {
            lane.suspects = suspects;
        }
    }
}

impl Lane {
    fn give_up_from(&mut self, first: usize, error: &Error, verdicts: &mut [Result<()>]) {
        self.waiting.drain(first..).for_each(|(place, _)| verdicts[place] = Err(error.clone()));
    }
}

fn check_record(record: Record) -> Result<Record> {
    let fault = match record.validate() {
        Err(error) => error.to_string(),
        Ok(()) if record.estimated_size() > LARGEST_RECORD => "it is over 96 MiB".to_owned(),
        Ok(()) => return Ok(record),
    };
    Err(Error::new(ErrorKind::LimitExceeded, format!("Kafka cannot take the message: {fault}")))
}

/// As Java's client chooses it.
fn partition_of(key: &[u8], partitions: usize) -> i32 {
    let hash = (murmur2(key) & 0x7fff_ffff).cast_signed();
    hash % i32::try_from(partitions.max(1)).unwrap_or(i32::MAX)
}

#[async_trait]
impl MessageProducer for KafkaProducer {
    async fn send(&self, message: Message) -> Result<MessageId> {
        self.send_all(vec![message]).await.map(|ids| ids[0])
    }

    async fn send_all(&self, messages: Vec<Message>) -> Result<Vec<MessageId>> {
        let count = messages.len();
        if let Some(place) = messages.iter().position(|message| !wait_from_now(message).is_zero()) {
            let text = "Kafka cannot delay a message; send it through a queue that forwards there";
            return Err(Error::new(ErrorKind::Unsupported, text).of_message(place, count));
        }
        let ids = Vec::from_iter((0..count).map(|_| MessageId::generate()));
        let verdicts = self.deliver(ids.iter().copied().zip(messages).collect()).await;
        for (place, verdict) in verdicts.into_iter().enumerate() {
            verdict.map_err(|error| error.of_message(place, count))?;
        }
        Ok(ids)
    }
}
