//! One try at one notification, and for a pushed message what becomes of it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::api::CallbackError;
use crate::engine::{Engine, Lease};
use crate::error::panic_text;
use crate::notify::{Endpoint, FUNCTION, Notification, Notifier, Record};
use crate::store::{DefinitionRecord, Outcome, StoreTransaction};
use crate::{Error, ErrorKind, Result};

type Function = dyn Fn(Notification) -> BoxFuture<'static, Result<(), CallbackError>> + Send + Sync;

pub(crate) enum Sink {
    Callback(Arc<Function>),
    Procedure { endpoint: Endpoint, registrant: String },
    Notifier { endpoint: Endpoint, notifier: Arc<dyn Notifier> },
}

impl Sink {
    /// `None` if this runner has no notifier of the kind.
    pub(in crate::engine) fn of(
        stored: &DefinitionRecord,
        record: &Record,
        notifiers: &[Arc<dyn Notifier>],
    ) -> Option<Self> {
        let (kind, endpoint) = (&record.endpoint.kind, record.endpoint.clone().into());
        if kind == FUNCTION {
            return Some(Self::Procedure { endpoint, registrant: stored.kind.clone() });
        }
        let notifier = notifiers.iter().rfind(|notifier| notifier.kind() == kind)?.clone();
        Some(Self::Notifier { endpoint, notifier })
    }

    pub(super) async fn send(
        &self,
        engine: &Engine,
        notification: Notification,
        lease: Option<Lease>,
    ) -> Result<()> {
        let called = AssertUnwindSafe(self.call(engine, notification)).catch_unwind().await;
        let called = called
            .unwrap_or_else(|panic| Err(failed(format!("it panicked: {}", panic_text(&*panic)))));
        match (called, lease) {
            (Ok(Some(mut tx)), lease) => {
                engine.acknowledge_in(tx.connection_mut(), Vec::from_iter(lease)).await?;
                tx.commit().await
            }
            (Ok(None), Some(lease)) => lease.settle(Outcome::Consumed).await,
            (Ok(None), None) => Ok(()),
            (Err(error), lease) => {
                // A lease that cannot be settled now is handed back later.
                match lease {
                    Some(lease) if error.kind() == ErrorKind::HandlerFailed => {
                        lease.fail(&error.to_string(), None).await.ok()
                    }
                    Some(lease) => lease.settle(Outcome::Release).await.ok(),
                    None => None,
                };
                Err(error)
            }
        }
    }

    /// A stored function's work comes back uncommitted.
    async fn call(
        &self,
        engine: &Engine,
        notification: Notification,
    ) -> Result<Option<Box<dyn StoreTransaction>>> {
        match self {
            Self::Callback(callback) => callback(notification)
                .await
                .map(|()| None)
                .map_err(|error| failed(error.to_string())),
            Self::Procedure { endpoint, registrant } => {
                let (json, time) = (notification.to_json(), endpoint.time_limit());
                engine
                    .store
                    .call_procedure(endpoint.address(), registrant, &json, time)
                    .await
                    .map(Some)
            }
            Self::Notifier { endpoint, notifier } => {
                let time = endpoint.time_limit();
                let sent = tokio::time::timeout(time, notifier.send(endpoint, &notification)).await;
                let late = || failed(format!("the endpoint did not answer in {time:?}"));
                sent.unwrap_or_else(|_| Err(late())).map(|()| None)
            }
        }
    }
}

fn failed(cause: String) -> Error {
    Error::new(ErrorKind::HandlerFailed, cause)
}
