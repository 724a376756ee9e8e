//! The nodes of a cluster: where a queue table is, and which queues are out of reach.

use std::collections::HashMap;

use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{ANY_NODE, ClusterStore, QueueRecord, TableRecord};

use super::info::QueueInfo;
use crate::admin::{Admin, sorted_by_name};
use crate::engine::Engine;

/// A queue that could not be read, because its node of the cluster is down.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnreachableQueue {
    /// Its definition.
    pub info: QueueInfo,
    /// Which node is down, and why.
    pub cause: String,
}

/// Which nodes cannot be used. A call that reads many queues asks this first, since the store fails the
/// whole read for one queue that it cannot reach. By default every node counts as up.
#[derive(Default)]
pub(crate) struct DownNodes {
    /// Each node of the cluster with its trouble, by address.
    troubles: Option<HashMap<String, Option<String>>>,
}

impl DownNodes {
    /// Why the queue is out of reach, if it is.
    pub(crate) fn cause_for(&self, queue: &QueueRecord) -> Option<String> {
        // In a rehearsal a table may be on a node that is yet to be chosen.
        let node = queue.table.settings.node.as_ref().filter(|node| *node != ANY_NODE)?;
        let trouble = match self.troubles.as_ref()?.get(node) {
            Some(trouble) => trouble.as_deref()?,
            None => "it is no longer active in the cluster",
        };
        Some(format!("node {node} is down: {trouble}"))
    }

    /// Takes the queues that are out of reach from the list, and gives them by name.
    pub(crate) fn take_from(&self, queues: &mut Vec<QueueRecord>) -> Vec<UnreachableQueue> {
        let mut taken = Vec::new();
        queues.retain(|queue| {
            let Some(cause) = self.cause_for(queue) else { return true };
            taken.push(UnreachableQueue { info: QueueInfo::of(queue.clone()), cause });
            false
        });
        sorted_by_name(taken, |queue| &queue.info.name)
    }
}

impl Admin {
    /// Moves a queue table, with its queues and all their messages, to another node of the cluster:
    /// the one at `"HOST:PORT"`, or with `"any"` the least loaded. Clients wait meanwhile, and then follow.
    ///
    /// It fails with [`Unsupported`](ErrorKind::Unsupported) if the database is no cluster.
    ///
    /// Cancelling: the table has moved wholly or not at all.
    pub async fn move_table(&self, name: &str, node: &str) -> Result<()> {
        let key = name::key("queue table", name)?;
        let cluster = cluster_for(&self.engine, node)?;
        self.engine.check_can_write()?;
        let catalog = self.read(Some(&[key])).await?;
        let table = catalog.table(name)?;
        if !is_on(table, node) {
            cluster.move_table(table, node).await?;
            self.engine.signals.wake_all();
        }
        Ok(())
    }

    /// Off a cluster this asks the store nothing.
    pub(crate) async fn down_nodes(&self) -> Result<DownNodes> {
        let Some(cluster) = self.engine.store.cluster() else { return Ok(DownNodes::default()) };
        let nodes = cluster.nodes().await?.into_iter();
        Ok(DownNodes { troubles: Some(nodes.map(|node| (node.address, node.trouble)).collect()) })
    }
}

/// The cluster of a caller who has named a node. Only the store knows whether that node exists.
pub(super) fn cluster_for<'a>(engine: &'a Engine, node: &str) -> Result<&'a dyn ClusterStore> {
    name::check_text("node", node)?;
    let cluster = engine.store.cluster().ok_or_else(|| {
        let text = format!(
            "the node {node:?} was asked for, but this database is no Citus cluster and has no nodes"
        );
        Error::new(ErrorKind::Unsupported, text)
    })?;
    let is_address = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok();
    if node != ANY_NODE && !node.rsplit_once(':').is_some_and(is_address) {
        return Err(Error::invalid(format!("a node is HOST:PORT or {ANY_NODE:?}, not {node:?}")));
    }
    Ok(cluster)
}

/// A queue that is created in a table on one node cannot be on another.
pub(super) fn check_is_on(table: &TableRecord, node: Option<&str>) -> Result<()> {
    let Some(node) = node.filter(|node| *node != ANY_NODE && !is_on(table, node)) else {
        return Ok(());
    };
    let text = format!(
        "queue table {:?} exists on the node {}, not on {node}; {}",
        table.name,
        table.settings.node.as_deref().unwrap_or_default(),
        how_to_move(table, node)
    );
    Err(Error::new(ErrorKind::AlreadyExists, text))
}

pub(super) fn check_alters_no_node(table: &TableRecord, node: Option<&str>) -> Result<()> {
    let Some(node) = node else { return Ok(()) };
    Err(Error::invalid(format!("altering changes no node; {}", how_to_move(table, node))))
}

fn how_to_move(table: &TableRecord, node: &str) -> String {
    format!("move the table with `aqctl table move {} --node {node}` or `move_table`", table.name)
}

fn is_on(table: &TableRecord, node: &str) -> bool {
    table.settings.node.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(node))
}
