//! Running work from many tasks, and timing it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;
use futures::future::try_join_all;

use crate::Options;

/// A number of steps that tasks share.
#[derive(Clone)]
pub struct Quota(Arc<AtomicUsize>);

impl Quota {
    pub fn new(steps: usize) -> Self {
        Self(Arc::new(steps.into()))
    }

    pub fn take(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    pub fn end(&self) {
        self.0.store(0, Relaxed);
    }
}

/// Runs each future as a task, and gives their results.
pub async fn spawn_all<T: Send + 'static>(
    tasks: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    try_join_all(tasks.into_iter().map(tokio::spawn).map(async |task| task.await?)).await
}

/// Messages a second.
pub async fn rate<T>(messages: usize, work: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(messages as f64 / started.elapsed().as_secs_f64())
}

/// Measures the sides in turn, each round starting with another, so that a change in the machine's
/// speed meets them alike. Gives each side's results.
pub async fn interleave<S, T, const N: usize>(
    options: &Options,
    sides: [S; N],
    mut measure: impl AsyncFnMut(&S) -> Result<T>,
) -> Result<[Vec<T>; N]> {
    let mut results = [const { Vec::new() }; N];
    for round in 0..usize::from(options.rounds) {
        for side in (0..N).map(|turn| (round + turn) % N) {
            results[side].push(measure(&sides[side]).await?);
        }
    }
    Ok(results)
}

/// One figure out of each round's result.
pub fn column<T>(rounds: &[T], figure: impl Fn(&T) -> f64) -> Vec<f64> {
    rounds.iter().map(figure).collect()
}
