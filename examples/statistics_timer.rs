//! Times the monitoring calls on 1,000 queues, one of which holds 1,000,000 messages.
//!
//! `cargo run --example statistics_timer URL` fills the database first, unless it has done so before.
//! Give it one that you can throw away.

use std::time::{Duration, Instant};

use aq::{Aq, Result};

async fn fill(aq: &Aq) -> Result<()> {
    for name in (1..1000).map(|number| format!("q{number}")).chain(["big".to_owned()]) {
        aq.admin().ensure_queue(name.as_str()).await?;
        aq.queue(name).enqueue_all(["hello"; 10]).await?;
    }
    for _ in 0..1000 {
        aq.queue("big").enqueue_all(["hello"; 1000]).await?;
    }
    Ok(())
}

/// Prints the first time, and the median of five more.
async fn time<T>(what: &str, call: impl AsyncFn() -> Result<T>) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..6 {
        let started = Instant::now();
        call().await?;
        times.push(started.elapsed());
    }
    times[1..].sort();
    println!("{what:<36} first {:>8.1?}, then {:>8.1?}", times[0], times[3]);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "sqlite:statistics.db".to_owned());
    let aq = aq::connect(&url).await?;
    let (admin, big) = (aq.admin(), aq.queue("big"));
    if admin.queue("big").await.is_err() {
        fill(&aq).await?;
    }
    time("stats", async || admin.stats("big").await).await?;
    time("a send, a take and stats", async || {
        big.enqueue("hello").await?;
        big.dequeue().batch(1).await?.ack().await?;
        admin.stats("big").await
    })
    .await?;
    time("overview", async || admin.overview().await).await?;
    time("take_snapshot", async || admin.take_snapshot().await).await?;
    time("overview with rates", async || admin.overview().await).await?;
    time("history", async || admin.history("big", Duration::MAX, 300).await).await?;
    time("live_consumers", async || admin.live_consumers("big").await).await?;
    time("dead_letter_groups", async || admin.dead_letter_groups("big", 100).await).await?;
    time("doctor", async || admin.doctor().await).await?;
    aq.close().await;
    Ok(())
}
