use std::marker::PhantomData;

use aq_core::ext::{clone_fields, opaque_debug};
use aq_core::{AnyConnection, Aq};

use crate::client_id::claim_client_id;
use crate::connection::Connection;
use crate::connection_state::ConnectionState;
use crate::context::Context;
use crate::error::Result;
use crate::session_state::SessionMode;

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

opaque_debug!(ConnectionFactory<C: ?Sized>);
clone_fields!(ConnectionFactory<C: ?Sized> { aq, client_id, creates_destinations });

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
        let (aq, client_id) = (self.aq.erased(), self.client_id.clone());
        let connection = ConnectionState::new(aq, client_id, self.creates_destinations)?;
        if let Some(id) = &self.client_id {
            claim_client_id(&connection, id).await?;
        }
        Ok(Connection { state: connection, connection_type: PhantomData })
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
