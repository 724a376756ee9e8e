//! Letting a peer in.

use std::net::IpAddr;
use std::sync::Arc;

use aq_core::{ErrorKind, Identity};
use aq_jms::gateway::Peer;
use fe2o3_amqp_types::definitions::{AmqpError, Error, Fields};
use fe2o3_amqp_types::performatives::Open;
use fe2o3_amqp_types::primitives::{Symbol, Value};
use fe2o3_amqp_types::sasl::SaslCode;
use tokio::sync::OwnedSemaphorePermit;

use super::Server;
use super::conditions::condition;
use crate::protocol::{Credentials, SOLE_CONNECTION, error, has};

impl Server {
    pub(super) async fn log_in(
        &self,
        credentials: Option<Credentials>,
        from: IpAddr,
    ) -> aq_core::Result<Identity> {
        match credentials {
            Some(Credentials { user, password }) => {
                self.authenticator.for_peer(from).log_in(&user, &password).await
            }
            None => self.authenticator.anonymous(from).await,
        }
    }

    /// Gives the connection a permit and, if it asks for that, its client id.
    pub(super) async fn admit(&self, open: Open) -> Result<(Peer, OwnedSemaphorePermit), Error> {
        let permit = Arc::clone(&self.connection_permits).try_acquire_owned().map_err(|_| {
            let text =
                format!("the listener has its limit of {} connections", self.most_connections);
            error(AmqpError::ResourceLimitExceeded, text)
        })?;
        let wants_sole = has(&open.desired_capabilities, SOLE_CONNECTION);
        let claims = wants_sole && !is_made_up(&open.container_id);
        let peer = Peer::new(self.aq.clone(), open.container_id, self.creates_destinations);
        let peer = peer.map_err(condition)?;
        if claims {
            peer.claim_client_id().await.map_err(refusal_of_client_id)?;
        }
        Ok((peer, permit))
    }
}

pub(super) fn sasl_code(login: &aq_core::Result<Identity>) -> SaslCode {
    match login {
        Ok(_) => SaslCode::Ok,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => SaslCode::Auth,
        Err(_) => SaslCode::SysTemp,
    }
}

/// Whether it is Qpid JMS's `ID:uuid:count`, for an application that has set no client id. Nobody
/// else has it, and to hold it would only keep the client from failing over from a dead listener.
fn is_made_up(container: &str) -> bool {
    let parts = container.strip_prefix("ID:").and_then(|rest| rest.split_once(':'));
    parts
        .is_some_and(|(id, count)| id.parse::<uuid::Uuid>().is_ok() && count.parse::<u64>().is_ok())
}

fn refusal_of_client_id(cause: aq_jms::Error) -> Error {
    if cause.kind() != aq_jms::ErrorKind::InvalidClientId {
        return condition(cause);
    }
    let mut info = Fields::new();
    info.insert(Symbol::from("invalid-field"), Value::Symbol("container-id".into()));
    Error { info: Some(Box::new(info)), ..error(AmqpError::InvalidField, cause) }
}
