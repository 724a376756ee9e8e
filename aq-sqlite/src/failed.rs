//! Copies that have failed: by cause, and how many are being retried.

use aq_model::Result;
use aq_store::{CauseRecord, CauseTally, Failed, QueueId, QueueRecord, RetryCount};
use futures::TryStreamExt;
use sqlx::{SqliteConnection, query_as};

use crate::error::OrAq;
use crate::to_json;

pub(crate) async fn causes(
    connection: &mut SqliteConnection,
    queue: QueueId,
    failed: Failed,
) -> Result<Vec<CauseRecord>> {
    let mut rows =
        query_as(sql!("monitoring/causes")).bind(queue).bind(failed.dead_by()).fetch(connection);
    let mut tally = CauseTally::default();
    while let Some(row) = rows.try_next().await.or_aq()? {
        let (
            original_queue,
            consumer,
            reason,
            example,
            count,
            most_attempts,
            first,
            last,
            soonest,
            latest,
            checksum,
        ) = row;
        let reason: Option<String> = reason;
        tally.add(CauseRecord {
            original_queue,
            consumer,
            reason: reason.as_deref().map(str::parse).transpose()?,
            example,
            varies: false,
            count,
            most_attempts,
            enqueued: (first, last),
            due: (soonest, latest),
            checksum,
        });
    }
    Ok(tally.into_groups())
}

pub(crate) async fn retrying(
    connection: &mut SqliteConnection,
    queues: &[QueueRecord],
) -> Result<Vec<RetryCount>> {
    let ids = to_json(&Vec::from_iter(queues.iter().map(|queue| queue.id)))?;
    query_as(sql!("monitoring/retrying")).bind(ids).fetch_all(connection).await.or_aq()
}
