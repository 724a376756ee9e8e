//! A database of its own for each case.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use aq::{Aq, Message, PostgresStore, QueueSpec};
use futures::future::try_join_all;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool, query_as, query_scalar};

use crate::orders::{Ledger, Order};

/// The name of the queue on every side.
pub const QUEUE: &str = "orders";

pub type Client = Aq<PgConnection>;
pub type Orders = aq::Queue<Order, PgConnection>;

pub struct Database {
    pub url: String,
    pub aq: Client,
    /// For the peers and for chores: as large as AQ's, and with no test before each use.
    pub pool: PgPool,
    name: String,
    server_url: String,
}

pub async fn describe_server(url: &str) -> Result<String> {
    let (version, buffers, is_durable): (String, String, bool) = query_as(
        "SELECT split_part(current_setting('server_version'), ' ', 1), current_setting('shared_buffers'),
                current_setting('fsync') = 'on' AND current_setting('synchronous_commit') = 'on'",
    )
    .fetch_one(&mut PgConnection::connect(url).await.context("cannot reach the server")?)
    .await?;
    ensure!(is_durable, "the server must have fsync and synchronous_commit on");
    let cores = std::thread::available_parallelism()?;
    Ok(format!("PostgreSQL {version}, shared buffers {buffers}, fsync on; {cores} cores"))
}

pub async fn connect(url: &str) -> Result<Client> {
    Ok(Aq::new(PostgresStore::from_url(url)?).await?)
}

impl Database {
    pub async fn create(server_url: &str) -> Result<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("aq_bench_{}_{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let create = AssertSqlSafe(format!("CREATE DATABASE {name}"));
        PgConnection::connect(server_url).await?.execute(create).await?;
        let mut url: url::Url = server_url.parse()?;
        url.set_path(&name);
        let url = String::from(url);
        let pool = PgPoolOptions::new().max_connections(20).test_before_acquire(false);
        let (pool, aq) = (pool.connect(&url).await?, connect(&url).await?);
        Ok(Self { url, aq, pool, name, server_url: server_url.to_owned() })
    }

    pub fn orders(&self) -> Orders {
        self.aq.typed_queue(QUEUE)
    }

    pub async fn renew_queue(&self, spec: QueueSpec) -> Result<()> {
        let admin = self.aq.admin();
        if admin.queue(QUEUE).await.is_ok() {
            admin.force_drop_queue(QUEUE).await?;
        }
        Ok(admin.create_queue(spec).await?)
    }

    /// Sends `count` orders in large batches, and gives their ids.
    pub async fn fill(
        &self,
        ledger: &Ledger,
        count: usize,
        label: impl Fn(Message<Order>) -> Message<Order>,
    ) -> Result<Vec<aq::MessageId>> {
        let (orders, numbers) = (self.orders(), ledger.numbers(count));
        let mut ids = Vec::with_capacity(count);
        for first in numbers.clone().step_by(2000) {
            let batch = |start: usize| {
                let batch = start..numbers.end.min(start + 1000);
                orders.enqueue_all(batch.map(|number| label(Order::new(number).into())))
            };
            let sent = try_join_all([first, first + 1000].map(|at| batch(at).into_future()));
            ids.extend(sent.await?.into_iter().flatten().map(|receipt| receipt.id()));
        }
        Ok(ids)
    }

    /// The messages that are still to be delivered.
    pub async fn left(&self) -> Result<usize> {
        let total = self.aq.admin().stats(QUEUE).await?.total;
        Ok(total.pending().try_into()?)
    }

    /// Does what the time manager has yet to do, so that no work is left out of a timing.
    pub async fn finish_timed_work(&self) -> Result<()> {
        let maintain = "SELECT bool_or(aq._maintain_queues(0, id) IS NOT NULL) FROM aq.queue_table";
        while query_scalar(maintain).fetch_one(&self.pool).await? {}
        Ok(())
    }

    pub async fn run(&self, statements: &'static str) -> Result<()> {
        self.pool.execute(statements).await?;
        Ok(())
    }

    pub async fn connections(&self, count: usize) -> Result<Vec<PgConnection>> {
        Ok(try_join_all((0..count).map(|_| PgConnection::connect(&self.url))).await?)
    }

    pub async fn destroy(self) -> Result<()> {
        self.aq.close().await;
        self.pool.close().await;
        let drop = AssertSqlSafe(format!("DROP DATABASE {} WITH (FORCE)", self.name));
        PgConnection::connect(&self.server_url).await?.execute(drop).await?;
        Ok(())
    }
}
