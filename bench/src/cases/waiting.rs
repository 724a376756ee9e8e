//! Consumers with nothing to do: how fast they wake, and what they cost asleep.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aq::QueueSpec;
use futures::TryStreamExt;
use sqlx::postgres::PgListener;
use sqlx::{Connection, PgConnection, query, query_scalar};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Options;
use crate::database::{Database, QUEUE, connect};
use crate::orders::{Ledger, Order};
use crate::report::{Report, Target::AtMost, percentile};
use crate::sides::install_bare;
use crate::tasks::{column, interleave};

/// An order's number, and when its handler started.
type Arrival = (usize, Instant);

/// The median and the 99th percentile, in microseconds.
async fn latencies(
    count: usize,
    arrivals: &mut UnboundedReceiver<Arrival>,
    mut send: impl AsyncFnMut(Order) -> Result<()>,
) -> Result<[f64; 2]> {
    let (ledger, mut waits) = (Ledger::default(), Vec::new());
    for _ in 0..count {
        // Long enough for the consumer to fall asleep.
        sleep(Duration::from_millis(3)).await;
        let started = Instant::now();
        send(ledger.order()).await?;
        let (number, arrived) = arrivals.recv().await.context("the consumer ended")?;
        ledger.arrived(number);
        waits.push((arrived - started).as_secs_f64() * 1e6);
    }
    ledger.check(0).map(|()| [percentile(&waits, 50), percentile(&waits, 99)])
}

async fn delete_when_notified(
    mut listener: PgListener,
    arrive: UnboundedSender<Arrival>,
) -> Result<()> {
    loop {
        listener.recv().await?;
        let delete = query_scalar::<_, Vec<u8>>("DELETE FROM bare RETURNING body");
        for body in delete.fetch_all(&mut listener).await? {
            arrive.send((serde_json::from_slice::<Order>(&body)?.number, Instant::now()))?;
        }
    }
}

pub async fn wake_up(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    database.renew_queue(QueueSpec::new(QUEUE)).await?;
    install_bare(&database).await?;
    let (arrive, mut arrivals) = unbounded_channel();
    let mut consumers = JoinSet::new();

    let mut listener = PgListener::connect(&database.url).await?;
    listener.listen("bare").await?;
    consumers.spawn(delete_when_notified(listener, arrive.clone()));
    // A client of its own, so that it can hear of a send only through the database.
    let other = connect(&database.url).await?;
    let handler = async move |order: Order| arrive.send((order.number, Instant::now()));
    let worker = other.queue(QUEUE).consumer(None).process_without_tx(handler);
    consumers.spawn(async { Ok(worker.await?) });

    let (orders, count) = (database.orders(), options.messages(400));
    let mut held = PgConnection::connect(&database.url).await?;
    let [aq, bare] = interleave(options, [true, false], async |&is_aq| {
        let send = async |order: Order| {
            if is_aq {
                return Ok(orders.enqueue(order).await.map(drop)?);
            }
            let insert = query(
                "WITH sent AS (INSERT INTO bare (body) VALUES ($1)) SELECT pg_notify('bare', '')",
            );
            Ok(insert.bind(serde_json::to_vec(&order)?).execute(&mut held).await.map(drop)?)
        };
        latencies(count, &mut arrivals, send).await
    })
    .await?;
    let (median, tail) = (column(&aq, |round| round[0]), column(&aq, |round| round[1]));
    let bare = ("bare INSERT, NOTIFY, DELETE", &*column(&bare, |round| round[0]));
    report.compare(("wake-up, median", "µs"), &median, bare, Some(AtMost(1.5)));
    let own_median = ("the median", &*median);
    report.compare(("wake-up, 99th percentile", "µs"), &tail, own_median, Some(AtMost(5.0)));
    consumers.shutdown().await;
    other.close().await;
    database.destroy().await
}

/// The connections that a process with this many idle consumers has, and its statements a second.
async fn idle_cost(options: &Options, consumers: usize) -> Result<(f64, f64)> {
    let database = Database::create(&options.url).await?;
    database.renew_queue(QueueSpec::new(QUEUE)).await?;
    database.run("CREATE EXTENSION pg_stat_statements").await?;
    database.aq.close().await;
    let mut url: url::Url = database.url.parse()?;
    url.query_pairs_mut().append_pair("application_name", "idle");
    let aq = connect(url.as_str()).await?;
    let mut waiting = JoinSet::new();
    for mut consumer in (0..consumers).map(|_| aq.queue(QUEUE).consumer(None)) {
        waiting.spawn(async move { consumer.try_next().await.map(drop) });
    }
    let count = async |sql| query_scalar::<_, f64>(sql).fetch_one(&database.pool).await;
    let statements = "SELECT coalesce(sum(calls), 0)::float8 FROM pg_stat_statements
                      WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                        AND query NOT LIKE '%pg_stat_%'";
    // By then the pool has closed what the start opened, and the consumers are between two polls.
    sleep(Duration::from_millis(62_500)).await;
    let before = count(statements).await?;
    sleep(Duration::from_secs(15)).await;
    let per_second = (count(statements).await? - before) / 15.0;
    let connections = count(
        "SELECT count(*)::float8 FROM pg_stat_activity
         WHERE application_name = 'idle' AND datname = current_database()",
    );
    let connections = connections.await?;
    waiting.shutdown().await;
    aq.close().await;
    database.destroy().await.map(|()| (connections, per_second))
}

pub async fn idle(options: &Options, report: &mut Report) -> Result<()> {
    let ((connections, many), (_, few)) =
        tokio::try_join!(idle_cost(options, 1000), idle_cost(options, 10))?;
    let case = "1,000 idle consumers";
    report.state((case, "connections"), &[connections], AtMost(2.0));
    // A statement or two may fall either side of the window.
    report.compare((case, "statements/s"), &[many], ("10 idle", &[few]), Some(AtMost(1.1)));
    Ok(())
}
