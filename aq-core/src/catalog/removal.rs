//! What removing a queue, a queue table or a subscriber would delete, and the removal that refuses
//! to delete any message.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use aq_model::{ErrorKind, Result, name};
use aq_store::{Catalog, Change, Direction, QueueRecord, counted};

use super::subscribers::subscribable;
use super::{queues, tables};
use crate::admin::Admin;
use crate::engine::queues::not_a_subscriber;

/// The pause between tries to remove a subscriber, each of which may hold up its queue's senders.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Something that can hold messages, and is to be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal<'a> {
    /// A queue, as by [`Admin::drop_queue`].
    Queue(&'a str),
    /// A queue table, as by [`Admin::drop_table`].
    Table(&'a str),
    /// A subscriber, as by [`Admin::remove_subscriber`].
    Subscriber {
        /// Its queue.
        queue: &'a str,
        /// Its name.
        name: &'a str,
    },
}

impl fmt::Display for Removal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) => write!(f, "queue {name:?}"),
            Self::Table(name) => write!(f, "queue table {name:?}"),
            Self::Subscriber { queue, name } => write!(f, "subscriber {name:?} of queue {queue:?}"),
        }
    }
}

/// The messages that a [`Removal`] would delete. It displays as `2 pending messages and 1 dead letter`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// Those that are ready, waiting or in flight.
    pub pending: u64,
    /// Dead letters.
    pub dead: u64,
    /// Those that are consumed, and kept for the retention time.
    pub retained: u64,
}

impl Losses {
    /// How many in all.
    pub fn total(&self) -> u64 {
        self.pending + self.dead + self.retained
    }
}

impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [
            (self.pending, "pending message"),
            (self.dead, "dead letter"),
            (self.retained, "retained message"),
        ];
        let present = kinds.into_iter().filter(|(count, _)| *count > 0);
        let words: Vec<_> = present.map(|(count, what)| counted(count, what)).collect();
        match words.split_last() {
            None => f.write_str("no messages"),
            Some((only, [])) => f.write_str(only),
            Some((last, others)) => write!(f, "{} and {last}", others.join(", ")),
        }
    }
}

impl Admin {
    /// Counts the messages that a removal would delete. A subscriber's dead letters and retained
    /// messages stay with its queue, so they are not among them.
    pub async fn losses(&self, removal: Removal<'_>) -> Result<Losses> {
        let catalog = self.read(None).await?;
        match removal {
            Removal::Queue(name) => {
                name::queue_key(name)?;
                let queue = catalog.queue(name)?;
                match queues::takes_its_table_along(&catalog, queue) {
                    true => self.losses_in(catalog.queues_in(&queue.table).collect()).await,
                    false => self.losses_in(vec![queue]).await,
                }
            }
            Removal::Table(name) => {
                name::key("queue table", name)?;
                self.losses_in(catalog.queues_in(catalog.table(name)?).collect()).await
            }
            Removal::Subscriber { queue, name } => {
                name::key("subscriber", name).and(name::queue_key(queue))?;
                let queue = subscribable(&catalog, queue)?;
                let missing = || not_a_subscriber(name, &queue.name);
                let name = &queue.find_subscriber(name).ok_or_else(missing)?.name;
                let stats = self.stats(&queue.name).await?;
                Ok(Losses {
                    pending: stats.consumers.get(name).map_or(0, aq_store::Stats::pending),
                    ..Losses::default()
                })
            }
        }
    }

