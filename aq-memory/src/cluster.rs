//! The nodes of a store that stands in for a cluster. They are only addresses, and always up.

use std::sync::Arc;

use aq_model::{Error, Result};
use aq_store::{ANY_NODE, Change, ClusterStore, NodeRecord, QueueRecord, Store, TableRecord};
use async_trait::async_trait;

use crate::{Db, MemoryStore};

#[async_trait]
impl ClusterStore for MemoryStore {
    async fn nodes(&self) -> Result<Vec<NodeRecord>> {
        let up = |address: &String| NodeRecord { address: address.clone(), trouble: None };
        Ok(self.db().nodes.iter().map(up).collect())
    }

    async fn node_of(&self, _: &QueueRecord) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(self.clone()))
    }

    async fn move_table(&self, table: &TableRecord, node: &str) -> Result<()> {
        self.write(|db| {
            let node = db.find_node(node)?;
            db.revision = db.next_number();
            let moved = db.tables.get_mut(&table.id).ok_or_else(aq_store::stale)?;
            moved.settings.node = Some(node);
            let queues = db.queues.values_mut().filter(|queue| queue.table.id == table.id);
            queues.for_each(|queue| queue.version = db.revision);
            Ok(())
        })
    }
}

impl Db {
    /// Refuses a new table on a node that the cluster does not have.
    pub(super) fn check_placement(&self, change: &Change) -> Result<()> {
        match change {
            Change::PutTable { name, settings } if self.table_named(name).is_none() => {
                settings.node.iter().try_for_each(|node| self.find_node(node).map(drop))
            }
            _ => Ok(()),
        }
    }

    /// Only the real cluster can choose a node, so a table that asks for any keeps that word.
    pub(super) fn find_node(&self, node: &str) -> Result<String> {
        let known = self.nodes.iter().find(|known| known.eq_ignore_ascii_case(node));
        if known.is_some() || node == ANY_NODE {
            return Ok(known.map_or(node, String::as_str).to_owned());
        }
        let known = self.nodes.join(", ");
        Err(Error::not_found(format!("the cluster has no node {node}; its nodes are {known}")))
    }
}
