//! Which node each queue is on, and how a call follows one that has moved.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aq_model::{ErrorKind, Result};
use aq_store::{Catalog, QueueId};
use parking_lot::Mutex;

use super::Cluster;
use super::node::{COORDINATOR, Node};
use crate::PostgresStore;
use crate::calls::Function;
use crate::connections::Connections;
use crate::error::{damaged, is_undefined_function};
use crate::rows::{get, only};

/// A client that replies to ever new temporary queues must not remember them all.
const MAX_QUEUES: usize = 100_000;
/// The coordinator commits a change just before the queue's node does.
const COMMIT_LAG: Duration = Duration::from_millis(5);

/// What the catalog has said so far. An entry that is out of date costs only a second try.
#[derive(Default)]
pub(super) struct Directory(Mutex<HashMap<QueueId, Place>>);

#[derive(Clone, Copy)]
struct Place {
    group: i32,
    table: i64,
    version: i64,
}

impl Cluster {
    /// Notes where the catalog's queues are, and gives its tables their nodes' addresses for their groups.
    pub(super) async fn learn(&self, catalog: &mut Catalog) -> Result<()> {
        let group = |node: &Option<String>| {
            node.as_deref().map_or(Ok(COORDINATOR), str::parse).map_err(damaged)
        };
        {
            let mut places = self.directory.0.lock();
            if places.len() > MAX_QUEUES {
                places.clear();
            }
            for queue in &catalog.queues {
                let (table, version) = (queue.table.id, queue.version);
                let place = Place { group: group(&queue.table.settings.node)?, table, version };
                if places.get(&queue.id).is_none_or(|known| known.version <= version) {
                    places.insert(queue.id, place);
                }
            }
        }
        let mut has_refreshed = false;
        for table in
            catalog.tables.iter_mut().chain(catalog.queues.iter_mut().map(|queue| &mut queue.table))
        {
            let group = group(&table.settings.node)?;
            if !has_refreshed && self.members.known(group).is_none() {
                self.members.refresh().await.ok();
                has_refreshed = true;
            }
            let address = self.members.known(group).map(|node| node.address.clone());
            table.settings.node = Some(address.unwrap_or_else(|| format!("group {group}")));
        }
        Ok(())
    }

    /// For a queue that is gone, the coordinator.
    pub(super) async fn node(&self, queue: QueueId) -> Result<Arc<Node>> {
        let known = self.directory.0.lock().get(&queue).map(|place| place.group);
        match known {
            Some(group) => self.members.get(group).await,
            None => self.look_up(queue).await,
        }
    }

    pub(super) async fn node_of_table(&self, table: i64) -> Result<Arc<Node>> {
        let place = self
            .directory
            .0
            .lock()
            .values()
            .filter(|place| place.table == table)
            .max_by_key(|place| place.version)
            .copied();
        self.members.get(place.map_or(COORDINATOR, |place| place.group)).await
    }

    async fn look_up(&self, queue: QueueId) -> Result<Arc<Node>> {
        let version = self.directory.0.lock().get(&queue).map(|place| place.version);
        let call = Function::open("node_of").arg("source", queue).reading()?;
        let rows = self.coordinator().connections.run_as_service(call).await?;
        let group = get::<Option<i32>>(only(&rows)?, 0)?.unwrap_or(COORDINATOR);
        // What a read of the catalog has brought meanwhile may be newer.
        if let Some(place) =
            self.directory.0.lock().get_mut(&queue).filter(|place| Some(place.version) == version)
        {
            place.group = group;
        }
        self.members.get(group).await
    }

    /// Makes a call that goes by the queue's version, and so is refused by a node that the queue has left.
    pub(super) async fn at_home<T, F>(
        &self,
        queue: QueueId,
        call: impl FnOnce(Arc<PostgresStore>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let node = self.node(queue).await?;
        match call(node.open().await?.clone()).await {
            // A node that is yet to commit a new or moved table lacks its functions.
            Err(error) if error.kind() == ErrorKind::Stale || is_undefined_function(&error) => {
                tokio::time::sleep(COMMIT_LAG).await;
                Err(aq_store::stale().with_source(error))
            }
            answer => answer.map_err(|error| node.blame(error)),
        }
    }

    /// Makes a call that goes by no version. If it fails or its answer `is_empty`, as where the queue has
    /// left the node, it is made again wherever the queue has gone.
    pub(super) async fn following<T, F>(
        &self,
        queue: QueueId,
        is_empty: fn(&T) -> bool,
        call: impl Fn(Arc<PostgresStore>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut node = self.node(queue).await?;
        loop {
            let answer = call(node.open().await?.clone()).await;
            let is_suspect = match &answer {
                Ok(answer) => is_empty(answer),
                Err(error) => !error.is_retryable() && error.kind() != ErrorKind::OutcomeUnknown,
            };
            let next = if is_suspect { self.next_home(queue, &node).await? } else { None };
            let Some(next) = next else { return answer.map_err(|error| node.blame(error)) };
            node = next;
        }
    }

    /// The node that the queue has left this one for, if any. It waits for a move that is going on.
    pub(super) async fn next_home(&self, queue: QueueId, node: &Node) -> Result<Option<Arc<Node>>> {
        if stays_on(&node.store, queue).await? {
            return Ok(None);
        }
        let next = self.look_up(queue).await?;
        // The new node shows the queue only once it has committed the move.
        Ok(stays_on(next.open().await?, queue).await?.then_some(next))
    }

    /// Splits a question about many queues among their nodes.
    pub(super) async fn ask_each<Q: Clone, T, F>(
        &self,
        queues: &[Q],
        id: fn(&Q) -> QueueId,
        ask: impl Fn(Arc<PostgresStore>, Vec<Q>) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        let mut shares = HashMap::<i32, (Arc<Node>, Vec<Q>)>::new();
        for queue in queues {
            let node = self.node(id(queue)).await?;
            shares.entry(node.group).or_insert((node, Vec::new())).1.push(queue.clone());
        }
        let ask = &ask;
        let asking = shares.into_values().map(|(node, share)| async move {
            let ids = Vec::from_iter(share.iter().map(id));
            let answer =
                ask(node.open().await?.clone(), share).await.map_err(|error| node.blame(error));
            // A node would answer for a queue that has just left it as for an empty one.
            let gone = absent(&node.store.connections, &ids).await;
            for queue in gone.map_err(|error| node.blame(error))? {
                if self.next_home(queue, &node).await?.is_some() {
                    return Ok(None);
                }
            }
            answer.map(Some)
        });
        let answers: Option<Vec<_>> =
            futures::future::try_join_all(asking).await?.into_iter().collect();
        answers.map(|each| each.into_iter().flatten().collect()).ok_or_else(aq_store::stale)
    }
}

/// Whether the queue lives on this node, once any move of it has ended.
async fn stays_on(node: &PostgresStore, queue: QueueId) -> Result<bool> {
    let call = Function::open("stays_here").arg("source", queue).reading()?;
    get(only(&node.connections.run_as_service(call).await?)?, 0)
}

/// Those of the queues that do not live on this node. It waits for no move.
pub(crate) async fn absent(node: &Connections, queues: &[QueueId]) -> Result<Vec<QueueId>> {
    let call = Function::open("absent").arg("sources", queues).reading()?;
    node.run_as_service(call).await?.iter().map(|row| get(row, 0)).collect()
}