    /// Makes a removal unless it would delete messages. Then it changes nothing, and gives them.
    ///
    /// A queue must be stopped, and a table must have only exception queues left. A subscriber's
    /// queue keeps running. The call waits for open transactions that have sent to the queue.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let admin = aq.admin();
    /// # admin.create_queue("jobs").await?;
    /// aq.queue("jobs").enqueue("sweep").await?;
    /// admin.stop_queue("jobs", Direction::Both).await?;
    /// let refused = admin.remove_if_empty(Removal::Queue("jobs")).await?;
    /// assert_eq!(refused.unwrap_err().to_string(), "1 pending message");
    /// # Ok(()) }
    /// ```
    pub async fn remove_if_empty(&self, removal: Removal<'_>) -> Result<Result<(), Losses>> {
        match removal {
            Removal::Queue(name) => {
                // What an open transaction has sent can be counted only once that has ended.
                self.wait_until_idle(&self.droppable_queue(name).await?, Direction::Both).await?;
            }
            Removal::Table(name) => {
                name::key("queue table", name)?;
                tables::dropping_unused(&self.read(None).await?, name)?;
            }
            Removal::Subscriber { .. } => {}
        }
        let give_up_at = tokio::time::Instant::now() + self.engine.config.lease_time;
        loop {
            let losses = self.losses(removal).await?;
            match removal {
                _ if losses.total() > 0 => return Ok(Err(losses)),
                Removal::Queue(name) => return self.drop_queue(name).await.map(Ok),
                Removal::Table(name) => return self.drop_table(name).await.map(Ok),
                Removal::Subscriber { queue, name } => {
                    if self.try_remove_empty_subscribers(queue, &[name]).await? {
                        return Ok(Ok(()));
                    } else if tokio::time::Instant::now() > give_up_at {
                        let text = format!(
                            "queue {queue:?} always has a sender in an open transaction, which \
                             may yet give {name:?} a message; stop it for enqueue, and try again"
                        );
                        return Err(aq_model::Error::new(ErrorKind::Busy, text));
                    }
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// As [`remove_subscriber`](Self::remove_subscriber) for each, but as one change: all of them or
    /// none, and in far less time for hundreds.
    pub async fn remove_subscribers(&self, queue: &str, names: &[&str]) -> Result<()> {
        let keys = [name::queue_key(queue)?];
        self.edit(Some(&keys), |catalog| unsubscribing(catalog, queue, names, false)).await
    }

    /// As [`remove_subscribers`](Self::remove_subscribers), unless that might delete a message. It
    /// tries once, and gives false if one has a pending message, a sender's transaction is open, or
    /// another change came first.
    pub async fn try_remove_empty_subscribers(&self, queue: &str, names: &[&str]) -> Result<bool> {
        self.engine.check_can_write()?;
        let catalog = self.read(Some(&[name::queue_key(queue)?])).await?;
        let removals = unsubscribing(&catalog, queue, names, true)?;
        match self.engine.store.catalog().change(catalog.revision, &removals).await {
            Err(error) if error.kind() == ErrorKind::Stale => Ok(false),
            removed => removed.inspect(|()| self.engine.signals.wake_all()).map(|()| true),
        }
    }

    /// `queues` is one queue, or all of a table.
    async fn losses_in(&self, queues: Vec<&QueueRecord>) -> Result<Losses> {
        let mut losses = Losses::default();
        for queue in &queues {
            let total = self.stats(&queue.name).await?.total;
            losses.retained += total.processed;
            if queue.settings.is_exception {
                losses.dead += total.pending();
            } else {
                losses.pending += total.pending();
                // In a whole table, its dead letters are counted in their exception queues.
                losses.dead += if queues.len() == 1 { total.dead } else { 0 };
            }
        }
        Ok(losses)
    }
}

fn unsubscribing(
    catalog: &Catalog,
    queue: &str,
    names: &[&str],
    if_empty: bool,
) -> Result<Vec<Change>> {
    let queue = subscribable(catalog, queue)?;
    let mut left: HashSet<_> = queue.subscribers.iter().map(|one| name::fold(&one.name)).collect();
    let removal = |name: &&str| match left.take(&name::key("subscriber", name)?) {
        Some(consumer) => Ok(Change::RemoveSubscriber { queue: queue.id, consumer, if_empty }),
        None => Err(not_a_subscriber(name, &queue.name)),
    };
    names.iter().map(removal).collect()
}
