use std::marker::PhantomData;
use std::sync::Arc;

use aq_core::{AnyConnection, Aq};

use crate::client_id::ClientId;
use crate::connection_state::ConnectionState;
use crate::{Context, Error, MetaData, Result, Session, SessionMode, opaque_debug};

/// The way into the JMS API, on an AQ client. Clones are cheap.
///
/// ```
/// # use aq_jms::*;
/// # async fn example(aq: aq_core::Aq) -> Result<()> {
/// let connection = ConnectionFactory::new(aq).with_client_id("shop").create_connection().await?;
/// let session = connection.create_session(SessionMode::ClientAcknowledge).await?;
/// connection.start().await?;
/// # Ok(()) }
/// ```
pub struct ConnectionFactory<C: ?Sized = AnyConnection> {
    aq: Aq<C>,
    client_id: Option<String>,
    creates_destinations: bool,
}

opaque_debug!(ConnectionFactory<C>);

impl<C: ?Sized> Clone for ConnectionFactory<C> {
    fn clone(&self) -> Self {
        Self { aq: self.aq.clone(), client_id: self.client_id.clone(), ..*self }
    }
}

impl<C: ?Sized> ConnectionFactory<C> {
    /// A factory whose connections all use this client.
    pub fn new(aq: Aq<C>) -> Self {
        Self { aq, client_id: None, creates_destinations: true }
    }

    /// Gives its connections a client id of up to 128 characters, whose case counts.
    ///
    /// Only one connection to the database can have it at a time; creating another is an
    /// [`InvalidClientId`](crate::ErrorKind::InvalidClientId) error. The id of a process that
    /// died is free within the lease time.
    #[must_use]
    pub fn with_client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// Sets whether a queue or topic that does not exist is created when it is first used, as it
    /// is by default. If not, using it is an
    /// [`InvalidDestination`](crate::ErrorKind::InvalidDestination) error.
    #[must_use]
    pub fn with_auto_create(mut self, creates: bool) -> Self {
        self.creates_destinations = creates;
        self
    }

    /// A connection for the classic API. It delivers nothing until it is started.
    pub async fn create_connection(&self) -> Result<Connection<C>> {
        let link = ConnectionState::new(
            self.aq.erased(),
            self.client_id.clone(),
            self.creates_destinations,
        );
        let link = Arc::new(link?);
        if let Some(id) = &self.client_id {
            ClientId::claim(&link, id).await?;
        }
        Ok(Connection { link, connection_type: PhantomData })
    }

    /// A context for the simplified API, which acknowledges automatically.
    pub async fn create_context(&self) -> Result<Context<C>> {
        self.create_context_with(SessionMode::AutoAcknowledge).await
    }

    /// A context in another mode.
    pub async fn create_context_with(&self, mode: SessionMode) -> Result<Context<C>> {
        Context::new(self.create_connection().await?, mode)
    }
}

/// Sessions that start, stop and close together. Clones are cheap and share everything.
///
/// It holds no database connection, and outlives a restart of the database. Unless it is closed, it
/// ends when the last of its handles, sessions, producers and consumers is dropped.
pub struct Connection<C: ?Sized = AnyConnection> {
    pub(crate) link: Arc<ConnectionState>,
    connection_type: PhantomData<fn(&mut C)>,
}

opaque_debug!(Connection<C>);

impl<C: ?Sized> Clone for Connection<C> {
    fn clone(&self) -> Self {
        Self { link: self.link.clone(), connection_type: PhantomData }
    }
}

impl<C: ?Sized> Connection<C> {
    /// A new session.
    pub async fn create_session(&self, mode: SessionMode) -> Result<Session<C>> {
        self.link.create_session(mode).map(Session::new)
    }

    /// The id that its factory [gave](ConnectionFactory::with_client_id) it.
    pub fn client_id(&self) -> Option<&str> {
        self.link.client_id.as_deref()
    }

    /// The versions of the API and of this library.
    pub fn metadata(&self) -> MetaData {
        MetaData::new()
    }

    /// Sets the function that hears, one at a time, of failures that no call can report: the start
    /// of a database outage, a message listener's failure to receive or acknowledge, a failed send
    /// or commit that nobody waits for, and the loss of the client id. It must not block.
    pub fn set_exception_listener(
        &self,
        listener: impl FnMut(Error) + Send + 'static,
    ) -> Result<()> {
        let link = &self.link;
        let _open = link.state()?;
        link.runtime.spawn(link.exceptions.listen(listener, link.aq.outages()));
        Ok(())
    }

    /// Lets its consumers receive. Sending needs no start.
    pub async fn start(&self) -> Result<()> {
        self.link.start()
    }

    /// Pauses delivery, and waits for running message listeners. Pending receives go on waiting,
    /// and their timeouts run. One of its own listeners may not call this.
    pub async fn stop(&self) -> Result<()> {
        self.link.stop().await
    }

    /// [Closes](Session::close) all its sessions, deletes its temporary destinations and frees its
    /// client id. The AQ client stays open.
    ///
    /// Cancelling: [run to its end](aq_core::Aq#cancelling).
    pub async fn close(&self) -> Result<()> {
        self.link.close().await
    }
}
