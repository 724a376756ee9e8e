//! The same calls on AQ, on pgmq, and on bare prepared statements as the limit.

use anyhow::Result;
use aq::QueueSpec;
use pgmq::PGMQueueExt;
use serde_json::Value;
use sqlx::types::Json;
use sqlx::{PgConnection, query, query_scalar};

use crate::database::{Database, Orders, QUEUE};
use crate::orders::Order;

#[derive(Clone)]
pub enum Side {
    Aq(Orders),
    Pgmq(PGMQueueExt),
    Bare,
}

pub async fn install_pgmq(database: &Database) -> Result<PGMQueueExt> {
    let pgmq = PGMQueueExt::new_with_pool(database.pool.clone()).await;
    pgmq.install_sql_from_embedded().await?;
    pgmq.create(QUEUE).await?;
    Ok(pgmq)
}

pub async fn install_bare(database: &Database) -> Result<()> {
    database.run("CREATE TABLE bare (id bigserial PRIMARY KEY, body bytea NOT NULL)").await
}

impl Side {
    /// Gives the side an empty table.
    pub async fn renew(&self, database: &Database) -> Result<()> {
        match self {
            Self::Aq(_) => database.renew_queue(QueueSpec::new(QUEUE)).await,
            Self::Pgmq(pgmq) => Ok(pgmq.purge_queue(QUEUE).await.map(drop)?),
            Self::Bare => database.run("TRUNCATE bare").await,
        }
    }

    pub async fn send(&self, tx: &mut PgConnection, mut orders: Vec<Order>) -> Result<()> {
        match (self, &orders[..]) {
            (Self::Aq(queue), [_]) => _ = queue.enqueue(orders.remove(0)).in_tx(tx).await?,
            (Self::Aq(queue), _) => _ = queue.enqueue_all(orders).in_tx(tx).await?,
            (Self::Pgmq(pgmq), [order]) => _ = pgmq.send_with_cxn(QUEUE, order, tx).await?,
            (Self::Pgmq(pgmq), _) => _ = pgmq.send_batch_with_cxn(QUEUE, &orders, tx).await?,
            (Self::Bare, [order]) => {
                let insert = query("INSERT INTO bare (body) VALUES ($1)");
                insert.bind(serde_json::to_vec(order)?).execute(tx).await?;
            }
            (Self::Bare, _) => {
                let bodies: Result<Vec<_>, _> = orders.iter().map(serde_json::to_vec).collect();
                let insert = query("INSERT INTO bare (body) SELECT unnest($1)");
                insert.bind(bodies?).execute(tx).await?;
            }
        }
        Ok(())
    }

    pub async fn take(&self, tx: &mut PgConnection, count: usize) -> Result<Vec<Order>> {
        Ok(match (self, count) {
            (Self::Aq(queue), _) => {
                let received = queue.dequeue().in_tx(tx).batch(count).await?;
                received.into_iter().map(|order| order.into_body()).collect()
            }
            (Self::Pgmq(pgmq), 1) => {
                let popped = pgmq.pop_with_cxn::<_, Order, Value>(QUEUE, tx).await?;
                popped.into_iter().map(|popped| popped.message).collect()
            }
            // The crate has no call for this form of its SQL function.
            (Self::Pgmq(_), _) => {
                let pop = query_scalar::<_, Json<Order>>("SELECT message FROM pgmq.pop($1, $2)");
                let popped = pop.bind(QUEUE).bind(i32::try_from(count)?).fetch_all(tx).await?;
                popped.into_iter().map(|order| order.0).collect()
            }
            (Self::Bare, _) => {
                // With the limit in its text, the statement keeps its plan.
                let delete = query_scalar::<_, Vec<u8>>(sqlx::AssertSqlSafe(format!(
                    "DELETE FROM bare WHERE ctid = ANY (ARRAY(
                         SELECT ctid FROM bare ORDER BY id LIMIT {count} FOR UPDATE SKIP LOCKED))
                     RETURNING body"
                )));
                let bodies = delete.fetch_all(tx).await?;
                bodies.iter().map(|body| serde_json::from_slice(body)).collect::<Result<_, _>>()?
            }
        })
    }
}
