//! A long run through vacuums and checkpoints, which shows the rate and the size of the tables.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aq::QueueSpec;
use futures::TryStreamExt;
use sqlx::query_as;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Options;
use crate::cases::{CONSUMERS, SENDERS};
use crate::database::{Database, QUEUE};
use crate::orders::Ledger;
use crate::report::{Report, Target, percentile};
use crate::tasks::Quota;

/// Senders pause at this depth, so that the run measures a steady state.
const BACKLOG: usize = 20_000;
const SAMPLES: u32 = 20;

pub async fn run(options: &Options, length: Duration, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    database.renew_queue(QueueSpec::new(QUEUE)).await?;
    let (ledger, quota) = (Ledger::default(), Quota::new(usize::MAX));
    let mut tasks = JoinSet::<aq::Result<()>>::new();
    for _ in 0..SENDERS {
        let (orders, ledger, quota) = (database.orders(), ledger.clone(), quota.clone());
        tasks.spawn(async move {
            while quota.take() {
                match ledger.sent().saturating_sub(ledger.arrivals()) {
                    ..BACKLOG => _ = orders.enqueue(ledger.order()).await?,
                    _ => sleep(Duration::from_millis(10)).await,
                }
            }
            Ok(())
        });
    }
    for _ in 0..CONSUMERS {
        let consumer = database.orders().consumer(None).stop_when_idle(Duration::from_secs(5));
        let ledger = ledger.clone();
        tasks.spawn(consumer.try_for_each(move |order| {
            ledger.arrived(order.body().number);
            order.ack().into_future()
        }));
    }

    let (mut rates, mut sizes) = (Vec::new(), Vec::new());
    for sample in 1..=SAMPLES {
        let (started, before) = (Instant::now(), ledger.arrivals());
        sleep(length / SAMPLES).await;
        let rate = (ledger.arrivals() - before) as f64 / started.elapsed().as_secs_f64();
        let (size, vacuums): (f64, i64) = query_as(
            "SELECT (sum(pg_total_relation_size(relid)) / 1048576)::float8, max(autovacuum_count)
             FROM pg_stat_user_tables WHERE schemaname = 'aq'",
        )
        .fetch_one(&database.pool)
        .await?;
        let seconds = (length * sample / SAMPLES).as_secs();
        eprintln!("{seconds:>5} s: {rate:>7.0} messages/s, {size:>6.0} MiB, {vacuums} vacuums");
        rates.push(rate);
        sizes.push(size);
    }
    quota.end();
    tasks.join_all().await.into_iter().collect::<aq::Result<()>>()?;
    ledger.check(0).context("the soak")?;

    let half = rates.len() / 2;
    let halves = |values: &[f64], percent| {
        [&values[half..], &values[..half]].map(|half| [percentile(half, percent)])
    };
    let [late, early] = halves(&rates, 50);
    let case = (&*format!("soak of {} messages, second half", ledger.sent()), "messages/s");
    report.compare(case, &late, ("first half", &early), Some(Target::AtLeast(0.9)));
    let [late, early] = halves(&sizes, 100);
    let case = ("soak, tables at the end", "MiB");
    report.compare(case, &late, ("half way", &early), Some(Target::AtMost(1.2)));
    database.destroy().await
}
