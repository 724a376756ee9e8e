//! The README's program: 16 handlers, each of which inserts a row in the transaction that consumes
//! its message. Both sides use the application's own pool, with sqlx's default settings.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aq::{Aq, PostgresStore, QueueSpec};
use pgmq::PGMQueueExt;
use serde_json::Value;
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool, query, query_as};

use super::{CONSUMERS, RATE};
use crate::Options;
use crate::database::{Client, Database, QUEUE};
use crate::delay::at_a_distance;
use crate::orders::{Ledger, Order};
use crate::report::{Report, Target::AtLeast};
use crate::sides::install_pgmq;
use crate::tasks::{Quota, interleave, rate, spawn_all};

const BATCH: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Process,
    ProcessBatch,
    Pgmq,
}

pub(super) async fn ship(order: Order, tx: &mut PgConnection) -> Result<()> {
    let insert = query("INSERT INTO shipments (id) VALUES ($1)");
    Ok(insert.bind(i64::try_from(order.number)?).execute(tx).await.map(drop)?)
}

async fn ship_all(orders: Vec<Order>, tx: &mut PgConnection) -> Result<()> {
    let ids: Result<Vec<_>, _> = orders.iter().map(|order| i64::try_from(order.number)).collect();
    let insert = query("INSERT INTO shipments (id) SELECT unnest($1)");
    Ok(insert.bind(ids?).execute(tx).await.map(drop)?)
}

struct Shop<'a> {
    database: &'a Database,
    pgmq: &'a PGMQueueExt,
    pool: PgPool,
    aq: Client,
}

impl Shop<'_> {
    /// Messages a second.
    async fn work_off(&self, side: Side, count: usize) -> Result<f64> {
        let Self { database, pgmq, .. } = self;
        database.run("TRUNCATE shipments").await?;
        if side == Side::Pgmq {
            pgmq.purge_queue(QUEUE).await?;
            pgmq.send_batch(QUEUE, &Vec::from_iter((0..count).map(Order::new))).await?;
        } else {
            database.renew_queue(QueueSpec::new(QUEUE)).await?;
            database.fill(&Ledger::default(), count, |order| order).await?;
        }
        database.run("ANALYZE").await?;
        let rate = rate(count, self.consume(side, count)).await?;
        let shipped = query_as("SELECT count(*), count(DISTINCT id) FROM shipments");
        let shipped: (i64, i64) = shipped.fetch_one(&database.pool).await?;
        ensure!(
            shipped == (count.try_into()?, count.try_into()?),
            "{count} orders gave {shipped:?}"
        );
        Ok(rate)
    }

    async fn consume(&self, side: Side, count: usize) -> Result<()> {
        let worker =
            || self.aq.queue(QUEUE).consumer(None).stop_after(count as u64).concurrency(CONSUMERS);
        match side {
            Side::Process => Ok(worker().process(ship).await?),
            Side::ProcessBatch => Ok(worker().process_batch(BATCH, ship_all).await?),
            Side::Pgmq => {
                let quota = Quota::new(count);
                let handlers = (0..CONSUMERS).map(|_| {
                    let (pgmq, pool, quota) = (self.pgmq.clone(), self.pool.clone(), quota.clone());
                    async move {
                        while quota.take() {
                            let mut tx = pool.begin().await?;
                            let popped =
                                pgmq.pop_with_cxn::<_, Order, Value>(QUEUE, &mut *tx).await?;
                            ship(popped.context("the queue ran dry")?.message, &mut tx).await?;
                            tx.commit().await?;
                        }
                        Ok(())
                    }
                });
                spawn_all(handlers).await.map(drop)
            }
        }
    }
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let pgmq = install_pgmq(&database).await?;
    database.run("CREATE TABLE shipments (id bigint NOT NULL)").await?;
    let distant = at_a_distance(&database.url, Duration::from_millis(1))?;
    for (setting, url, connections, count, targets) in [
        ("pool of 10", &database.url, 10, 6000, [Some(1.5), Some(5.0)]),
        ("pool of 20", &database.url, 20, 6000, [Some(1.5), Some(5.0)]),
        ("pool of 20, 1 ms each way", &distant, 20, 3000, [Some(1.3), None]),
    ] {
        let pool = PgPoolOptions::new().max_connections(connections).connect(url).await?;
        let aq = Aq::new(PostgresStore::new(pool.clone())).await?;
        let shop = Shop { database: &database, pgmq: &pgmq, pool, aq };
        let sides = [Side::Process, Side::ProcessBatch, Side::Pgmq];
        let [one, batch, peer] = interleave(options, sides, async |&side| {
            shop.work_off(
                side,
                options.messages(if side == Side::ProcessBatch { 4 * count } else { count }),
            )
            .await
        })
        .await?;
        for ((name, aq), target) in
            [("process", one), ("process_batch", batch)].into_iter().zip(targets)
        {
            let case = format!("the README's worker, {name}, {setting}");
            report.compare((&case, RATE), &aq, ("pgmq pop, insert", &peer), target.map(AtLeast));
        }
        shop.aq.close().await;
        shop.pool.close().await;
    }
    database.destroy().await
}
