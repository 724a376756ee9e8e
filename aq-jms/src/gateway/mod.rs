//! JMS's rules for a server whose clients speak a wire protocol, so that they share client ids,
//! subscriptions and temporary destinations with this API. It is outside semantic versioning, and
//! the facade does not export it.

mod reading;
mod sending;

use std::sync::Arc;

use aq_core::ext::opaque_debug;
use aq_core::{Aq, ErrorKind as Native};

use crate::connection_state::ConnectionState;
use crate::destination::Destination;
use crate::error::Result;
use crate::lifecycle::{current_runtime, release};
use crate::local::{LocalConnection, route};
use crate::names::check_client_id;
use crate::provider::ConnectionSpec;
use crate::transforms::Transforms;

pub use reading::Reading;

pub use crate::connection_state::InUse;
pub use crate::delay::{DelayKey, DelayRequest, Due};
pub use crate::local::commit::Uncommitted;
pub use crate::local::route::Route;
pub use crate::provider::Subscription;

/// One remote client's connection.
pub struct Peer {
    connection: Arc<ConnectionState>,
    /// The provider of `connection`.
    local: Arc<LocalConnection>,
    /// For the subscriptions that are not scoped by the client id.
    global: LocalConnection,
}

opaque_debug!(Peer);

impl Peer {
    /// The client id is held only once it is [claimed](Self::claim_client_id).
    pub fn new(aq: Aq, client_id: String, creates_destinations: bool) -> Result<Self> {
        let spec = ConnectionSpec { client_id: Some(client_id), creates_destinations };
        let local = Arc::new(LocalConnection::new(aq.clone(), &spec));
        let connection = ConnectionState::new(
            current_runtime()?,
            local.clone(),
            spec.client_id,
            Transforms::default(),
        );
        let spec = ConnectionSpec { client_id: None, creates_destinations: false };
        Ok(Self { connection, local, global: LocalConnection::new(aq, &spec) })
    }

    /// Holds the client id against all other connections, if it does not already.
    pub async fn claim_client_id(&self) -> Result<()> {
        self.connection.client_id.as_deref().map(check_client_id).transpose()?;
        self.local.claim_client_id().await
    }

    /// Whether the connection was closed, or was cut off and lost its client id to another.
    pub fn is_closed(&self) -> bool {
        self.connection.resources().is_err()
    }

    /// The destination of a name. If the client has not said what kind it is, the queue does.
    pub async fn destination(&self, name: &str, is_topic: Option<bool>) -> Result<Destination> {
        if let Some(is_topic) = is_topic {
            return Ok(Destination::named(name, is_topic));
        }
        let either = [false, true].map(|is_topic| Destination::named(name, is_topic));
        let is_known =
            |destination: &Destination| self.local.router.routes.lock().contains_key(destination);
        if let Some(known) = either.into_iter().find(|d| d.is_temporary() || is_known(d)) {
            return Ok(known);
        }
        let is_topic = match self.local.aq.admin().queue(name).await {
            Ok(queue) => route::is_topic(&queue),
            Err(error) if matches!(error.kind(), Native::NotFound | Native::InvalidInput) => false,
            Err(error) => return Err(error.into()),
        };
        Ok(Destination::named(name, is_topic))
    }

    /// A new temporary queue or topic.
    pub async fn create_temporary(&self, is_topic: bool) -> Result<Destination> {
        self.connection.create_temporary(is_topic).await
    }

    /// Deletes one of its temporary destinations, even if that has consumers.
    pub async fn delete_temporary(&self, destination: &Destination) {
        let state = self.connection.resources();
        let owned = state.ok().and_then(|mut state| state.temporaries.remove(destination.name()));
        if let Some((temporary, _)) = owned {
            release(&*temporary).await;
        }
    }

    /// Deletes its temporary destinations and frees its client id.
    pub async fn close(&self) {
        // Only sessions can fail to close, and it has none.
        self.connection.close().await.ok();
    }
}
