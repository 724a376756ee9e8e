//! The state behind a session, which its producers, consumers and messages share.

mod acknowledging;
mod outbox;
mod sending;
mod transaction;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::connection_state::{ConnectionState, Phase, Running};
use crate::settlements::Settlements;
use crate::source::Source;
use crate::{Error, Result, SessionMode, listener};

pub(crate) use acknowledging::{Held, let_go};
pub use outbox::Completion;
pub(crate) use transaction::{Uncommitted, commit_alone};

pub(crate) struct Work {
    pub(crate) link: Arc<ConnectionState>,
    pub(crate) mode: SessionMode,
    pub(crate) phases: watch::Sender<Phase>,
    pub(crate) settlements: Settlements,
    pub(crate) outbox: outbox::Outbox,
    /// Held while one of the session's message listeners runs.
    pub(crate) listener_turn: tokio::sync::Mutex<()>,
    pub(crate) listeners: TaskTracker,
    open: Mutex<Open>,
    /// How often messages were handed back, so that a consumer can tell that what it fetched
    /// before would overtake them.
    recoveries: AtomicU64,
    sources: Mutex<Vec<Weak<Source>>>,
    closing: OnceLock<Running<Result<()>>>,
}

/// What the next commit, rollback, acknowledgement or recovery covers.
#[derive(Default)]
struct Open {
    sent: Vec<Uncommitted>,
    received: acknowledging::Unsettled,
}

impl Work {
    pub(crate) fn new(link: Arc<ConnectionState>, mode: SessionMode, phase: Phase) -> Self {
        Self {
            link,
            mode,
            phases: watch::Sender::new(phase),
            settlements: Settlements::default(),
            outbox: outbox::Outbox::default(),
            listener_turn: tokio::sync::Mutex::default(),
            listeners: TaskTracker::new(),
            open: Mutex::default(),
            recoveries: AtomicU64::new(0),
            sources: Mutex::default(),
            closing: OnceLock::new(),
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phases.borrow()
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.phase() == Phase::Closed { Err(Error::closed("session")) } else { Ok(()) }
    }

    /// Closing empties this after it has changed the phase, so nothing can slip in behind it.
    fn open(&self) -> Result<MutexGuard<'_, Open>> {
        let open = self.open.lock();
        self.check_open().map(|()| open)
    }

    pub(crate) fn enter(&self, next: Phase) {
        self.phases.send_if_modified(|phase| {
            (*phase < Phase::Closing || next > *phase) && std::mem::replace(phase, next) != next
        });
    }

    pub(crate) fn recoveries(&self) -> u64 {
        self.recoveries.load(Ordering::Acquire)
    }

    pub(crate) fn adopt(&self, source: &Arc<Source>) -> Result<()> {
        let mut sources = self.sources.lock();
        self.check_open()?;
        sources.retain(|source| source.strong_count() > 0);
        sources.push(Arc::downgrade(source));
        Ok(())
    }

    pub(crate) async fn close(self: &Arc<Self>) -> Result<()> {
        self.start_closing()?.await
    }

    /// Only the first call reports a failure.
    pub(crate) fn start_closing(
        self: &Arc<Self>,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        listener::forbid_within_session(self)?;
        let is_first = self.closing.get().is_none();
        let closing = self.closing.get_or_init(|| self.link.detach(self.clone().wind_up())).clone();
        Ok(async move {
            let closed = closing.await;
            if is_first { closed } else { Ok(()) }
        })
    }

    async fn wind_up(self: Arc<Self>) -> Result<()> {
        self.enter(Phase::Closing);
        self.listeners.close();
        self.listeners.wait().await;
        self.enter(Phase::Closed);
        let received = std::mem::take(&mut *self.open.lock()).received;
        self.hand_back(received, "the JMS session was closed");
        let sources = std::mem::take(&mut *self.sources.lock());
        sources.iter().filter_map(Weak::upgrade).for_each(|source| source.shut());
        self.outbox.flush().await;
        self.settlements.finish().await
    }
}
