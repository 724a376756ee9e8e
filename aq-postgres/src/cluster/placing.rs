//! The catalog, and the choice of a queue table's node.

use std::sync::Arc;

use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{
    ANY_NODE, Catalog, CatalogStore, Change, ClusterStore, NodeRecord, QueueRecord, Store,
    TableRecord, Via,
};
use async_trait::async_trait;
use futures::future::join_all;

use super::Cluster;
use super::node::{COORDINATOR, Node};
use crate::calls::Function;

#[async_trait]
impl CatalogStore for Cluster {
    async fn read(&self, via: Via<'_>, names: Option<&[String]>) -> Result<Catalog> {
        let mut catalog = self.coordinator().read(via, names).await?;
        self.learn(&mut catalog).await.map(|()| catalog)
    }

    async fn change(&self, revision: i64, changes: &[Change]) -> Result<()> {
        // A reservation lasts by its holder's heartbeat on the coordinator.
        self.ensure_heartbeat(&self.members.coordinator).await?;
        let (mut changes, mut chosen) = (changes.to_vec(), Vec::<i32>::new());
        for change in &mut changes {
            if let Change::PutTable { name, settings } = change
                && let Some(asked) = settings.node.take()
                && self
                    .coordinator()
                    .read(Via::Pool, Some(&[name::fold(name)]))
                    .await?
                    .tables
                    .is_empty()
            {
                let yet_to_make =
                    |node: &Node| chosen.iter().map(|group| i64::from(*group == node.group)).sum();
                let group = self.choose(&asked, yet_to_make).await?;
                chosen.push(group);
                settings.node = Some(group.to_string());
            }
        }
        self.coordinator().change(revision, &changes).await
    }
}

#[async_trait]
impl ClusterStore for Cluster {
    async fn nodes(&self) -> Result<Vec<NodeRecord>> {
        let record = |node: Arc<Node>| async move {
            NodeRecord { address: node.address.clone(), trouble: node.trouble().await }
        };
        Ok(join_all(self.members.all().into_iter().map(record)).await)
    }

    async fn node_of(&self, queue: &QueueRecord) -> Result<Arc<dyn Store>> {
        Ok(self.node(queue.id).await?.open().await?.clone())
    }

    async fn move_table(&self, table: &TableRecord, node: &str) -> Result<()> {
        // The table itself is no load on the node that it may stay on.
        let present = self
            .members
            .all()
            .into_iter()
            .find(|node| table.settings.node.as_ref() == Some(&node.address));
        let target = self
            .choose(node, |node| {
                -i64::from(present.as_ref().is_some_and(|own| own.group == node.group))
            })
            .await?;
        let call = Function::guarded("move_table").arg("moved", table.id).arg("target", target);
        self.coordinator().connections.run(None, call.writing()?.unhurried()).await.map(drop)
    }
}

impl Cluster {
    /// The group of the node at that address. For any node, it is the working worker with the fewest
    /// queue tables, counting `more_tables`; or the coordinator, in a cluster with no workers.
    async fn choose(&self, asked: &str, more_tables: impl Fn(&Node) -> i64) -> Result<i32> {
        self.members.refresh().await?;
        self.members.enlist().await;
        let all = self.members.all();
        let is_wanted = |node: &&Arc<Node>| match asked {
            ANY_NODE => node.group != COORDINATOR || all.len() == 1,
            address => node.address.eq_ignore_ascii_case(address),
        };
        let mut wanted = Vec::from_iter(all.iter().filter(is_wanted));
        wanted.sort_by_key(|node| node.tables() + more_tables(node));
        let mut troubles = Vec::new();
        for node in wanted {
            match node.trouble().await {
                Some(trouble) => {
                    troubles.push(format!("node {} cannot be used: {trouble}", node.address))
                }
                None => return Ok(node.group),
            }
        }
        if !troubles.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, troubles.join("; ")));
        }
        let addresses = Vec::from_iter(all.iter().map(|node| node.address.as_str())).join(", ");
        let text =
            format!("the cluster has no node {asked:?}; use {ANY_NODE}, or one of {addresses}");
        Err(Error::new(ErrorKind::NotFound, text))
    }
}
