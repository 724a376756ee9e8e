//! Failures that no call can report, on their way to the exception listener.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::error::{Error, ErrorKind, Result};

#[derive(Clone, Default)]
pub(crate) struct Exceptions(Arc<Mutex<Option<mpsc::UnboundedSender<Error>>>>);

impl Exceptions {
    pub(crate) fn report(&self, error: Error) {
        tracing::warn!(%error, "a JMS connection met a failure that no call could report");
        if let Some(listener) = &*self.0.lock() {
            listener.send(error).ok();
        }
    }

    /// Gives the task that calls the listener, until it is replaced or removed.
    pub(crate) fn listen<L, S>(
        &self,
        mut listener: L,
        outages: S,
    ) -> impl Future<Output = ()> + use<L, S>
    where
        L: FnMut(Error),
        S: Stream<Item = aq_core::Error>,
    {
        let (sender, mut reported) = mpsc::unbounded_channel();
        *self.0.lock() = Some(sender);
        async move {
            let mut outages = pin!(outages.fuse());
            loop {
                let error = tokio::select! {
                    biased;
                    error = reported.recv() => error,
                    Some(outage) = outages.next() => Some(Error::of_kind(ErrorKind::Provider, outage)),
                };
                let Some(error) = error else { return };
                catch_unwind(AssertUnwindSafe(|| listener(error))).ok();
            }
        }
    }

    pub(crate) fn remove_listener(&self) {
        *self.0.lock() = None;
    }

    /// A way to pass on the result of work that outlives its caller.
    pub(crate) fn promise<T>(&self) -> (Promise<T>, Outcome<T>) {
        let (sender, receiver) = oneshot::channel();
        (Promise(sender, self.clone()), Outcome(receiver, self.clone()))
    }
}

/// Where work leaves its result. A failure that nobody waits for goes to the exception listener.
pub(crate) struct Promise<T>(oneshot::Sender<Result<T>>, Exceptions);

impl<T> Promise<T> {
    pub(crate) fn keep(self, result: Result<T>) {
        if let Err(Err(unheard)) = self.0.send(result) {
            self.1.report(unheard);
        }
    }
}

/// The result that a [`Promise`] gives. If this is dropped, a failure goes to the exception listener instead.
pub(crate) struct Outcome<T>(oneshot::Receiver<Result<T>>, Exceptions);

impl<T> Future for Outcome<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Poll::Ready(ready!(self.0.poll_unpin(cx)).unwrap_or_else(|_| Err(Error::closed("runtime"))))
    }
}

impl<T> Drop for Outcome<T> {
    fn drop(&mut self) {
        self.0.close();
        if let Ok(Err(unheard)) = self.0.try_recv() {
            self.1.report(unheard);
        }
    }
}
