//! One topic, and the questions that producers and consumers ask about it.

use std::collections::BTreeMap;
use std::time::Duration;

use aq_core::{Error, ErrorKind, Result};
use krafka::admin::{
    ConfigResource, DescribeClusterOptions, DescribeConfigsOptions, DescribeTopicsOptions,
    ListOffsetsOptions, OffsetSpec, TopicDescription, TopicPartition,
};
use krafka::consumer::{AutoOffsetReset, Consumer, ConsumerBuilder, IsolationLevel};
use krafka::{Kafka, KrafkaError};

use crate::Cluster;
use crate::errors::translate;

/// Offsets by partition.
pub(crate) type Offsets = BTreeMap<i32, i64>;

/// The bit for READ among a topic's authorised operations.
const READ: i32 = 1 << 3;

pub(crate) struct Topic {
    pub(crate) kafka: Kafka,
    pub(crate) name: String,
    pub(crate) timeout: Duration,
    servers: String,
}

/// Records that a reader can no longer get.
pub(crate) struct Gap {
    /// How many offsets they had, if that is known.
    pub(crate) lost: u64,
    pub(crate) text: String,
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=249).contains(&name.len()) && name.chars().all(is_legal) && !matches!(name, "." | "..")
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name:?} is not a Kafka topic's name, which has up to 249 letters, digits and . _ -"
    )))
}

impl Topic {
    /// Fails unless the topic exists.
    pub(crate) async fn open(cluster: &Cluster, name: &str) -> Result<(Self, TopicDescription)> {
        check_name(name)?;
        let (kafka, servers) = (cluster.connect().await?, cluster.servers.clone());
        let topic = Self { kafka, name: name.to_owned(), timeout: cluster.timeout, servers };
        topic.describe().await.map(|description| (topic, description))
    }

    /// Says in an error which topic it is about.
    pub(crate) fn about(&self, error: Error) -> Error {
        error.context(format!("topic {:?} at {}", self.name, self.servers))
    }

    pub(crate) fn failed(&self, error: KrafkaError) -> Error {
        self.about(translate(error))
    }

    /// Asks a broker, not a cache.
    pub(crate) async fn describe(&self) -> Result<TopicDescription> {
        let options = DescribeTopicsOptions::default().timeout(self.timeout);
        let all = self.kafka.admin().describe_topics([&self.name], options).await;
        let unknown = || KrafkaError::UnknownTopic { topic: self.name.clone() };
        let one = all.and_then(|mut all| all.remove(&self.name).ok_or_else(unknown)?);
        one.map_err(|error| self.failed(error))
    }

    /// The client library only logs a fetch that is not allowed, and tries again.
    pub(crate) fn check_readable(&self, description: &TopicDescription) -> Result<()> {
        if description.authorized_operations.is_some_and(|allowed| allowed & READ == 0) {
            let text = "Kafka's ACLs do not let this user read it";
            return Err(self.about(Error::new(ErrorKind::PermissionDenied, text)));
        }
        Ok(())
    }

    pub(crate) async fn cluster_id(&self) -> Result<String> {
        let options = DescribeClusterOptions::default().timeout(self.timeout);
        let described = self.kafka.admin().describe_cluster(options).await;
        Ok(described.map_err(|error| self.failed(error))?.cluster_id)
    }

    /// The most bytes that the topic takes in a batch, if the user may read its settings.
    pub(crate) async fn largest_batch(&self) -> Option<usize> {
        let (options, admin) = (DescribeConfigsOptions::default(), self.kafka.admin());
        let resource = ConfigResource::topic(&self.name);
        let all = admin.describe_configs([resource], options.timeout(self.timeout)).await.ok()?;
        let settings = all.into_values().next()?.ok()?.into_iter();
        smallest_limit(settings.map(|setting| (setting.name, setting.value)))
    }

