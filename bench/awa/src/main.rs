//! Drains a backlog of COUNT jobs with awa, over PARTITIONS queues, and prints the jobs a second.
//!
//! The settings are those that awa's manual gives for the highest rate: its queue storage, a bulk
//! COPY, the default claim and completion batches of 512, and more than 1,024 workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use awa::model::insert::params_with;
use awa::{Client, InsertOpts, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool};

const WORKERS: u32 = 2000;

#[derive(Serialize, Deserialize, JobArgs)]
struct Order {
    number: usize,
    price: f64,
    note: String,
}

async fn fill(pool: &PgPool, queues: &[String], count: usize, note: &str) -> Result<QueueStorage> {
    pool.execute("DROP SCHEMA IF EXISTS awa CASCADE").await?;
    awa::migrations::run(pool).await?;
    let storage = QueueStorage::new(QueueStorageConfig::default())?;
    storage.install(pool).await?;
    let job = |(number, queue): (usize, &String)| {
        let options = InsertOpts { queue: queue.clone(), ..InsertOpts::default() };
        params_with(&Order { number, price: 23.2, note: note.to_owned() }, options)
    };
    let jobs: Result<Vec<_>, _> = (0..count).zip(queues.iter().cycle()).map(job).collect();
    for chunk in jobs?.chunks(5000) {
        storage.enqueue_params_copy(pool, chunk).await?;
    }
    pool.execute("ANALYZE").await?;
    Ok(storage)
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, count, note, partitions] = &arguments[..] else {
        bail!("usage: aq-bench-awa COUNT NOTE PARTITIONS")
    };
    let (count, partitions): (usize, u32) = (count.parse()?, partitions.parse()?);
    let queues = Vec::from_iter((0..partitions).map(|number| format!("orders{number}")));
    let url = std::env::var("DATABASE_URL")?;
    let pool = PgPoolOptions::new().max_connections(20).test_before_acquire(false);
    let pool = pool.connect(&url).await?;
    let storage = fill(&pool, &queues, count, note).await?;

    let runs = Arc::new(Vec::from_iter((0..count).map(|_| AtomicUsize::new(0))));
    let noted = runs.clone();
    let mut client = Client::builder(pool.clone()).register::<Order, _, _>(move |order, _| {
        noted[order.number].fetch_add(1, Relaxed);
        async { Ok(JobResult::Completed) }
    });
    for queue in &queues {
        let config = QueueConfig { max_workers: WORKERS / partitions, ..QueueConfig::default() };
        client = client.queue(queue, config);
    }
    let (client, started) = (client.build()?, Instant::now());
    client.start().await?;
    for run in runs.iter() {
        while run.load(Relaxed) == 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
    // The last completions are not waited for, which is in awa's favour.
    let elapsed = started.elapsed();
    client.shutdown(Duration::from_secs(30)).await;

    for queue in &queues {
        let left = storage.queue_counts(&pool, queue).await?;
        ensure!(left.available + left.running == 0, "jobs are left");
    }
    ensure!(runs.iter().all(|run| run.load(Relaxed) == 1), "a job ran twice");
    pool.execute("DROP SCHEMA awa CASCADE").await?;
    println!("{}", count as f64 / elapsed.as_secs_f64());
    Ok(())
}
