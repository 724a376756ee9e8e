use std::marker::PhantomData;
use std::sync::Arc;

use aq_core::{AnyConnection, StoreConnection};

use crate::work::Work;
use crate::{CreateConsumer, Destination, Producer, Queue, Result, Topic, opaque_debug};

/// When a session's messages count as consumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionMode {
    /// As a receive returns. The acknowledgement is stored before the next receive or `close`
    /// returns, so after a crash only the last message can come again.
    #[default]
    AutoAcknowledge,
    /// When the application calls [`acknowledge`](Session::acknowledge).
    ClientAcknowledge,
    /// As a receive returns, and stored in batches: after a crash up to a few hundred can come again.
    DupsOkAcknowledge,
    /// At the [`commit`](Session::commit), together with the session's sends.
    Transacted,
}

/// The scope of acknowledgements and transactions, for any number of producers and consumers.
///
/// It holds no database connection, so many run side by side, even on SQLite. `C` is the store's
/// connection type, which [`commit_in`](Self::commit_in) takes.
pub struct Session<C: ?Sized = AnyConnection> {
    pub(crate) work: Arc<Work>,
    connection_type: PhantomData<fn(&mut C)>,
}

opaque_debug!(Session<C>);

impl<C: ?Sized> Session<C> {
    pub(crate) fn new(work: Arc<Work>) -> Self {
        Self { work, connection_type: PhantomData }
    }

    /// The mode that it was created with.
    pub fn mode(&self) -> SessionMode {
        self.work.mode
    }

    /// A producer for a queue or topic, which must exist.
    pub async fn create_producer(&self, destination: impl Into<Destination>) -> Result<Producer> {
        let destination = destination.into();
        self.work.check_destination(&destination).await?;
        Ok(Producer::new(self.work.clone(), destination))
    }

    /// A consumer of a queue, when awaited.
    pub fn create_consumer(&self, queue: &Queue) -> CreateConsumer {
        CreateConsumer::new(self.work.clone(), queue.into(), None)
    }

    /// A consumer of a durable subscription, when awaited. Any number may share one.
    ///
    /// The subscription is the topic's AQ subscriber of this name, which is added if need be. One
    /// that exists keeps its transformation and, unless a selector is given, its rule.
    pub fn create_shared_durable_consumer(&self, topic: &Topic, name: &str) -> CreateConsumer {
        CreateConsumer::new(self.work.clone(), topic.into(), Some(name))
    }

    /// In [`ClientAcknowledge`](SessionMode::ClientAcknowledge) mode, consumes every message that
    /// the session has received. In the automatic modes it waits until that has been stored.
    pub async fn acknowledge(&self) -> Result<()> {
        self.work.acknowledge().await
    }

    /// Hands back all unacknowledged messages, each with an attempt counted. They come again at
    /// once and in order, unless their queue has a retry delay of its own.
    pub async fn recover(&self) -> Result<()> {
        self.work.recover().await
    }

    /// Publishes the sends and consumes the receives, as one step.
    ///
    /// If the future is dropped, the session has either committed or rolled back.
    pub async fn commit(&self) -> Result<()> {
        self.work.commit().await
    }

    /// As [`commit`](Self::commit), but inside the application's own open transaction: the sends
    /// and receives stand or fall with it. The session's next transaction begins at once.
    ///
    /// If this fails or is dropped, roll `tx` back: it may hold some of the sends. After any
    /// rollback of `tx` the received messages come again, within the lease time.
    ///
    /// ```
    /// # use aq_core::{Aq, MemoryStore};
    /// # use aq_jms::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().ensure_queue("orders").await?;
    /// # aq.queue("orders").enqueue("one lamp").await?;
    /// let connection = ConnectionFactory::new(aq.clone()).create_connection().await?;
    /// let session = connection.create_session(SessionMode::Transacted).await?;
    /// let mut orders = session.create_consumer(&Queue::new("orders")).await?;
    /// connection.start().await?;
    ///
    /// let order = orders.receive().await?;
    /// let mut tx = aq.begin().await?; // or a plain sqlx transaction
    /// // … the application's own statements …
    /// session.commit_in(&mut tx).await?;
    /// tx.commit().await?;
    /// # assert_eq!(aq.admin().stats("orders").await?.total.dequeued, 1);
    /// # Ok(()) }
    /// ```
    pub async fn commit_in(&self, tx: &mut C) -> Result<()>
    where
        C: StoreConnection,
    {
        self.work.commit_in(tx.erase()).await
    }

    /// Discards the sends, and hands back the receives as [`recover`](Self::recover) does.
    pub async fn rollback(&self) -> Result<()> {
        self.work.rollback().await
    }

    /// Ends pending receives, and rolls back or hands back what is unsettled. Every later call
    /// but this one is an [`IllegalState`](crate::ErrorKind::IllegalState) error.
    pub async fn close(&self) -> Result<()> {
        self.work.shut();
        self.work.settle().await
    }
}
