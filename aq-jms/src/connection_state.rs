//! The state behind a connection, which its sessions share.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use aq_core::{Aq, Reservation};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use crate::client_id::ClientId;
use crate::exceptions::Exceptions;
use crate::route::Route;
use crate::work::Work;
use crate::{Destination, Error, Result, SessionMode, listener, temporary};

/// Where a connection or a session stands. The order is that of its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    Stopped,
    Started,
    /// Nothing is delivered, but running listeners still have the use of their sessions.
    Closing,
    Closed,
}

/// Something is in use as long as a clone of this lives.
pub(crate) type Seat = Arc<()>;

pub(crate) type Running<T> = Shared<BoxFuture<'static, T>>;

pub(crate) struct ConnectionState {
    pub(crate) aq: Aq,
    pub(crate) runtime: Handle,
    pub(crate) client_id: Option<String>,
    pub(crate) creates_destinations: bool,
    /// What marks this connection's publications for `no_local`.
    pub(crate) origin: String,
    /// Whether any subscription may be looking for that mark.
    pub(crate) marks_origin: AtomicBool,
    pub(crate) exceptions: Exceptions,
    pub(crate) routes: Mutex<HashMap<Destination, Arc<Route>>>,
    state: Mutex<State>,
    closing: OnceLock<Running<Result<()>>>,
}

#[derive(Default)]
pub(crate) struct State {
    phase: Phase,
    sessions: Vec<Weak<Work>>,
    pub(crate) client_id: Option<ClientId>,
    pub(crate) temporaries: HashMap<String, temporary::Owned>,
    /// The unshared durable subscriptions that have a consumer. No other connection can have one,
    /// because none has this client id.
    pub(crate) unshared: HashMap<String, Weak<()>>,
}

impl State {
    fn sessions(&self) -> Vec<Arc<Work>> {
        self.sessions.iter().filter_map(Weak::upgrade).collect()
    }
}

impl ConnectionState {
    pub(crate) fn new(
        aq: Aq,
        client_id: Option<String>,
        creates_destinations: bool,
    ) -> Result<Self> {
        let runtime = Handle::try_current().map_err(|_| {
            Error::new(crate::ErrorKind::IllegalState, "JMS must be used inside a tokio runtime")
        })?;
        Ok(Self {
            aq,
            runtime,
            origin: client_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            marks_origin: client_id.is_some().into(),
            client_id,
            creates_destinations,
            exceptions: Exceptions::default(),
            routes: Mutex::default(),
            state: Mutex::default(),
            closing: OnceLock::new(),
        })
    }

    pub(crate) fn state(&self) -> Result<MutexGuard<'_, State>> {
        self.state_before(Phase::Closed)
    }

    fn state_before(&self, phase: Phase) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        if state.phase < phase { Ok(state) } else { Err(Error::closed("connection")) }
    }

    /// Starts work at once, and finishes it whether or not anybody waits.
    pub(crate) fn detach<T: Clone + Send + Sync + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Running<T> {
        let running = work.boxed().shared();
        if running.clone().now_or_never().is_none() {
            self.runtime.spawn(running.clone());
        }
        running
    }

    pub(crate) fn create_session(self: &Arc<Self>, mode: SessionMode) -> Result<Arc<Work>> {
        let mut state = self.state_before(Phase::Closing)?;
        let session = Arc::new(Work::new(self.clone(), mode, state.phase));
        state.sessions.retain(|session| session.strong_count() > 0);
        state.sessions.push(Arc::downgrade(&session));
        Ok(session)
    }

    pub(crate) fn has_open_session(&self) -> bool {
        let sessions = self.state.lock().sessions();
        sessions.iter().any(|session| session.phase() < Phase::Closing)
    }

    pub(crate) fn start(&self) -> Result<()> {
        self.enter(Phase::Started).map(drop)
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        listener::forbid_within_connection(self, "stop")?;
        for session in self.enter(Phase::Stopped)? {
            drop(session.listener_turn.lock().await);
        }
        Ok(())
    }

    fn enter(&self, phase: Phase) -> Result<Vec<Arc<Work>>> {
        let mut state = self.state_before(Phase::Closing)?;
        state.phase = phase;
        let sessions = state.sessions();
        sessions.iter().for_each(|session| session.enter(phase));
        Ok(sessions)
    }

    /// Only the first call reports a failure.
    pub(crate) async fn close(self: &Arc<Self>) -> Result<()> {
        listener::forbid_within_connection(self, "close")?;
        let is_first = self.closing.get().is_none();
        let closing = self.closing.get_or_init(|| self.detach(self.clone().wind_up()));
        let closed = closing.clone().await;
        if is_first { closed } else { Ok(()) }
    }

    async fn wind_up(self: Arc<Self>) -> Result<()> {
        let sessions = self.enter(Phase::Closing)?;
        let results = join_all(sessions.iter().map(|session| session.close())).await;
        let closed = State { phase: Phase::Closed, ..State::default() };
        let state = std::mem::replace(&mut *self.state.lock(), closed);
        join_all(state.temporaries.values().map(|owned| release(&owned.reservation))).await;
        if let Some(client_id) = state.client_id {
            client_id.release().await;
        }
        self.exceptions.remove_listener();
        results.into_iter().collect()
    }
}

/// A failure is no loss: the client tries again by itself.
pub(crate) async fn release(reservation: &Reservation) {
    if let Err(error) = reservation.release().await {
        tracing::debug!(%error, "a reservation will be released later");
    }
}
