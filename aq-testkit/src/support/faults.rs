//! The plan by which the store under test fails as a network or a server does.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use aq_core::store::Signals;
use aq_core::{Error, ErrorKind, Result};
use tokio::sync::Notify;

/// The calls that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Begin,
    Commit,
    Enqueue,
    Claim,
    Settle,
    Heartbeat,
    Maintain,
    Watch,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The call does not reach the database.
    Refused,
    /// The database answers with an error that AQ does not know.
    Broken,
    /// The call takes effect, but the caller does not learn of it.
    AnswerLost,
    /// Nothing comes back, as over a cut cable.
    Silence,
}

#[derive(Default)]
pub(crate) struct Faults {
    plan: Mutex<Plan>,
    someone_sleeps: Notify,
}

#[derive(Default)]
struct Plan {
    once: HashMap<Call, Fault>,
    blocked: Vec<Call>,
    is_down: bool,
    struck_at: Vec<Instant>,
}

impl Faults {
    pub(crate) fn fail_next(&self, call: Call, fault: Fault) {
        self.plan.lock().unwrap().once.insert(call, fault);
    }

    /// Refuses every such call from now on.
    pub(crate) fn block(&self, call: Call) {
        self.plan.lock().unwrap().blocked.push(call);
    }

    /// Refuses all calls from now on. To other clients, this one is dead.
    pub(crate) fn cut_off(&self) {
        self.plan.lock().unwrap().is_down = true;
    }

    pub(crate) fn clear(&self) {
        *self.plan.lock().unwrap() = Plan::default();
    }

    /// How many calls have been made to fail.
    pub(crate) fn struck(&self) -> usize {
        self.plan.lock().unwrap().struck_at.len()
    }

    /// Waits for failed calls, and checks that each pause between them is at least that long. A
    /// busy machine can only lengthen a pause.
    pub(crate) async fn expect_pauses(&self, millis: &[u64]) -> Result<()> {
        super::until(true, async || Ok(self.struck() > millis.len())).await?;
        let times = self.plan.lock().unwrap().struck_at.clone();
        let pauses = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
        let is_long = |(pause, least): (&Duration, &u64)| *pause >= Duration::from_millis(*least);
        assert!(pauses.iter().zip(millis).all(is_long), "{pauses:?}, not {millis:?} ms");
        Ok(())
    }

    /// Returns once a call of this client has found nothing and is waiting.
    pub(crate) async fn until_asleep(&self) {
        self.someone_sleeps.notified().await;
    }

    pub(super) async fn report_sleepers(&self, signals: &Signals) -> Result<()> {
        loop {
            if !signals.awaited().is_empty() {
                self.someone_sleeps.notify_waiters();
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn draw(&self, call: Call) -> Option<Fault> {
        let mut plan = self.plan.lock().unwrap();
        let is_blocked = plan.is_down || plan.blocked.contains(&call);
        let fault = if is_blocked { Some(Fault::Refused) } else { plan.once.remove(&call) };
        plan.struck_at.extend(fault.map(|_| Instant::now()));
        fault
    }

    pub(super) async fn pass<T>(
        &self,
        call: Call,
        real: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        // Gives even a store that never waits a point at which its caller can be dropped.
        tokio::task::yield_now().await;
        match self.draw(call) {
            None => real.await,
            Some(Fault::Refused) => Err(Error::new(ErrorKind::Unavailable, "a simulated outage")),
            Some(Fault::Broken) => Err(Error::new(ErrorKind::Storage, "a simulated failure")),
            Some(Fault::Silence) => std::future::pending().await,
            Some(Fault::AnswerLost) => {
                real.await?;
                Err(Error::new(ErrorKind::OutcomeUnknown, "a simulated loss of the answer"))
            }
        }
    }
}
