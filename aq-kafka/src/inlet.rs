//! A source's reader of all partitions of a topic.
//!
//! It joins no consumer group and commits nothing at Kafka. Its offsets are the source's position,
//! which the runner commits with the messages.
//!
//! The client library sits out a broker that is away, follows a topic's name to a new topic at the old
//! offsets, and moves an offset that is past the end back to it, all in silence. So the reader asks
//! for the topic's id before it gives any batch, reports an offset that goes back, and while it is idle
//! checks that each partition's leader answers. It also looks for cuts (`cuts.rs`).

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use aq_core::connector::{Arrival, Fetched, Inlet, Subscription};
use aq_core::{BodyKind, Error, ErrorKind, Result};
use async_trait::async_trait;
use krafka::admin::{OffsetSpec, TopicDescription};
use krafka::consumer::Consumer;
use krafka::{ConsumerRecord, KrafkaError};
use serde::{Deserialize, Serialize};

use crate::Cluster;
use crate::cuts::LastEpoch;
use crate::mapping::{as_bytes, decode, fingerprint};
use crate::topic::{Gap, Offsets, Topic, assigned_to, partitions_of};

/// How often an idle reader looks for new partitions and failed brokers.
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// The text of a source's position is this, as JSON.
#[derive(Serialize, Deserialize)]
struct Position {
    cluster: String,
    topic_id: [u8; 16],
    /// The next offset to read in each partition.
    offsets: Offsets,
    /// For each partition that has given a record.
    epochs: BTreeMap<i32, LastEpoch>,
}

pub(crate) struct Inbound {
    topic: Topic,
    reader: Consumer,
    payload: Option<BodyKind>,
    /// As of the last batch that was given, and with any partitions that were found since.
    position: Position,
    /// For each partition, the leader's epoch under which `position` was last checked for a cut.
    checked_epochs: BTreeMap<i32, i32>,
    /// Whether the runner has yet to get `position`.
    has_moved: bool,
    /// What is read but not yet given, which a dropped `receive` must not lose.
    records: Vec<ConsumerRecord>,
    gaps: Vec<Gap>,
}

impl Inbound {
    pub(crate) async fn open(
        cluster: &Cluster,
        name: &str,
        subscription: &Subscription,
    ) -> Result<Self> {
        let (topic, description) = Topic::open(cluster, name).await?;
        topic.check_readable(&description)?;
        let (cluster, topic_id) = (topic.cluster_id().await?, description.topic_id);
        let stored = subscription.position.as_deref().map(serde_json::from_str::<Position>);
        let unreadable = |_| Error::invalid("the source's position is not one at Kafka");
        let (mut stored, mut gaps) = (stored.transpose().map_err(unreadable)?, Vec::new());
        if stored.as_ref().is_some_and(|stored| stored.cluster != cluster) {
            let text = "the source's offsets are those of another cluster";
            let advice = "mend the link, or add a new source to read this cluster from its start";
            return Err(topic.about(Error::invalid(text)).with_advice(advice));
        }
        if stored.take_if(|stored| stored.topic_id != topic_id).is_some() {
            gaps.push(topic.made_anew());
        }
        let has_moved = stored.is_none();
        let epochs = stored.as_mut().map(|stored| take(&mut stored.epochs)).unwrap_or_default();
        let offsets = match stored {
            Some(stored) => stored.offsets,
            // What Kafka dropped before the source began is no loss to it.
            None if gaps.is_empty() => {
                topic.offsets(&partitions_of(&description), OffsetSpec::Earliest).await?
            }
            None => Offsets::new(),
        };
        let limit = i32::try_from(subscription.batch_limit).unwrap_or(i32::MAX);
        let building =
            topic.reader(None).max_poll_records(limit).max_buffered_records(20_000).build();
        let reader = building.await.map_err(|error| topic.failed(error))?;
        let mut inbound = Self {
            topic,
            reader,
            payload: subscription.payload,
            position: Position { cluster, topic_id, offsets, epochs },
            checked_epochs: BTreeMap::new(),
            has_moved,
            records: Vec::new(),
            gaps,
        };
        inbound.assign(partitions_of(&description), &[]).await?;
        Ok(inbound)
    }

