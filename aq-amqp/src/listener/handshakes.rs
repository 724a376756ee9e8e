//! The places of connections that have yet to open.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const PLACES: usize = 256;
/// The time for each step that a peer has however many wait, so that a crowd does not evict itself.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Handshakes {
    places: Arc<Semaphore>,
    /// Has a permit while a newcomer waits for a place. The peer that has stalled longest takes it,
    /// and is evicted.
    notices: Semaphore,
}

/// The peer's place has gone to a newcomer.
pub(super) struct Evicted;

impl Handshakes {
    pub(super) fn new() -> Self {
        Self { places: Arc::new(Semaphore::new(PLACES)), notices: Semaphore::new(0) }
    }

    pub(super) async fn enter(&self) -> Option<OwnedSemaphorePermit> {
        if self.places.available_permits() == 0 {
            self.notices.add_permits(1);
        }
        let place = self.places.clone().acquire_owned().await;
        self.notices.forget_permits(usize::MAX);
        place.ok()
    }

    /// Waits for a step that is the peer's to take.
    pub(super) async fn wait_for<T>(&self, step: impl Future<Output = T>) -> Result<T, Evicted> {
        let notice = async {
            tokio::time::sleep(GRACE).await;
            self.notices.acquire().await.map(|notice| notice.forget())
        };
        tokio::select! {
            biased;
            done = step => Ok(done),
            _ = notice => Err(Evicted),
        }
    }
}
