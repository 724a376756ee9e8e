//! The signal to shut down, which any number of requests can wait for.

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

#[derive(Clone)]
pub(super) struct Stop(Shared<BoxFuture<'static, ()>>);

impl Stop {
    pub(super) fn on(signal: impl Future + Send + 'static) -> Self {
        Self(signal.map(drop).boxed().shared())
    }

    pub(super) async fn comes(&self) {
        self.0.clone().await;
    }

    pub(super) fn has_come(&self) -> bool {
        self.comes().now_or_never().is_some()
    }

    /// Gives `None` if the signal comes first, and then drops the work.
    pub(super) async fn cuts_short<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.comes() => None,
        }
    }
}
