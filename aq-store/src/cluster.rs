//! A database of several servers, on which each queue table has its home.

use std::sync::Arc;

use aq_model::Result;
use async_trait::async_trait;

use crate::{QueueRecord, Store, TableRecord};

/// The node in [`TableSettings::node`](crate::TableSettings::node) that leaves the choice to the store.
pub const ANY_NODE: &str = "any";

/// Places queue tables on nodes. The store's other parts find a queue wherever it is, and fail with
/// `Unavailable` for one whose node is down.
#[async_trait]
pub trait ClusterStore: Send + Sync {
    /// Every node, the coordinator first. Each is asked whether it is up.
    async fn nodes(&self) -> Result<Vec<NodeRecord>>;

    /// The store of the queue's node alone, for transactions and for clients that concern only that
    /// queue. Its transactions can be passed to the cluster's store for any queue.
    async fn node_of(&self, queue: &QueueRecord) -> Result<Arc<dyn Store>>;

    /// Moves a queue table with all that it holds to the node at this address, or to [`ANY_NODE`],
    /// wholly or not at all. Its queues get new versions.
    async fn move_table(&self, table: &TableRecord, node: &str) -> Result<()>;
}

/// One server of a cluster.
#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    /// `HOST:PORT`, as the cluster knows it.
    pub address: String,
    /// Why it cannot be used now, if it cannot.
    pub trouble: Option<String>,
}
