//! Publications that nobody wanted and rules that failed, by the functions of `sql/shared/misses.sql`.

use aq_model::Result;
use aq_store::{Change, Miss, MissRecord, NewMessage, QueueId, Settle, SubscriberSettings};
use serde_json::{Value, json};
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};

use crate::calls::{Function, as_literal};
use crate::connections::Connections;
use crate::error::{damaged, failed};
use crate::rows::{self, get};

/// For `_t0_enqueue`: each message's misses, if any has some.
pub(crate) fn of_messages(messages: &[NewMessage]) -> Option<Json<Vec<&[Miss]>>> {
    let each = || Json(messages.iter().map(|new| &new.misses[..]).collect());
    messages.iter().any(|new| !new.misses.is_empty()).then(each)
}

/// For `_t0_settle`: the copies that were turned down with something to count, by their place from 1.
pub(crate) fn of_copies(settle: &Settle) -> Option<Value> {
    let counted = settle.turned_down.iter().filter(|copy| !copy.misses.is_empty());
    let copies = settle.proof.copies();
    let described = counted.filter_map(|copy| {
        let place = copies.iter().position(|(key, ..)| **key == copy.key)? + 1;
        Some(json!({"place": place, "copies": copy.copies, "misses": copy.misses}))
    });
    Some(Vec::from_iter(described)).filter(|all| !all.is_empty()).map(Value::Array)
}

pub(crate) async fn read(connections: &Connections, queues: &[QueueId]) -> Result<Vec<MissRecord>> {
    let read = |row: &PgRow| {
        let mut record = MissRecord::new(get(row, "queue_id")?, get::<&str>(row, "kind")?.parse()?);
        (record.count, record.at) = (rows::count(row, "number")?, get(row, "at")?);
        let latest = &mut record.latest;
        (latest.consumer, latest.is_mistake) = (get(row, "consumer")?, get(row, "is_mistake")?);
        latest.version = get(row, "version")?;
        latest.cause = get::<Option<_>>(row, "cause")?.unwrap_or_default();
        Ok(record)
    };
    let call = Function::guarded("read_misses").arg("sources", queues).reading()?;
    connections.run(None, call).await?.iter().map(read).collect()
}

/// The changes as JSON, in which each subscriber has the diagnosis of its rule.
pub(crate) fn with_diagnoses(changes: &[Change]) -> Result<Value> {
    let describe = |change: &Change| {
        let mut json = serde_json::to_value(change).map_err(damaged)?;
        if let Change::PutSubscriber { subscriber, .. } = change {
            json["diagnosis"] = json!(subscriber.settings.diagnosis());
        }
        Ok(json)
    };
    changes.iter().map(describe).collect()
}

/// Gives the subscribers of an earlier format their diagnoses, which SQL cannot make.
///
/// An upgrade uses only simple queries, which take no arguments.
pub(crate) async fn add_diagnoses(connection: &mut PgConnection) -> Result<()> {
    const LACKING: &str = "SELECT queue_id, key, settings FROM aq.subscriber
                           WHERE diagnosis IS NULL AND settings ->> 'jsonpath' IS NOT NULL";
    for row in connection.fetch_all(LACKING).await.map_err(failed)? {
        let Ok(Json(settings)) = row.try_get::<Json<SubscriberSettings>, _>("settings") else {
            continue;
        };
        let Some(diagnosis) = settings.diagnosis() else { continue };
        let update = format!(
            "UPDATE aq.subscriber SET diagnosis = {}::jsonb WHERE queue_id = {} AND key = {}",
            as_literal(&json!(diagnosis).to_string()),
            get::<QueueId>(&row, "queue_id")?,
            as_literal(get(&row, "key")?),
        );
        connection.execute(AssertSqlSafe(update)).await.map_err(failed)?;
    }
    Ok(())
}
