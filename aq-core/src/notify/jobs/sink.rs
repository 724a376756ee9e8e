//! One try at one notification, and for a pushed message what becomes of it.

use std::sync::Arc;

use aq_model::{Error, ErrorKind, Result};
use aq_store::{DefinitionRecord, Outcome, StoreTransaction};
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::suspects::{Sending, Suspects};
use crate::engine::Engine;
use crate::engine::lease::Lease;
use crate::notify::callback::CallbackError;
use crate::notify::endpoint::{Endpoint, FUNCTION, Notifier};
use crate::notify::notification::Notification;
use crate::notify::registration::Record;
use crate::panic::caught;

type Function = dyn Fn(Notification) -> BoxFuture<'static, Result<(), CallbackError>> + Send + Sync;

pub(crate) enum Sink {
    Callback(Arc<Function>),
    Procedure { endpoint: Endpoint, registrant: String },
    Notifier { endpoint: Endpoint, notifier: Arc<dyn Notifier> },
}

/// A message that a notification takes along.
pub(super) struct Pushed<'a> {
    pub(super) lease: Lease,
    pub(super) message: Sending,
    pub(super) suspects: &'a mut Suspects,
}

impl Pushed<'_> {
    /// `work` is a stored function's, and commits with the removal.
    async fn consume(self, engine: &Engine, work: Option<Box<dyn StoreTransaction>>) -> Result<()> {
        let Self { lease, message, suspects } = self;
        let consuming = async {
            let Some(mut tx) = work else { return lease.settle(Outcome::Consumed).await };
            engine.leases.acknowledge_in(tx.connection_mut(), vec![lease]).await?;
            tx.commit().await
        };
        let consumed = consuming.await;
        match consumed {
            Ok(()) => suspects.succeeded(message, Instant::now()),
            Err(_) => suspects.was_unreachable(Instant::now()),
        }
        consumed
    }

    async fn hand_back(self, error: &Error) {
        let Self { lease, message, suspects } = self;
        // A lease that cannot be settled now is handed back later.
        match suspects.failed(message, error, Instant::now()) {
            true => lease.fail(&error.to_string(), None).await.ok(),
            false => lease.settle(Outcome::Release).await.ok(),
        };
    }
}

impl Sink {
    /// `None` if this runner has no notifier of the kind.
    pub(crate) fn of(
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
        pushed: Option<Pushed<'_>>,
    ) -> Result<()> {
        let called = caught("it", self.call(engine, notification)).await;
        let called = called.unwrap_or_else(|panic| Err(failed(panic)));
        match (called, pushed) {
            (Ok(work), Some(pushed)) => pushed.consume(engine, work).await,
            (Ok(Some(work)), None) => work.commit().await,
            (Ok(None), None) => Ok(()),
            (Err(error), Some(pushed)) => {
                pushed.hand_back(&error).await;
                Err(error)
            }
            (Err(error), None) => Err(error),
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
                    .require_routines(endpoint.address())?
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
