//! Runs a test against a real server, and waits for what it does.

use std::time::Duration;

/// Only a test that has failed takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(240);

/// Whether a test that has a long form runs that.
pub(crate) fn is_long() -> bool {
    std::env::var_os("AQ_SLOW_TESTS").is_some()
}

pub(crate) fn run(test: impl Future<Output = ()>) {
    let limit = if is_long() { 5 * PATIENCE } else { PATIENCE };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(limit, test).await.expect("it hangs") });
}

pub(crate) async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    while !is_so().await {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
