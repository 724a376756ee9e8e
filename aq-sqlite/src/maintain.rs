use std::time::Duration;

use aq_core::store::{self, CopyKey, Maintain, Outcome};
use aq_core::{ErrorKind, Result};
use sqlx::{query, query_as, query_scalar};

use crate::connections::Durability;
use crate::error::OrAq;
use crate::settle::{apply, key, keys_json};
use crate::{SqliteStore, install, now, to_json};

const BATCH: u32 = 1000;

/// Timed work can wait for a long transaction, but whoever asked for it should not.
pub(crate) const SHORT_WAIT: Duration = Duration::from_millis(250);

/// Works on all queues at once, whatever the share.
pub(crate) async fn maintain(store: &SqliteStore, share: Maintain) -> Result<Option<Maintain>> {
    let connections = &store.connections;
    let now = now();
    let oldest_failure = now - store::FAILURE_LOG_TIME;
    let mut reader = connections.reader().await?;
    let has_work = query_scalar(sql!("maintain/has_work")).bind(now).bind(oldest_failure);
    let has_work: bool = has_work.fetch_one(&mut *reader).await.or_aq()?;
    let holders: Vec<i64> =
        query_scalar(sql!("maintain/holders")).fetch_all(&mut *reader).await.or_aq()?;
    drop(reader);
    let dead_clients = store.clients.dead_among(connections, &holders).await?;
    if !has_work && dead_clients.is_empty() {
        return Ok(None);
    }

    let for_turn =
        if matches!(share, Maintain::Table(_)) { SHORT_WAIT } else { connections.busy_timeout };
    let mut write = match connections.write_within(Durability::Unsynced, for_turn, SHORT_WAIT).await
    {
        Err(error) if error.kind() == ErrorKind::Busy => return Ok(None),
        write => write?,
    };
    // A newer format may keep what this one would delete.
    install::format(&mut write).await?;
    let lapsed = query_as(sql!("maintain/lapsed")).bind(to_json(&dead_clients)?).bind(BATCH);
    let lapsed: Vec<CopyKey> =
        lapsed.fetch_all(&mut *write).await.or_aq()?.into_iter().map(key).collect();
    apply(&mut write, &lapsed, &Outcome::fail(store::LAPSED), now).await?;

    let expired = query_as(sql!("maintain/expired")).bind(now).bind(BATCH);
    let expired: Vec<CopyKey> =
        expired.fetch_all(&mut *write).await.or_aq()?.into_iter().map(key).collect();
    let bury = query(sql!("settle/expire", "settle/bury"))
        .bind(keys_json(&expired)?)
        .bind(now)
        .bind(None::<&str>);
    bury.execute(&mut *write).await.or_aq()?;

    let sweep = query(sql!("maintain/sweep")).bind(now).bind(BATCH).bind(oldest_failure);
    let swept = sweep.execute(&mut *write).await.or_aq()?.rows_affected();
    write.finish().await?;
    let most = swept.max(lapsed.len().max(expired.len()) as u64);
    Ok((most >= BATCH.into()).then_some(share))
}
