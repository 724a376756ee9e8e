//! Statistics, by the functions of `sql/shared/counts.sql`.

use std::collections::BTreeSet;
use std::time::Duration;

use aq_core::store::{Counts, QueueId, QueueRecord};
use aq_core::{ErrorKind, Result};
use sqlx::postgres::PgRow;
use sqlx::{Connection, PgPool, query_scalar};

use crate::calls::Function;
use crate::connections::{Connections, sibling};
use crate::error::failed;
use crate::rows::{self, get};

/// Each table takes a dozen locks, of which the server has a few thousand.
const TABLES_IN_A_CALL: usize = 64;
/// A reader counts this many copies of a queue afresh before it stores their counts.
const READ_BUDGET: i64 = 200;
const MOST_SHARES: usize = 200;

pub(crate) struct Counter {
    /// For counting many tables. A session's first visit to one costs far more than later ones.
    sweeper: PgPool,
}

impl Counter {
    pub(crate) fn new(pool: &PgPool) -> Self {
        let one = sibling(pool, None);
        let options = one.options().clone().acquire_timeout(Duration::from_secs(120));
        let options = options.idle_timeout(Duration::from_secs(600)).max_lifetime(None);
        Self { sweeper: options.connect_lazy_with(one.connect_options().as_ref().clone()) }
    }

    pub(crate) async fn count(
        &self,
        connections: &Connections,
        queues: &[QueueRecord],
    ) -> Result<Vec<Counts>> {
        let mut queues: Vec<_> = queues.iter().map(|queue| (queue.table.id, queue.id)).collect();
        queues.sort_unstable();
        let tables: Vec<_> = queues.chunk_by(|a, b| a.0 == b.0).collect();
        let sweeper = (tables.len() > TABLES_IN_A_CALL).then_some(&self.sweeper);
        let (reader, mut all) = (Reader { connections, sweeper }, Vec::new());
        for page in tables.chunks(TABLES_IN_A_CALL) {
            let ids: Vec<_> = page.iter().copied().flatten().map(|(_, queue)| *queue).collect();
            all.extend(reader.count(&ids).await?);
        }
        Ok(all)
    }

    pub(crate) async fn close(&self) {
        tokio::time::timeout(Duration::from_millis(250), self.sweeper.close()).await.ok();
    }
}

struct Reader<'a> {
    connections: &'a Connections,
    sweeper: Option<&'a PgPool>,
}

impl Reader<'_> {
    async fn count(&self, queues: &[QueueId]) -> Result<Vec<Counts>> {
        let (mut counts, untold) = self.read(queues, Some(READ_BUDGET)).await?;
        if !untold.is_empty() {
            for &queue in &untold {
                // On a standby, or without the lock, the counts are only slower to come.
                if self.store(queue).await.is_err() {
                    break;
                }
            }
            counts.retain(|(queue, ..)| !untold.contains(queue));
            counts.extend(self.read(&Vec::from_iter(untold), None).await?.0);
        }
        Ok(counts)
    }

    async fn read(
        &self,
        queues: &[QueueId],
        budget: Option<i64>,
    ) -> Result<(Vec<Counts>, BTreeSet<QueueId>)> {
        let rows = match self.call(queues, budget).await {
            // A table may have been dropped under the call.
            Err(error) if !error.is_retryable() || error.kind() == ErrorKind::Stale => {
                self.call(queues, budget).await
            }
            rows => rows,
        };
        let (mut counts, mut untold) = (Vec::new(), BTreeSet::new());
        for row in rows? {
            let (queue, (consumer, stats)) = (get(&row, "queue_id")?, rows::stats(&row)?);
            untold.extend(get::<bool>(&row, "is_untold")?.then_some(queue));
            counts.push((queue, consumer, stats));
        }
        Ok((counts, untold))
    }

    async fn call(&self, queues: &[QueueId], budget: Option<i64>) -> Result<Vec<PgRow>> {
        let call = Function::guarded("count_queues").arg(queues).arg(budget).reading()?.unhurried();
        match self.sweeper {
            Some(sweeper) => self.connections.run_on_sibling(sweeper, call).await,
            None => self.connections.run(None, call).await,
        }
    }

    async fn store(&self, queue: QueueId) -> Result<()> {
        let pool = self.sweeper.unwrap_or(&self.connections.pool);
        let mut connection = pool.acquire().await.map_err(failed)?;
        let mut from = 0_i64;
        for _ in 0..MOST_SHARES {
            let begun = connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED");
            let mut tx = begun.await.map_err(failed)?;
            let share = query_scalar("SELECT aq.store_stretches(current_user, $1, $2)")
                .bind(queue)
                .bind(from);
            let next: Option<i64> =
                share.persistent(false).fetch_one(&mut *tx).await.map_err(failed)?;
            tx.commit().await.map_err(failed)?;
            let Some(next) = next else { break };
            from = next;
        }
        Ok(())
    }
}
