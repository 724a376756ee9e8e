//! A runner's duty to take snapshots. Of runners that find one due at once, only one stores it.

use std::sync::Arc;

use aq_model::ErrorKind;

use crate::admin::Admin;
use crate::engine::Engine;

pub(super) async fn keep_taking(engine: Arc<Engine>) {
    // It looks again sooner than the next is due, because the settings may change.
    let longest_pause = engine.config.tick() * 5;
    let admin = Admin::new(engine);
    loop {
        let pause = match admin.snapshot_if_due().await {
            Ok(pause) => pause,
            Err(error) if error.kind() == ErrorKind::Unsupported => return,
            Err(error) => {
                tracing::warn!(%error, "could not take a snapshot, and will try again");
                longest_pause
            }
        };
        tokio::time::sleep(pause.min(longest_pause)).await;
    }
}
