//! Queue tables on the nodes of a Citus cluster.
//!
//! Every node has AQ's schema, and a [`PostgresStore`] of its own here. The coordinator has the whole catalog.
//! A call outside a transaction goes straight to its queue's node. One inside goes by the transaction's own
//! connection, whichever node that leads to, and Citus carries it on (`gate.rs`). The SQL is in `sql/cluster`.
//!
//! A client sends heartbeats, does timed work and listens on every node, and lets none hold up the others
//! (`rounds.rs`).

mod directory;
pub(crate) mod gate;
mod messages;
mod node;
mod placing;
mod reports;
mod rounds;

use std::collections::BTreeMap;
use std::sync::Arc;

use aq_model::{Error, ErrorKind, Result};
use futures::future::join_all;
use parking_lot::Mutex;

use crate::PostgresStore;
use crate::calls::Function;
use crate::connections::Connections;
use crate::rows::{get, only};
use directory::Directory;
use node::{COORDINATOR, Node};
use rounds::Rounds;

pub(crate) use directory::absent;

pub(crate) struct Cluster {
    members: Arc<Members>,
    directory: Directory,
    rounds: Rounds,
}

/// The nodes, as the coordinator last listed them.
struct Members {
    coordinator: Arc<Node>,
    workers: Mutex<BTreeMap<i32, Arc<Node>>>,
    refreshing: tokio::sync::Mutex<()>,
}

impl Cluster {
    /// For a store whose database has AQ's SQL for clusters. A worker that is down joins later.
    pub(crate) async fn start(first: &PostgresStore) -> Result<Self> {
        let coordinator = Node::coordinator(first).await?;
        let members =
            Members { coordinator, workers: Mutex::default(), refreshing: Default::default() };
        members.refresh().await?;
        members.enlist().await;
        Ok(Self {
            members: members.into(),
            directory: Directory::default(),
            rounds: Rounds::default(),
        })
    }

    fn coordinator(&self) -> &PostgresStore {
        &self.members.coordinator.store
    }

    pub(crate) async fn close(&self) {
        self.rounds.close().await;
        join_all(self.members.all().iter().map(|node| node.close())).await;
    }
}

impl Members {
    /// The coordinator comes first.
    fn all(&self) -> Vec<Arc<Node>> {
        let workers = self.workers.lock();
        [&self.coordinator].into_iter().chain(workers.values()).cloned().collect()
    }

    fn known(&self, group: i32) -> Option<Arc<Node>> {
        match group {
            COORDINATOR => Some(self.coordinator.clone()),
            worker => self.workers.lock().get(&worker).cloned(),
        }
    }

    async fn get(&self, group: i32) -> Result<Arc<Node>> {
        if self.known(group).is_none() {
            self.refresh().await?;
        }
        self.known(group).ok_or_else(|| {
            let text = format!("the queue's node, of group {group}, is not active in the cluster");
            Error::new(ErrorKind::Unavailable, text)
        })
    }

    /// Follows nodes that are added, removed or given another address.
    async fn refresh(&self) -> Result<()> {
        let _lock = self.refreshing.lock().await;
        let call = Function::open("workers").reading()?;
        let rows = self.coordinator.store.connections.run_as_service(call).await?;
        let mut listed = BTreeMap::new();
        for row in &rows {
            let (group, host): (i32, &str) = (get(row, "id")?, get(row, "host")?);
            let port = u16::try_from(get::<i32>(row, "port")?).map_err(crate::error::damaged)?;
            let same = self.known(group).filter(|node| node.address == format!("{host}:{port}"));
            let node = match same {
                Some(node) => node,
                None => self.coordinator.worker(group, host, port)?,
            };
            node.note_listing(get(row, "is_enlisted")?, get(row, "tables")?);
            listed.insert(group, node);
        }
        let before = std::mem::replace(&mut *self.workers.lock(), listed);
        for node in before.values() {
            if self.known(node.group).is_none_or(|now| !Arc::ptr_eq(&now, node)) {
                node.close().await;
            }
        }
        Ok(())
    }

    /// Installs AQ on the workers that lack it, and has the coordinator ready them for queues.
    async fn enlist(&self) {
        let workers = Vec::from_iter(self.workers.lock().values().cloned());
        let opened = join_all(workers.iter().map(|node| node.open())).await;
        let installed = workers.iter().zip(opened).filter(|(_, opened)| opened.is_ok());
        let installed = Vec::from_iter(installed.map(|(node, _)| node.group));
        let enlisting = async {
            // A step is one worker's gate or grants, or the gates of all.
            for _ in 0..=workers.len() * 2 {
                let call = Function::guarded("enlist").arg("installed", &installed).writing()?;
                let rows = self.coordinator.store.connections.run(None, call).await?;
                if !get::<bool>(only(&rows)?, 0)? {
                    break;
                }
                self.refresh().await?;
            }
            Ok(())
        };
        let failure: Option<Error> = enlisting.await.err();
        workers.iter().for_each(|node| node.note_enlisting(failure.as_ref()));
    }
}

impl PostgresStore {
    /// This store; or on a cluster the coordinator's, whose transactions can reach the other nodes.
    pub(crate) fn first_node(&self) -> &Self {
        self.cluster.get().map_or(self, |cluster| cluster.coordinator())
    }

    /// The connections to this server or, on a cluster, to each node.
    pub(crate) fn every_server(&self) -> Vec<Connections> {
        let Some(cluster) = self.cluster.get() else { return vec![self.connections.clone()] };
        cluster.members.all().iter().map(|node| node.store.connections.clone()).collect()
    }

    /// A store with the same settings, on other connections.
    fn like(&self, connections: Connections) -> Self {
        let (connect_timeout, wakeups) = (self.connect_timeout, self.wakeups.clone());
        Self { connect_timeout, wakeups, ..Self::on(connections) }
    }
}