    /// Asks the leader of each partition. The latest offset is that before any open transaction.
    pub(crate) async fn offsets(&self, partitions: &[i32], which: OffsetSpec) -> Result<Offsets> {
        let specs =
            partitions.iter().map(|number| (TopicPartition::new(&self.name, *number), which));
        let options = ListOffsetsOptions::default().read_committed(true).timeout(self.timeout);
        let all = self.kafka.admin().list_offsets(specs, options).await;
        let each = all.map_err(|error| self.failed(error))?.into_iter().map(|(at, listed)| {
            let of_partition =
                |error| translate(error).context(format!("partition {}", at.partition));
            Ok((at.partition, listed.map_err(|error| self.about(of_partition(error)))?.offset))
        });
        each.collect()
    }

    /// A reader of committed records, which commits nothing and skips nothing by itself.
    pub(crate) fn reader(&self, group: Option<&str>) -> ConsumerBuilder {
        group
            .map_or_else(|| self.kafka.consumer_without_group(), |group| self.kafka.consumer(group))
            .isolation_level(IsolationLevel::ReadCommitted)
            .auto_offset_reset(AutoOffsetReset::None)
            .enable_auto_commit(false)
            .fetch_max_bytes(8 << 20)
            // A fetch waits for all brokers, so an idle one holds up the others for this long.
            .fetch_max_wait(Duration::from_millis(100))
            .metrics_push(false)
    }

    /// What is lost when a reader that was `at` an offset has to go back to the `end`.
    pub(crate) fn cut_back(&self, partition: i32, at: i64, end: i64) -> Gap {
        let text = format!(
            "partition {partition} of topic {:?} was cut back from offset {at} or later to {end}, so \
             Kafka has lost records that it had confirmed",
            self.name
        );
        Gap { lost: 0, text }
    }

    pub(crate) fn made_anew(&self) -> Gap {
        let text =
            format!("topic {:?} was deleted, with all that was unread, and made anew", self.name);
        Gap { lost: 0, text }
    }

    /// Moves a reader whose offsets Kafka lacks to the nearest that it has, and says what that skips.
    /// It is cancel safe, because nothing waits after the first move.
    pub(crate) async fn relocate(
        &self,
        reader: &Consumer,
        partitions: Vec<(String, i32)>,
    ) -> Result<Vec<Gap>> {
        let partitions = Vec::from_iter(partitions.into_iter().map(|(_, partition)| partition));
        let starts = self.offsets(&partitions, OffsetSpec::Earliest).await?;
        let ends = self.offsets(&partitions, OffsetSpec::Latest).await?;
        let mut gaps = Vec::new();
        for ((partition, start), end) in starts.into_iter().zip(ends.into_values()) {
            let place = format!("partition {partition} of topic {:?}", self.name);
            let next = match reader.fetch_position(&self.name, partition).await {
                None => start,
                Some(at) if at < start => {
                    let text =
                        format!("Kafka dropped offsets {at} to {} of {place} unread", start - 1);
                    gaps.push(Gap { lost: start.abs_diff(at), text });
                    start
                }
                // The caller sees the offset go back, and reports that.
                Some(at) => at.min(end),
            };
            reader.seek(&self.name, partition, next).await.map_err(|error| self.failed(error))?;
        }
        Ok(gaps)
    }
}

pub(crate) fn partitions_of(description: &TopicDescription) -> Vec<i32> {
    description.partitions.iter().map(|described| described.partition).collect()
}

/// The partitions that a reader of one topic has.
pub(crate) async fn assigned_to(reader: &Consumer) -> Vec<i32> {
    reader.assignment().await.into_values().next().unwrap_or_default()
}

/// A batch must also fit in one segment of the log, which before Kafka 4 may be very small.
fn smallest_limit(settings: impl Iterator<Item = (String, Option<String>)>) -> Option<usize> {
    let limits =
        settings.filter(|(name, _)| matches!(&**name, "max.message.bytes" | "segment.bytes"));
    limits.filter_map(|(_, value)| value?.parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_must_fit_both_the_largest_message_and_a_segment() {
        for (message, segment) in [("2000", "5000"), ("5000", "2000")] {
            let settings =
                [("retention.ms", "1"), ("max.message.bytes", message), ("segment.bytes", segment)];
            let settings = settings.map(|(name, value)| (name.into(), Some(value.into())));
            assert_eq!(smallest_limit(settings.into_iter()), Some(2000));
        }
    }
}
