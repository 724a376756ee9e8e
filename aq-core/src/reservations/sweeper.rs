//! The background work that ends reservations.

use std::sync::Arc;

use aq_model::{ErrorKind, Result};
use tokio::time::sleep;

use crate::admin::Admin;
use crate::engine::Engine;

/// Ends the reservations of dead clients, often enough that they go within the lease time.
pub(crate) fn start_sweeper(engine: &Arc<Engine>) {
    let (weak, period) = (Arc::downgrade(engine), engine.config.lease_time / 6);
    let first = engine.config.tick();
    engine.spawn_background(async move {
        sleep(first).await;
        while let Some(engine) = weak.upgrade() {
            match sweep(&engine).await {
                Ok(()) => {}
                // That is left to a client which may administer.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                Err(error) if error.kind() == ErrorKind::Closed => return,
                Err(error) => tracing::warn!(%error, "could not end lapsed reservations yet"),
            }
            drop(engine);
            sleep(period).await;
        }
    });
}

async fn sweep(engine: &Arc<Engine>) -> Result<()> {
    let has_abandoned = engine.presence.take_abandoned();
    let swept = Admin::new(engine.clone()).sweep_reservations(has_abandoned).await;
    swept.inspect_err(|_| {
        if has_abandoned {
            engine.presence.note_abandoned();
        }
    })
}

/// For closing. What fails here is ended by the next client that sweeps.
pub(crate) async fn release_reservations(engine: &Arc<Engine>) {
    if engine.presence.give_up_all_tickets()
        && let Err(error) = Admin::new(engine.clone()).sweep_reservations(true).await
    {
        tracing::warn!(%error, "could not release all reservations while closing");
    }
}
