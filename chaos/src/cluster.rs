//! What differs when the home database is the coordinator of a Citus cluster.

use url::Url;

use crate::Result;
use crate::database::Database;

/// The number of each queue's first node. The coordinator is 0, and has the queues that are not here.
const HOMES: [(&str, usize); 6] =
    [("orders", 1), ("accounts", 2), ("jobs", 1), ("exports", 2), ("outbox", 1), ("returns", 2)];

impl Database {
    /// Looks for workers, which a database has if `scripts/with-citus` made it.
    pub(crate) async fn discover(url: &str) -> Result<Self> {
        let mut database = Self::at(url);
        let citus = "SELECT FROM pg_extension WHERE extname = 'citus'";
        if database.is_postgres() && !database.rows::<0>(citus).await?.is_empty() {
            let ports =
                "SELECT nodeport::bigint FROM pg_dist_node WHERE groupid > 0 ORDER BY groupid";
            for [port] in database.rows(ports).await? {
                let mut url: Url = url.parse()?;
                url.set_port(Some(port.try_into()?)).map_err(|()| "the URL has no host")?;
                database.workers.push(url.into());
            }
        }
        Ok(database)
    }

    pub(crate) fn is_cluster(&self) -> bool {
        !self.workers.is_empty()
    }

    /// Each node by itself, in the order of Citus's group numbers. Any other database is one node.
    pub(crate) fn nodes(&self) -> Vec<Self> {
        [&self.url].into_iter().chain(&self.workers).map(|url| Self::at(url)).collect()
    }

    pub(crate) fn address_of(&self, node: usize) -> Result<String> {
        let url: Url =
            self.nodes().get(node).ok_or("the cluster has too few nodes")?.url.parse()?;
        Ok(url[url::Position::BeforeHost..url::Position::AfterPort].to_owned())
    }

    /// The address of the worker on which a queue is to be made, if any.
    pub(crate) fn first_home_of(&self, queue: &str) -> Result<Option<String>> {
        let home = HOMES.iter().find(|(name, _)| self.is_cluster() && *name == queue);
        home.map(|(_, node)| self.address_of(*node)).transpose()
    }

    /// The number of the node that has a queue now. A worker knows only its own queues.
    pub(crate) async fn node_of(&self, queue: &str) -> Result<usize> {
        let sql = format!("SELECT FROM aq.queue WHERE name = '{queue}'");
        for (number, worker) in self.nodes().iter().enumerate().skip(1) {
            if !worker.rows::<0>(&sql).await?.is_empty() {
                return Ok(number);
            }
        }
        Ok(0)
    }

    pub(crate) async fn home_of(&self, queue: &str) -> Result<Self> {
        Ok(self.nodes().swap_remove(self.node_of(queue).await?))
    }

    /// One shard for each worker, so that a transaction with few rows often writes on only one other node.
    pub(crate) async fn distribute(&self, table: &str) -> Result {
        let shards = self.workers.len();
        let sql = format!(
            "SELECT create_distributed_table('{table}', 'send', shard_count => {shards}, colocate_with => 'none')"
        );
        self.rows::<0>(&sql).await.map(drop)
    }
}
