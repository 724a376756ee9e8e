use aq_core::{AnyConnection, StoreConnection};

use crate::{
    Connection, ContextProducer, CreateConsumer, Queue, Result, Session, SessionMode, Topic,
    opaque_debug,
};

/// The simplified API: a connection and one session. Creating a consumer starts it.
pub struct Context<C: ?Sized = AnyConnection> {
    connection: Connection<C>,
    session: Session<C>,
}

opaque_debug!(Context<C>);

impl<C: ?Sized> Context<C> {
    pub(crate) fn new(connection: Connection<C>, session: Session<C>) -> Self {
        Self { connection, session }
    }

    /// The mode that it was created with.
    pub fn mode(&self) -> SessionMode {
        self.session.mode()
    }

    /// A producer for any destination. It costs nothing, so make one for each send if you like.
    pub fn create_producer(&self) -> ContextProducer {
        ContextProducer::new(self.session.work.clone())
    }

    /// As [`Session::create_consumer`].
    pub fn create_consumer(&self, queue: &Queue) -> CreateConsumer {
        self.session.create_consumer(queue).starting(self.connection.link.clone())
    }

    /// As [`Session::create_shared_durable_consumer`].
    pub fn create_shared_durable_consumer(&self, topic: &Topic, name: &str) -> CreateConsumer {
        let create = self.session.create_shared_durable_consumer(topic, name);
        create.starting(self.connection.link.clone())
    }

    /// As [`Session::acknowledge`].
    pub async fn acknowledge(&self) -> Result<()> {
        self.session.acknowledge().await
    }

    /// As [`Session::recover`].
    pub async fn recover(&self) -> Result<()> {
        self.session.recover().await
    }

    /// As [`Session::commit`].
    pub async fn commit(&self) -> Result<()> {
        self.session.commit().await
    }

    /// As [`Session::commit_in`].
    pub async fn commit_in(&self, tx: &mut C) -> Result<()>
    where
        C: StoreConnection,
    {
        self.session.commit_in(tx).await
    }

    /// As [`Session::rollback`].
    pub async fn rollback(&self) -> Result<()> {
        self.session.rollback().await
    }

    /// As [`Connection::start`].
    pub async fn start(&self) -> Result<()> {
        self.connection.start().await
    }

    /// As [`Connection::stop`].
    pub async fn stop(&self) -> Result<()> {
        self.connection.stop().await
    }

    /// As [`Connection::close`].
    pub async fn close(&self) -> Result<()> {
        self.connection.close().await
    }
}
