//! Judges unchecked copies after each round of the time manager. A consumer in SQL cannot judge them,
//! and the statistics count them all until someone does.

use std::sync::Arc;

use aq_model::{ErrorKind, Result};
use aq_store::UncheckedStore;
use tokio::time::{Instant, sleep};

use super::Engine;
use super::scan::{PAGE_BYTES, Seen};

const PAGE: u32 = 256;

/// It has a task of its own, so that slow rules delay no other timed work.
pub(crate) fn start_judge(engine: &Arc<Engine>) {
    if !engine.config.judges_unchecked || engine.store.unchecked().is_none() {
        return;
    }
    let (weak, tick) = (Arc::downgrade(engine), engine.config.tick());
    let rounds = engine.time_manager.rounds();
    engine.spawn_background(async move {
        sleep(tick).await;
        loop {
            rounds.notified().await;
            let Some(engine) = weak.upgrade() else { return };
            let started = Instant::now();
            if let Err(error) = judge_all(&engine).await {
                tracing::warn!(%error, "could not look for unchecked copies yet");
            }
            drop(engine);
            // Copies that this client cannot judge are read again each time.
            sleep(started.elapsed().min(tick * 5)).await;
        }
    });
}

async fn judge_all(engine: &Engine) -> Result<()> {
    use ErrorKind::{Busy, Closed, NotFound, PermissionDenied};
    let Some(store) = engine.store.unchecked() else { return Ok(()) };
    for queue in store.queues_with_unchecked().await? {
        if let Err(error) = judge_queue(engine, store, &queue).await
            && !matches!(error.kind(), Busy | Closed | NotFound | PermissionDenied)
        {
            tracing::warn!(%error, queue, "could not judge unchecked copies yet");
        }
    }
    Ok(())
}

/// Stops after a tick's time if it has got anywhere, so that a busy queue starves no other.
async fn judge_queue(engine: &Engine, store: &dyn UncheckedStore, name: &str) -> Result<()> {
    let queue = engine.queues.load(None, name).await?;
    let (deadline, mut after) = (Instant::now() + engine.config.tick(), None);
    loop {
        let page = store.read_unchecked(&queue.record, after.as_ref(), PAGE, PAGE_BYTES).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = Some(last.position.key.clone());
        let (mut wanted, mut turned_down) = (Vec::new(), Vec::new());
        for seen in page.into_iter().map(|copy| Seen::new(&queue, copy)) {
            // What this client cannot read is left to another, or to a consumer, which counts an attempt.
            match seen.turned_down() {
                Ok(None) => wanted.push(seen.key),
                Ok(Some(unwanted)) => turned_down.push(unwanted),
                Err(_) => {}
            }
        }
        if !(wanted.is_empty() && turned_down.is_empty()) {
            store.put_verdicts(&queue.record, &wanted, &turned_down).await?;
            if Instant::now() >= deadline {
                return Ok(());
            }
        }
    }
}
