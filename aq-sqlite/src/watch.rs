//! SQLite cannot tell another process of a commit, but it has a counter that is cheap to read.

use std::collections::HashMap;
use std::time::Duration;

use aq_model::Result;
use aq_store::{QueueId, Signals};
use sqlx::{query_as, query_scalar};

use crate::connections::Connections;
use crate::error::OrAq;

const CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) async fn watch(connections: &Connections, signals: &Signals) -> Result<()> {
    // The counter means something only on one connection.
    let mut connection = connections.reader().await?;
    let mut last_version = None;
    let mut last_signals: HashMap<QueueId, i64> = HashMap::new();
    loop {
        let version: i64 =
            query_scalar("PRAGMA data_version").fetch_one(&mut *connection).await.or_aq()?;
        if last_version != Some(version) {
            let current =
                query_as(sql!("catalog/signals")).fetch_all(&mut *connection).await.or_aq()?;
            let current: HashMap<QueueId, i64> = current.into_iter().collect();
            let changed = current
                .keys()
                .chain(last_signals.keys())
                .filter(|id| current.get(id) != last_signals.get(id));
            changed.for_each(|queue| signals.wake(*queue));
            last_signals = current;
        }
        if last_version.replace(version).is_none() {
            signals.wake_all();
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
        if signals.awaited().is_empty() {
            signals.awaited_grew().await;
        }
    }
}
