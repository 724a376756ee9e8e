//! The state behind a connection, which its sessions share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use aq_core::{Aq, Reservation};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, ErrorKind, Result};
use crate::exceptions::Exceptions;
use crate::lifecycle::{CloseOnce, Closing, Phase, forbid_in_listener_of};
use crate::route::Router;

/// Counts the consumers of something: it is in use as long as a clone of this lives.
pub(crate) type UseGuard = Arc<()>;

/// A session, as its connection starts, stops and closes it.
#[async_trait]
pub(crate) trait OpenSession: Send + Sync {
    fn phase(&self) -> Phase;

    /// A session that has begun to close never goes back to an earlier phase.
    fn enter(&self, phase: Phase);

    /// Waits for the call of a message listener that is under way.
    async fn wait_for_listener(&self);

    /// Fails only if the caller is one of the session's own listeners.
    fn start_closing(self: Arc<Self>) -> Result<Closing>;
}

pub(crate) struct ConnectionState {
    pub(crate) aq: Aq,
    pub(crate) runtime: Handle,
    pub(crate) client_id: Option<String>,
    pub(crate) router: Router,
    pub(crate) exceptions: Exceptions,
    resources: Mutex<Resources>,
    closing: CloseOnce,
}

/// What ends with the connection. The phase is under the same lock, so that nothing is added to a
/// connection that has closed.
#[derive(Default)]
pub(crate) struct Resources {
    phase: Phase,
    sessions: Vec<Weak<dyn OpenSession>>,
    /// The reservation of the client id, and the task that watches for its loss.
    pub(crate) client_id: Option<(Arc<Reservation>, AbortOnDropHandle<()>)>,
    /// The temporary destinations by name. Each of their consumers holds a clone of the guard.
    pub(crate) temporaries: HashMap<String, (Reservation, UseGuard)>,
    /// The unshared durable subscriptions that have a consumer. No other connection can have one,
    /// because none has this client id.
    pub(crate) unshared: HashMap<String, Weak<()>>,
}

impl Resources {
    fn sessions(&self) -> Vec<Arc<dyn OpenSession>> {
        self.sessions.iter().filter_map(Weak::upgrade).collect()
    }
}

impl ConnectionState {
    pub(crate) fn new(aq: Aq, client_id: Option<String>, auto_create: bool) -> Result<Arc<Self>> {
        let runtime = Handle::try_current().map_err(|_| {
            Error::new(ErrorKind::IllegalState, "JMS must be used inside a tokio runtime")
        })?;
        let router = Router::new(aq.clone(), client_id.clone(), auto_create);
        let (exceptions, resources, closing) = Default::default();
        Ok(Arc::new(Self { aq, runtime, client_id, router, exceptions, resources, closing }))
    }

    /// Fails once the connection is closed.
    pub(crate) fn resources(&self) -> Result<MutexGuard<'_, Resources>> {
        self.resources_before(Phase::Closed)
    }

    fn resources_before(&self, phase: Phase) -> Result<MutexGuard<'_, Resources>> {
        let resources = self.resources.lock();
        if resources.phase < phase { Ok(resources) } else { Err(Error::closed("connection")) }
    }

    /// Has a new session follow the connection's phases from now on.
    pub(crate) fn adopt(&self, session: Arc<dyn OpenSession>) -> Result<()> {
        let mut resources = self.resources_before(Phase::Closing)?;
        session.enter(resources.phase);
        resources.sessions.retain(|session| session.strong_count() > 0);
        resources.sessions.push(Arc::downgrade(&session));
        Ok(())
    }

    pub(crate) fn has_open_session(&self) -> bool {
        let sessions = self.resources.lock().sessions();
        sessions.iter().any(|session| session.phase() < Phase::Closing)
    }

    pub(crate) fn start(&self) -> Result<()> {
        self.enter(Phase::Started).map(drop)
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        forbid_in_listener_of(self, "stop its own connection")?;
        for session in self.enter(Phase::Stopped)? {
            session.wait_for_listener().await;
        }
        Ok(())
    }

    fn enter(&self, phase: Phase) -> Result<Vec<Arc<dyn OpenSession>>> {
        let mut resources = self.resources_before(Phase::Closing)?;
        resources.phase = phase;
        let sessions = resources.sessions();
        sessions.iter().for_each(|session| session.enter(phase));
        Ok(sessions)
    }

    pub(crate) async fn close(self: &Arc<Self>) -> Result<()> {
        forbid_in_listener_of(&**self, "close its own connection")?;
        self.closing.start(&self.runtime, self.clone().run_close().boxed()).await
    }

    async fn run_close(self: Arc<Self>) -> Result<()> {
        let sessions = self.enter(Phase::Closing)?;
        let close = |session: &Arc<dyn OpenSession>| {
            session.clone().start_closing().unwrap_or_else(|error| async { Err(error) }.boxed())
        };
        let closes: Vec<Closing> = sessions.iter().map(close).collect();
        let results = join_all(closes).await;
        let closed = Resources { phase: Phase::Closed, ..Resources::default() };
        let held = std::mem::replace(&mut *self.resources.lock(), closed);
        join_all(held.temporaries.values().map(|(reservation, _)| release(reservation))).await;
        if let Some((reservation, _watcher)) = held.client_id {
            release(&reservation).await;
        }
        self.exceptions.remove_listener();
        results.into_iter().collect()
    }
}

/// Releases a reservation. A failure is no loss, since the AQ client tries again by itself.
pub(crate) async fn release(reservation: &Reservation) {
    if let Err(error) = reservation.release().await {
        tracing::debug!(%error, "a reservation will be released later");
    }
}

/// Ends this process's use of those subscriptions that nothing else is using.
pub(crate) async fn release_unused(subscriptions: Vec<Arc<Reservation>>) {
    for last in subscriptions.into_iter().filter_map(Arc::into_inner) {
        release(&last).await;
    }
}
