//! A session's acknowledgements and returns, on their way to the database.

use std::collections::VecDeque;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::Result;
use crate::connection_state::Running;

/// How many acknowledgements a `DupsOkAcknowledge` session may have on their way.
const MAX_LAZY: usize = 256;

pub(crate) type Settlement = Running<aq_core::Result<()>>;

#[derive(Default)]
pub(crate) struct Settlements(Mutex<Line>);

#[derive(Default)]
struct Line {
    /// Oldest first.
    pending: VecDeque<Settlement>,
    /// How many from the front must end before the next fetch.
    urgent: usize,
}

impl Settlements {
    /// Sets a native settlement going. The engine finishes it whether or not anybody waits.
    pub(crate) fn start(&self, settlement: BoxFuture<'static, aq_core::Result<()>>) {
        self.track(begun(settlement));
    }

    /// As [`start`](Self::start), but fetching may go on meanwhile.
    pub(crate) fn start_lazily(&self, settlement: BoxFuture<'static, aq_core::Result<()>>) {
        let settlement = begun(settlement);
        let mut line = self.0.lock();
        line.pending.push_back(settlement);
        line.urgent = line.urgent.max(line.pending.len().saturating_sub(MAX_LAZY));
    }

    pub(crate) fn track(&self, settlement: Settlement) {
        let mut line = self.0.lock();
        // A session that only sends never catches up.
        while line.pending.pop_front_if(|oldest| matches!(oldest.peek(), Some(Ok(())))).is_some() {}
        line.pending.push_back(settlement);
        line.urgent = line.pending.len();
    }

    pub(crate) fn make_all_urgent(&self) {
        let mut line = self.0.lock();
        line.urgent = line.pending.len();
    }

    /// Waits for the urgent ones. It reports each failure once, even if the wait is cancelled and
    /// begun again.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        loop {
            let oldest = {
                let mut line = self.0.lock();
                while let Some(result) = line.pending.front().and_then(Running::peek).cloned() {
                    line.pending.pop_front();
                    line.urgent = line.urgent.saturating_sub(1);
                    result?;
                }
                line.pending.front().filter(|_| line.urgent > 0).cloned()
            };
            match oldest {
                Some(settlement) => drop(settlement.await),
                None => return Ok(()),
            }
        }
    }

    /// Waits for those that have been started so far, and leaves their failures to be reported.
    pub(crate) fn so_far(&self) -> impl Future<Output = ()> + use<> {
        let pending = self.0.lock().pending.clone();
        async {
            for settlement in pending {
                settlement.await.ok();
            }
        }
    }

    /// Waits for all, and reports the first failure.
    pub(crate) async fn finish(&self) -> Result<()> {
        self.so_far().await;
        let first = self.catch_up().await;
        while self.catch_up().await.is_err() {}
        first
    }
}

fn begun(settlement: BoxFuture<'static, aq_core::Result<()>>) -> Settlement {
    let settlement = settlement.shared();
    settlement.clone().now_or_never();
    settlement
}
