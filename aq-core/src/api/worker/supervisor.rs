//! What surrounds each run of a handler: its span, its time limit, its metrics and a net for panics.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use aq_model::Received;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::Span;

use super::meters::Meters;
use crate::api::outcome::HandlerError;
use crate::config::Config;
use crate::engine::spans;
use crate::panic::caught;

/// What all the runs of one worker share.
pub(super) struct Supervision {
    timeout: Option<Duration>,
    /// Those of the latest message. Only a consumer that merges queues ever needs others.
    meters: Mutex<Option<Arc<Meters>>>,
}

impl Supervision {
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, meters: Mutex::default() }
    }

    pub(super) fn of<T>(
        &self,
        config: &Config,
        first: &Received<T>,
        batch: &[&Received<T>],
    ) -> Supervisor {
        let meters = {
            let mut latest = self.meters.lock();
            latest.take_if(|meters| !meters.are_for(first));
            latest.get_or_insert_with(|| Arc::new(Meters::register(first))).clone()
        };
        Supervisor { span: spans::process_span(config, batch), timeout: self.timeout, meters }
    }
}

/// Watches over one attempt at a message or a batch.
#[derive(Clone)]
pub(super) struct Supervisor {
    pub(super) span: Span,
    pub(super) meters: Arc<Meters>,
    timeout: Option<Duration>,
}

impl Supervisor {
    /// Runs a handler. Its error, its panic and the end of its time all become a failure.
    pub(super) async fn run<E: Into<HandlerError>>(
        &self,
        handler: impl Future<Output = Result<(), E>>,
    ) -> Result<(), HandlerError> {
        let (started, running) = (Instant::now(), pin!(catching_panics("the handler", handler)));
        let handled = match self.timeout {
            None => running.await,
            Some(limit) => timeout(limit, running)
                .await
                .unwrap_or_else(|_| Err(HandlerError::timed_out(limit))),
        };
        self.meters.note_duration(started.elapsed());
        handled
    }

    /// Reports how the attempt has ended, which for a transaction is known only after its commit.
    pub(super) fn note_end(&self, failure: Option<&HandlerError>) {
        self.meters.note_outcome(failure);
        match failure {
            None => {}
            Some(snooze) if snooze.is_snooze() => {
                tracing::debug!(reason = snooze.reason(), "a handler put its message off");
            }
            Some(failure) => {
                tracing::warn!(reason = failure.reason(), "a handler failed");
                spans::note_failure(&self.span, "HandlerFailed", failure.reason());
            }
        }
    }
}

pub(super) fn catching_panics<E: Into<HandlerError>>(
    who: &'static str,
    work: impl Future<Output = Result<(), E>>,
) -> impl Future<Output = Result<(), HandlerError>> {
    let work = work.map(|result| result.map_err(Into::into));
    caught(who, work).map(|ended| ended.unwrap_or_else(|panic| Err(panic.into())))
}
