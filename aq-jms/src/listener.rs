//! Message listeners: a task for each, which take turns within a session.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aq_core::Wait;
use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::connection_state::{ConnectionState, Phase};
use crate::source::Source;
use crate::work::{Held, Work};
use crate::{Consumer, Error, ErrorKind, ReceivedMessage, Result, opaque_debug};

/// Between attempts after a failure that the engine does not sit out by itself.
const PAUSE: Duration = Duration::from_millis(500);

tokio::task_local! {
    /// The consumer whose listener the current task is running.
    static RUNNING: Arc<Source>;
}

fn is_within(is_it: impl FnOnce(&Source) -> bool) -> bool {
    RUNNING.try_with(|source| is_it(source)).unwrap_or(false)
}

fn forbid(is_forbidden: bool, what: &str) -> Result<()> {
    let text = || format!("a message listener cannot {what}, which would wait for the listener");
    if is_forbidden { Err(Error::new(ErrorKind::IllegalState, text())) } else { Ok(()) }
}

pub(crate) fn forbid_within_connection(link: &ConnectionState, verb: &str) -> Result<()> {
    let is_own = is_within(|source| std::ptr::eq(&*source.session.link, link));
    forbid(is_own, &format!("{verb} its own connection"))
}

pub(crate) fn forbid_within_session(session: &Work) -> Result<()> {
    forbid(is_within(|source| std::ptr::eq(&*source.session, session)), "close its own session")
}

/// A consumer that passes its messages to a handler, from [`Consumer::listen`].
///
/// It runs until it is closed or dropped, or its session is closed. It sits out a database that is
/// down, and reports its failures to the
/// [exception listener](crate::Connection::set_exception_listener).
#[must_use = "a listener stops when it is dropped"]
pub struct Listener(Arc<Shared>);

opaque_debug!(Listener);

struct Shared {
    source: Arc<Source>,
    stop: CancellationToken,
    stopped: CancellationToken,
    keeps_consumer: AtomicBool,
}

impl Listener {
    pub(crate) fn start<H, F, E>(source: Arc<Source>, handler: H) -> Result<Self>
    where
        H: FnOnce(ReceivedMessage) -> F + Clone + Send + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let session = source.session.clone();
        session.check_open()?;
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let shared = Arc::new(Shared { source, stop, stopped, keeps_consumer: false.into() });
        let call = move |message| {
            let handler = handler.clone();
            let call = async { handler(message).await.err().map(|error| format!("{error:#}")) };
            AssertUnwindSafe(call).catch_unwind().map(|called| called.unwrap_or_else(panicked))
        };
        let task = RUNNING.scope(shared.source.clone(), shared.clone().run(call));
        session.listeners.spawn_on(task, &session.link.runtime);
        Ok(Self(shared))
    }

    /// Waits for a running call of the handler, and [closes](Consumer::close) the consumer. If the
    /// handler itself calls this, the consumer closes when the handler has returned.
    pub async fn close(&self) -> Result<()> {
        self.0.stop.cancel();
        if self.is_calling() {
            return Ok(());
        }
        self.0.stopped.cancelled().await;
        self.0.source.session.settlements.finish().await
    }

    /// Waits for a running call of the handler, and gives the consumer back.
    pub async fn remove(self) -> Result<Consumer> {
        forbid(self.is_calling(), "remove itself")?;
        self.0.keeps_consumer.store(true, Ordering::Release);
        self.0.stop.cancel();
        self.0.stopped.cancelled().await;
        Ok(Consumer::new(self.0.source.clone()))
    }

    fn is_calling(&self) -> bool {
        is_within(|source| std::ptr::eq(source, &*self.0.source))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

fn panicked(panic: Box<dyn std::any::Any + Send>) -> Option<String> {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Some(format!("the listener panicked: {text}"))
}

impl Shared {
    /// `call` gives the reason if the handler failed.
    async fn run<F>(self: Arc<Self>, mut call: impl FnMut(ReceivedMessage) -> F)
    where
        F: Future<Output = Option<String>>,
    {
        let _stopped = self.stopped.clone().drop_guard();
        let (source, session) = (&self.source, &self.source.session);
        while let Some(held) = self.stop.run_until_cancelled(self.next()).await.flatten() {
            let turn = self.stop.run_until_cancelled(self.turn()).await;
            // While it waited, another listener may have rolled back or the connection stopped.
            let may_deliver = turn.is_some()
                && session.phase() == Phase::Started
                && session.recoveries() == held.recoveries;
            if !may_deliver {
                source.put_back(held);
                continue;
            }
            let message = source.message(&held);
            let span = session.link.aq.process_span(&held.delivery);
            if session.hold(held).is_ok() {
                let failure = call(message).instrument(span).await;
                if let Some(reason) = &failure {
                    tracing::warn!(reason, "a JMS message listener failed");
                }
                session.after_listener(failure);
            }
        }
        if !self.keeps_consumer.load(Ordering::Acquire) {
            source.shut();
        }
    }

    async fn next(&self) -> Option<Held> {
        loop {
            self.catch_up().await;
            let error = match self.source.take(Wait::Forever).await {
                Ok(held) => return held,
                Err(error) if error.is_closed() => return None,
                Err(error) => error,
            };
            let is_final = matches!(
                error.kind(),
                ErrorKind::InvalidDestination | ErrorKind::IllegalArgument | ErrorKind::Security
            );
            let exceptions = &self.source.session.link.exceptions;
            if is_final {
                exceptions.report(error.context("a message listener has stopped"));
                return None;
            }
            exceptions.report(error);
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        let turn = self.source.session.listener_turn.lock().await;
        self.catch_up().await;
        turn
    }

    async fn catch_up(&self) {
        let session = &self.source.session;
        while let Err(error) = session.ready_to_deliver().await {
            session.link.exceptions.report(error);
        }
    }
}
