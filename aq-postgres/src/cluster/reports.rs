//! Statistics and diagnosis, gathered from the nodes.

use std::time::Duration;

use aq_model::{ErrorKind, MessageId, Result};
use aq_store::{
    CatalogStore, CauseRecord, Counts, DeadGroupRecord, Failed, Failures, Finding, FindingKind,
    HoldRecord, Micros, Miss, MissRecord, QueueId, QueueRecord, RetryCount, Severity, Statistics,
    Store, Tx, Via, counted,
};
use async_trait::async_trait;
use futures::future::join_all;

use super::Cluster;
use super::node::{COORDINATOR, Node};

/// Asks again if a queue has moved under the question.
async fn steadily<T, F: Future<Output = Result<T>>>(ask: impl Fn() -> F) -> Result<T> {
    loop {
        match ask().await {
            Err(error) if error.kind() == ErrorKind::Stale => {}
            answer => return answer,
        }
    }
}

#[async_trait]
impl Statistics for Cluster {
    async fn counts(&self, queues: &[QueueRecord]) -> Result<Vec<Counts>> {
        steadily(|| {
            self.ask_each(
                queues,
                |queue| queue.id,
                |store, share| async move { store.counts(&share).await },
            )
        })
        .await
    }

    async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, misses: &[Miss]) -> Result<()> {
        self.at_home(queue.id, |store| async move { store.count_misses(tx, queue, misses).await })
            .await
    }

    async fn misses(&self, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
        steadily(|| {
            self.ask_each(
                queues,
                |id| *id,
                |store, share| async move { store.misses(&share).await },
            )
        })
        .await
    }

    async fn forget_causes(&self, queue: QueueId) -> Result<()> {
        self.following(queue, |()| true, |store| async move { store.forget_causes(queue).await })
            .await
    }

    async fn longest_hold(
        &self,
        queue: &QueueRecord,
        at_least: Micros,
    ) -> Result<Option<HoldRecord>> {
        self.following(queue.id, Option::is_none, |store| async move {
            store.longest_hold(queue, at_least).await
        })
        .await
    }

    async fn dead_groups(&self, queue: &QueueRecord, most: u32) -> Result<Vec<DeadGroupRecord>> {
        self.following(queue.id, Vec::is_empty, |store| async move {
            store.dead_groups(queue, most).await
        })
        .await
    }

    async fn causes(&self, queue: &QueueRecord, failed: Failed) -> Result<Vec<CauseRecord>> {
        self.following(
            queue.id,
            Vec::is_empty,
            |store| async move { store.causes(queue, failed).await },
        )
        .await
    }

    async fn retrying(&self, queues: &[QueueRecord]) -> Result<Vec<RetryCount>> {
        steadily(|| {
            self.ask_each(
                queues,
                |queue| queue.id,
                |store, share| async move { store.retrying(&share).await },
            )
        })
        .await
    }

    async fn locate(
        &self,
        queues: &[QueueRecord],
        id: Option<MessageId>,
        correlation: &str,
    ) -> Result<Vec<QueueId>> {
        let locate = |store: std::sync::Arc<crate::PostgresStore>, share: Vec<QueueRecord>| async move {
            store.locate(&share, id, correlation).await
        };
        steadily(|| self.ask_each(queues, |queue| queue.id, locate)).await
    }

    async fn failures(&self, queue: &QueueRecord, cursor: Option<&str>) -> Result<Failures> {
        let is_empty = |page: &Failures| page.failures.is_empty();
        self.following(
            queue.id,
            is_empty,
            |store| async move { store.failures(queue, cursor).await },
        )
        .await
    }
}

impl Cluster {
    pub(crate) async fn diagnose(&self, old_after: Duration) -> Result<Vec<Finding>> {
        self.members.refresh().await?;
        let nodes = self.members.all();
        let examined = join_all(nodes.iter().map(|node| examine(node, old_after))).await;
        let mut findings: Vec<Finding> = examined.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let tables = self.read(Via::Pool, None).await?.tables;
        let is_known = |address: &String| nodes.iter().any(|node| node.address == *address);
        for table in tables.iter().filter(|table| !table.settings.node.iter().all(is_known)) {
            findings.push(Finding::new(
                FindingKind::NodeDown,
                Severity::Critical,
                format!(
                    "Queue table {:?} is on a node that is no longer active in the cluster.",
                    table.name
                ),
                "Activate that node again, and move its queue tables away before you remove it.",
            ));
        }
        Ok(findings)
    }
}

async fn examine(node: &Node, old_after: Duration) -> Result<Vec<Finding>> {
    if let Some(trouble) = node.trouble().await {
        let tables = node.tables().unsigned_abs();
        return Ok(vec![Finding::new(
            FindingKind::NodeDown,
            if tables > 0 { Severity::Critical } else { Severity::Warning },
            format!(
                "Node {}, which has {}, cannot be used: {trouble}",
                node.address,
                counted(tables, "queue table")
            ),
            "Start it, or promote its standby and tell Citus with citus_update_node. Clients must reach it at that address.",
        )]);
    }
    let mut findings = node.store.diagnose(old_after).await?;
    for finding in findings.iter_mut().filter(|_| node.group != COORDINATOR) {
        finding.problem = format!("On node {}: {}", node.address, finding.problem);
    }
    Ok(findings)
}
