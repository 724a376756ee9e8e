//! A consumer's membership of its group: a task that fetches into the window, and the commits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aq_core::ext::Backoff;
use aq_core::{Error, ErrorKind, Result};
use krafka::KrafkaError;
use krafka::consumer::{
    Consumer, ConsumerRebalanceListener, OffsetAndMetadata, PartitionAssignmentStrategy,
    TopicPartition,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::window::{Commits, Window};
use crate::topic::{Gap, Offsets, Topic, assigned_to};

/// How long a poll lasts, and so how soon a partition that has room again is fetched from.
const POLL: Duration = Duration::from_millis(100);
/// How often a member that gets no records makes sure that it is still the same topic.
const ID_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Member {
    pub(super) topic: Topic,
    topic_id: Mutex<[u8; 16]>,
    /// When the broker last confirmed that id; `None` after a check that failed.
    checked_at: Mutex<Option<Instant>>,
    reader: Consumer,
    pub(super) window: Arc<Mutex<Window>>,
    /// What the next receives must report.
    pub(super) errors: Mutex<VecDeque<Error>>,
    /// Rung at each change to the window or the errors.
    pub(super) changed: Notify,
    /// Keeps an earlier commit from landing after a later one.
    committing: tokio::sync::Mutex<()>,
}

/// Empties the window of the partitions that go to another member.
struct Rebalances(Arc<Mutex<Window>>);

impl ConsumerRebalanceListener for Rebalances {
    async fn on_partitions_assigned(&self, _: &[TopicPartition]) {
        self.0.lock().has_joined = true;
    }

    async fn on_partitions_revoked(&self, partitions: &[TopicPartition]) {
        partitions.iter().for_each(|revoked| self.0.lock().forget(revoked.partition));
    }

    async fn on_partitions_lost(&self, partitions: &[TopicPartition]) {
        self.on_partitions_revoked(partitions).await;
    }
}

impl Member {
    pub(super) async fn new(topic: Topic, topic_id: [u8; 16], group: &str) -> Result<Self> {
        let window = Arc::<Mutex<Window>>::default();
        let building = topic
            .reader(Some(group))
            // Any other takes all partitions away whenever a member comes or goes.
            .partition_assignment_strategy(PartitionAssignmentStrategy::CooperativeSticky)
            // No cap, or what is buffered for one paused partition would stop fetches from all.
            .max_buffered_records(0)
            .rebalance_listener(Rebalances(window.clone()))
            .build();
        let reader = building.await.map_err(|error| topic.failed(error))?;
        reader.subscribe([&topic.name]).await.map_err(|error| topic.failed(error))?;
        let (checked_at, errors, changed, committing) = Default::default();
        Ok(Self {
            topic,
            topic_id: topic_id.into(),
            checked_at,
            reader,
            window,
            errors,
            changed,
            committing,
        })
    }

    pub(super) async fn partitions(&self) -> Vec<i32> {
        assigned_to(&self.reader).await
    }

    /// It polls even while the window is full, or the group would give the member up for dead.
    pub(super) async fn keep_fetching(&self) {
        let mut backoff = Backoff::default();
        loop {
            let fetched = self.fetch().await;
            let has_failed = fetched.is_err();
            if let Err(error) = fetched {
                let mut errors = self.errors.lock();
                errors.retain(|earlier| earlier.kind() != error.kind());
                errors.push_back(error);
            }
            self.changed.notify_waiters();
            if has_failed {
                tokio::time::sleep(backoff.next_pause()).await;
            } else {
                backoff = Backoff::default();
            }
        }
    }

    pub(super) async fn fetch(&self) -> Result<()> {
        let (name, partitions) = (&self.topic.name, self.partitions().await);
        let awaits_confirmation = !self.window.lock().unconfirmed.is_empty();
        let is_full = |partition: &&i32| self.window.lock().is_full(**partition);
        let (paused, open): (Vec<_>, Vec<_>) = if awaits_confirmation {
            (partitions, Vec::new())
        } else {
            partitions.iter().partition(is_full)
        };
        self.reader.pause(name, &paused).await;
        self.reader.resume(name, &open).await;
        let records = match self.reader.poll(POLL).await {
            Ok(records) => records,
            Err(KrafkaError::NoOffset { partitions }) => {
                self.report(self.topic.relocate(&self.reader, partitions).await?);
                Vec::new()
            }
            Err(error) => return Err(self.topic.failed(error)),
        };
        self.window.lock().unconfirmed.extend(records);
        let mut positions = Offsets::new();
        for partition in self.partitions().await {
            positions.extend(self.reader.position(name, partition).await.map(|at| (partition, at)));
        }
        let before = self.window.lock().fetched();
        let is_recent = self.checked_at.lock().is_some_and(|at| at.elapsed() < ID_CHECK);
        if positions != before || !is_recent {
            match self.is_made_anew().await {
                Some(true) => return self.start_over(positions).await,
                Some(false) => {}
                None => return Ok(()),
            }
        }
        self.report(positions.iter().filter_map(|(partition, now)| {
            let at = before.get(partition).filter(|at| *at > now)?;
            Some(self.topic.cut_back(*partition, *at, *now))
        }));
        self.window.lock().confirm(positions);
        Ok(())
    }

    fn report(&self, gaps: impl IntoIterator<Item = Gap>) {
        // Workers and streams log this kind, and go on.
        let error = |gap: Gap| Error::new(ErrorKind::LimitExceeded, gap.text);
        self.errors.lock().extend(gaps.into_iter().map(error));
    }

    /// The client library follows a topic's name to a new topic at the old offsets. This gives `None`
    /// if the broker does not answer.
    async fn is_made_anew(&self) -> Option<bool> {
        let id = self.topic.describe().await.ok().map(|description| description.topic_id);
        *self.checked_at.lock() = id.map(|_| Instant::now());
        id.map(|id| std::mem::replace(&mut *self.topic_id.lock(), id) != id)
    }

    async fn start_over(&self, positions: Offsets) -> Result<()> {
        self.report([self.topic.made_anew()]);
        for partition in positions.into_keys() {
            self.window.lock().forget(partition);
            let seeking = self.reader.seek(&self.topic.name, partition, 0);
            seeking.await.map_err(|error| self.topic.failed(error))?;
        }
        Ok(())
    }

    /// Commits each partition up to its first record that is not done.
    pub(super) async fn commit(&self) -> Result<()> {
        let _turn = self.committing.lock().await;
        let mut offsets = self.window.lock().uncommitted();
        self.keep_epochs(&mut offsets).await?;
        let each = offsets.iter().map(|(partition, (offset, epoch))| {
            let mut commit = OffsetAndMetadata::new(*offset);
            commit.leader_epoch = *epoch;
            (TopicPartition::new(&self.topic.name, *partition), commit)
        });
        if !offsets.is_empty() {
            let committing = self.reader.commit_offsets(Vec::from_iter(each));
            committing.await.map_err(|error| self.topic.failed(error))?;
        }
        self.window.lock().note_committed(&offsets);
        Ok(())
    }

    /// Where this member has read no record, the epoch that the last one committed still holds.
    async fn keep_epochs(&self, offsets: &mut Commits) -> Result<()> {
        let name = self.topic.name.as_str();
        let unknown = offsets.iter().filter(|(_, (_, epoch))| epoch.is_none());
        let unknown = Vec::from_iter(unknown.map(|(partition, _)| (name, *partition)));
        if unknown.is_empty() {
            return Ok(());
        }
        let earlier = self.reader.committed(&unknown).await;
        for ((_, partition), stored) in earlier.map_err(|error| self.topic.failed(error))? {
            if let Some((_, epoch)) = offsets.get_mut(&partition).filter(|it| it.0 >= stored.offset)
            {
                *epoch = Some(stored.leader_epoch).filter(|epoch| *epoch >= 0);
            }
        }
        Ok(())
    }

    pub(super) async fn leave(&self) -> Result<()> {
        let committed = self.commit().await;
        committed.and(self.reader.close().await.map_err(|error| self.topic.failed(error)))
    }
}
