use std::sync::{Arc, Mutex, Weak};

use aq_core::{AnyConnection, Aq};
use futures::future::join_all;

use crate::work::{Phase, Work};
use crate::{Context, Error, Result, Session, SessionMode, lock, opaque_debug};

/// The way into the JMS API, on an AQ client. Clones are cheap.
pub struct ConnectionFactory<C: ?Sized = AnyConnection> {
    aq: Aq<C>,
}

opaque_debug!(ConnectionFactory<C>);

impl<C: ?Sized> Clone for ConnectionFactory<C> {
    fn clone(&self) -> Self {
        Self::new(self.aq.clone())
    }
}

impl<C: ?Sized> ConnectionFactory<C> {
    /// A factory whose connections all use this client.
    pub fn new(aq: Aq<C>) -> Self {
        Self { aq }
    }

    /// A connection for the classic API. It delivers nothing until it is started.
    pub async fn create_connection(&self) -> Result<Connection<C>> {
        let link = Link(Mutex::new(Sessions { phase: Phase::Stopped, all: Vec::new() }));
        Ok(Connection { aq: self.aq.clone(), link: Arc::new(link) })
    }

    /// A context for the simplified API, which acknowledges automatically.
    pub async fn create_context(&self) -> Result<Context<C>> {
        self.create_context_with(SessionMode::AutoAcknowledge).await
    }

    /// A context in another mode.
    pub async fn create_context_with(&self, mode: SessionMode) -> Result<Context<C>> {
        let connection = self.create_connection().await?;
        let session = connection.create_session(mode).await?;
        Ok(Context::new(connection, session))
    }
}

/// Sessions that start, stop and close together. It holds no database connection.
pub struct Connection<C: ?Sized = AnyConnection> {
    aq: Aq<C>,
    pub(crate) link: Arc<Link>,
}

opaque_debug!(Connection<C>);

/// Keeps a connection's sessions in its phase.
pub(crate) struct Link(Mutex<Sessions>);

struct Sessions {
    phase: Phase,
    all: Vec<Weak<Work>>,
}

impl Sessions {
    fn check_open(&self) -> Result<()> {
        if self.phase == Phase::Closed { Err(Error::closed("connection")) } else { Ok(()) }
    }

    fn alive(&self) -> impl Iterator<Item = Arc<Work>> {
        self.all.iter().filter_map(Weak::upgrade)
    }
}

impl Link {
    pub(crate) fn enter(&self, phase: Phase) -> Result<()> {
        let mut sessions = lock(&self.0);
        sessions.check_open()?;
        sessions.phase = phase;
        sessions.alive().for_each(|session| session.enter(phase));
        Ok(())
    }
}

impl<C: ?Sized> Connection<C> {
    /// A new session.
    pub async fn create_session(&self, mode: SessionMode) -> Result<Session<C>> {
        let mut sessions = lock(&self.link.0);
        sessions.check_open()?;
        let work = Work::new(self.aq.erased(), mode, sessions.phase);
        sessions.all.retain(|session| session.strong_count() > 0);
        sessions.all.push(Arc::downgrade(&work));
        Ok(Session::new(work))
    }

    /// Lets its consumers receive. Sending needs no start.
    pub async fn start(&self) -> Result<()> {
        self.link.enter(Phase::Started)
    }

    /// Pauses delivery. Pending receives go on waiting, and their timeouts run.
    pub async fn stop(&self) -> Result<()> {
        self.link.enter(Phase::Stopped)
    }

    /// [Closes](Session::close) all its sessions. The AQ client stays open.
    pub async fn close(&self) -> Result<()> {
        let sessions: Vec<_> = {
            let mut sessions = lock(&self.link.0);
            sessions.phase = Phase::Closed;
            sessions.alive().collect()
        };
        sessions.iter().for_each(|session| session.shut());
        join_all(sessions.iter().map(|session| session.settle())).await.into_iter().collect()
    }
}
