//! An open connection, as all its tasks see it, and what it may do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use aq_core::ext::Holder;
use aq_core::{ErrorKind, Identity, Privilege, Rights};
use aq_jms::Destination;
use aq_jms::gateway::{Peer, Route};
use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError};
use parking_lot::Mutex;

use super::conditions::condition;
use super::transaction_table::TransactionTable;
use super::wire::Wire;
use crate::protocol::{LinkId, error};

const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Client {
    pub(super) wire: Arc<Wire>,
    pub(super) identity: Identity,
    pub(super) peer: Peer,
    /// How the connection is shown among a queue's live consumers.
    pub(super) label: String,
    /// What each link must go on being allowed.
    pub(super) grants: Mutex<HashMap<LinkId, RequiredGrant>>,
    /// What its open transactions may still take, in bytes.
    pub(super) transaction_room: AtomicUsize,
    pub(super) table: TransactionTable,
    /// Its consumers' messages are lost together, and apart from other connections'.
    pub(super) holder: Holder,
}

/// The grant that a link, or a transaction's work, rests on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RequiredGrant {
    pub(super) privilege: Privilege,
    pub(super) on: Destination,
    /// Set if the grant is on this subscriber alone.
    pub(super) subscriber: Option<String>,
}

impl RequiredGrant {
    pub(super) fn new(privilege: Privilege, on: Destination) -> Self {
        Self { privilege, on, subscriber: None }
    }

    fn is_met_by(&self, rights: &Rights) -> bool {
        match &self.subscriber {
            Some(subscriber) => rights.reads(self.on.name(), subscriber),
            None => self.on.is_temporary() || rights.allows(self.privilege, self.on.name()),
        }
    }
}

impl Client {
    pub(super) async fn check(&self, grant: &RequiredGrant) -> aq_jms::Result<()> {
        match &grant.subscriber {
            Some(name) => Ok(self.identity.require_subscriber(grant.on.name(), name).await?),
            None => self.require(grant.privilege, &grant.on).await,
        }
    }

    /// Whether it may read this subscriber, but not the whole topic.
    pub(super) async fn reads_only(&self, topic: &str, subscriber: &str) -> aq_jms::Result<bool> {
        Ok(self.identity.has(|rights| rights.reads(topic, subscriber)).await?
            && !self.identity.rights().await?.allows(Privilege::Dequeue, topic))
    }

    /// A temporary destination needs no grant: anybody may send to it, and JMS's own rule lets only
    /// its connection read it.
    pub(super) async fn require(
        &self,
        privilege: Privilege,
        on: &Destination,
    ) -> aq_jms::Result<()> {
        if on.is_temporary() {
            self.identity.rights().await?;
        } else {
            self.identity.require(privilege, on.name()).await?;
        }
        Ok(())
    }

    /// The grant is checked first, so that a refusal does not tell what exists.
    pub(super) async fn destination(
        &self,
        privilege: Privilege,
        address: &str,
        is_topic: Option<bool>,
    ) -> aq_jms::Result<Destination> {
        self.require(privilege, &aq_jms::Queue::new(address).into()).await?;
        self.peer.destination(address, is_topic).await
    }

    pub(super) async fn route(
        &self,
        address: &str,
        is_topic: Option<bool>,
    ) -> aq_jms::Result<Route> {
        self.peer.route(&self.destination(Privilege::Enqueue, address, is_topic).await?).await
    }

    /// Ends the links whose grants are revoked, and the connection if its login or client id goes.
    pub(super) async fn watch(self: Arc<Self>) {
        let reason = loop {
            tokio::time::sleep(RECHECK).await;
            if self.peer.is_closed() {
                let text = "the listener was cut off from its database, and lost the client id";
                break error(ConnectionError::ConnectionForced, text);
            }
            let rights = match self.identity.rights().await {
                Ok(rights) => rights,
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                    break condition(cause);
                }
                // Without the database no message moves either.
                Err(_) => continue,
            };
            for (link, grant @ RequiredGrant { privilege, on, .. }) in self.grants.lock().iter() {
                if !grant.is_met_by(&rights) {
                    let text = format!("the privilege {privilege} on {:?} was revoked", on.name());
                    self.wire.with(|c| c.detach(*link, error(AmqpError::UnauthorizedAccess, text)));
                }
            }
        };
        self.wire.with(|connection| connection.close(reason));
    }
}
