//! What only a Citus cluster does.

pub(crate) mod fixture;
mod moves;
mod nodes;
mod sql;
mod transactions;

use std::time::Duration;

use aq::{Aq, Config, QueueSpec};
use aq_testkit::Fixture;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use fixture::{Citus, address, run};

/// The queue of each node, the coordinator's first.
const QUEUES: [&str; 3] = ["on_0", "on_1", "on_2"];

/// A cluster with a queue on each node, and the distributed table `orders`.
struct Shop {
    cluster: Citus,
    /// It never polls, so a waiter that returns was woken.
    aq: Aq<PgConnection>,
}

impl Shop {
    async fn open() -> Self {
        let cluster = Citus::create().await;
        let config = Config::default().poll_interval(Duration::from_secs(3600));
        let aq = Aq::with_config(cluster.open().await, config).await.unwrap();
        let shop = Self { cluster, aq };
        for (node, queue) in QUEUES.into_iter().enumerate() {
            shop.aq
                .admin()
                .create_queue(QueueSpec::new(queue).node(shop.address(node)))
                .await
                .unwrap();
        }
        let orders = "CREATE TABLE orders (id bigint); SELECT create_distributed_table('orders', 'id', shard_count => 4)";
        shop.run(0, orders).await;
        shop
    }

    fn address(&self, node: usize) -> String {
        address(&self.cluster.urls[node])
    }

    async fn connect(&self, node: usize) -> PgConnection {
        PgConnection::connect(self.cluster.urls[node].as_str()).await.unwrap()
    }

    async fn run(&self, node: usize, statements: impl Into<String>) {
        run(&self.cluster.urls[node], statements).await;
    }

    /// The one value that a query gives, as text.
    async fn ask(&self, node: usize, query: impl AsRef<str>) -> String {
        self.try_to_ask(node, query).await.unwrap()
    }

    async fn try_to_ask(&self, node: usize, query: impl AsRef<str>) -> sqlx::Result<String> {
        let query = AssertSqlSafe(format!("SELECT coalesce(({})::text, '')", query.as_ref()));
        sqlx::query_scalar(query).fetch_one(&mut self.connect(node).await).await
    }

    async fn ready(&self, queue: &str) -> u64 {
        self.aq.admin().stats(queue).await.unwrap().total.ready
    }

    async fn take(&self, queue: &str) -> i64 {
        let taken = self.aq.typed_queue::<i64>(queue).dequeue().wait(crate::PATIENCE).await;
        let delivery = taken.unwrap().unwrap();
        let number = *delivery.body();
        delivery.ack().await.unwrap();
        number
    }
}

macro_rules! tests {
    ($(async fn $name:ident($shop:ident) $body:block)*) => {
        mod on_citus {
            use super::*;
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                #[ignore = "needs Citus: run scripts/test with AQ_CITUS_BIN"]
                async fn $name() {
                    let $shop = &crate::citus::Shop::open().await;
                    tokio::time::timeout(crate::PATIENCE * 4, async $body).await.unwrap();
                    $shop.aq.close().await;
                    aq_testkit::Fixture::destroy(&$shop.cluster).await;
                }
            )*
        }
    };
}
use tests;