    /// Reads these partitions from now on. Those that are `under_way` keep their place.
    async fn assign(&mut self, partitions: Vec<i32>, under_way: &[i32]) -> Result<()> {
        let (topic, offsets) = (&self.topic, &mut self.position.offsets);
        let failed = |error| topic.failed(error);
        self.reader.assign(&topic.name, partitions.clone()).await.map_err(failed)?;
        for partition in partitions.into_iter().filter(|number| !under_way.contains(number)) {
            // A new partition is read from 0, so that what it has already dropped shows as a gap.
            let offset = *offsets.entry(partition).or_default();
            self.reader.seek(&topic.name, partition, offset).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Makes sure that it is still the same topic, and takes on its new partitions.
    async fn check_topic(&mut self) -> Result<TopicDescription> {
        let description = self.topic.describe().await?;
        if description.topic_id != self.position.topic_id {
            let text = "it was deleted and made anew";
            return Err(self.topic.about(Error::new(ErrorKind::NotFound, text)));
        }
        self.topic.check_readable(&description)?;
        let under_way = assigned_to(&self.reader).await;
        let partitions = partitions_of(&description);
        if partitions.len() > under_way.len() {
            self.assign(partitions, &under_way).await?;
        }
        Ok(description)
    }

    /// Goes back in each partition whose new leader lacks some of what was read.
    async fn heed_cuts(&mut self, description: &TopicDescription) -> Result<()> {
        // A partition without a leader must not keep the others from being read.
        let led = description.partitions.iter().filter(|described| described.leader.is_some());
        let described = led.map(|described| (described.partition, described.leader_epoch));
        // The broker that has described the topic may not know of an election yet.
        let fetched = self.records.iter().map(|record| (record.partition, record.leader_epoch));
        let mut newest = self.checked_epochs.clone();
        for (partition, epoch) in described.chain(fetched) {
            let known = newest.entry(partition).or_insert(-1);
            *known = epoch.unwrap_or(-1).max(*known);
        }
        let mut unchecked = self.position.epochs.clone();
        unchecked.retain(|partition, _| newest.get(partition) > self.checked_epochs.get(partition));
        for (partition, end) in self.topic.ends_of_epochs(&unchecked).await? {
            let Some(at) = self.position.offsets.get_mut(&partition).filter(|at| **at > end) else {
                continue;
            };
            let seeking = self.reader.seek(&self.topic.name, partition, end);
            seeking.await.map_err(|error| self.topic.failed(error))?;
            self.records.retain(|record| record.partition != partition);
            let from = std::mem::replace(at, end);
            self.has_moved = true;
            // Past the last record lie only aborted ones and markers, which a later leader may have written.
            if self.position.epochs.get_mut(&partition).is_some_and(|last| last.cut_to(end)) {
                self.gaps.push(self.topic.cut_back(partition, from, end));
            }
        }
        self.checked_epochs = newest;
        Ok(())
    }

    async fn poll(&mut self) -> Result<()> {
        match self.reader.poll(IDLE_CHECK).await {
            Ok(records) => self.records = records,
            Err(KrafkaError::NoOffset { partitions }) => {
                self.check_topic().await?;
                self.gaps.extend(self.topic.relocate(&self.reader, partitions).await?);
            }
            Err(error) => return Err(self.topic.failed(error)),
        }
        Ok(())
    }

    /// The reader's offsets also pass aborted records and the markers of transactions.
    async fn note_offsets(&mut self) {
        for (partition, offset) in &mut self.position.offsets {
            let now = self.reader.position(&self.topic.name, *partition).await.unwrap_or(*offset);
            if now < *offset {
                self.gaps.push(self.topic.cut_back(*partition, *offset, now));
                self.position.epochs.get_mut(partition).map(|last| last.cut_to(now));
            }
            self.has_moved |= std::mem::replace(offset, now) != now;
        }
    }

    fn take_batch(&mut self) -> Result<Fetched> {
        for record in &self.records {
            self.position.epochs.entry(record.partition).or_default().note(record);
        }
        let position = serde_json::to_string(&self.position)
            .map_err(|error| Error::new(ErrorKind::Storage, error.to_string()))?;
        let arrive = |record: ConsumerRecord| {
            let (read, fingerprint) = (decode(&record, self.payload), fingerprint(&record));
            Arrival::new(as_bytes(&record), Ok(read), fingerprint)
        };
        let arrivals = Vec::from_iter(take(&mut self.records).into_iter().map(arrive));
        let batch = Fetched::from(arrivals).up_to(position);
        self.has_moved = false;
        Ok(self.gaps.drain(..).fold(batch, |batch, gap| batch.after_gap(gap.lost, gap.text)))
    }
}

#[async_trait]
impl Inlet for Inbound {
    async fn receive(&mut self) -> Result<Fetched> {
        loop {
            if self.records.is_empty() && !self.has_moved {
                self.poll().await?;
            }
            let description = self.check_topic().await?;
            self.heed_cuts(&description).await?;
            self.note_offsets().await;
            if self.has_moved || !self.records.is_empty() {
                return self.take_batch();
            }
            self.topic.offsets(&partitions_of(&description), OffsetSpec::Latest).await?;
        }
    }

    async fn accept(&mut self, _: &[bool]) -> Result<()> {
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.reader.close().await.map_err(|error| self.topic.failed(error))
    }
}
