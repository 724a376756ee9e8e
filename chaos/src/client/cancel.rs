//! Drops futures at an await that is chosen at random.

use std::future::poll_fn;
use std::task::Poll;

use fastrand::Rng;

use crate::journal::Event;

/// Runs a future, but drops one in ten part-way if it waits often enough, and then gives `None`.
pub(super) fn sometimes<F: Future>(
    rng: &mut Rng,
    future: F,
) -> impl Future<Output = Option<F::Output>> + use<F> {
    // Each wait has two moments: as it begins, and when it has been woken.
    let mut moments = if rng.u8(..10) == 0 { rng.u64(1..4) * rng.u64(1..8) } else { u64::MAX };
    let mut is_time = move || {
        moments = moments.saturating_sub(1);
        moments == 0
    };
    async move {
        let mut future = std::pin::pin!(future);
        let mut has_waited = false;
        let output = poll_fn(|cx| {
            if std::mem::replace(&mut has_waited, true) && is_time() {
                return Poll::Ready(None);
            }
            match future.as_mut().poll(cx) {
                Poll::Pending if is_time() => Poll::Ready(None),
                polled => polled.map(Some),
            }
        });
        let output = output.await;
        if output.is_none() {
            Event::Cancelled.record();
        }
        output
    }
}
