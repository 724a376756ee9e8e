use aq_core::store::{self, Micros, NewMessage, QueueRecord, Tx};
use aq_core::{BodyKind, MessageId, Result};
use serde::{Deserialize, Serialize};
use sqlx::{SqliteConnection, query, query_scalar};

use crate::connections::{Connections, Durability};
use crate::error::{OrAq, damaged};
use crate::read::message_id;
use crate::{now, to_json};

/// SQLite caps one value at a gigabyte, so a large batch goes in several statements.
const CHUNK_BYTES: usize = 16 << 20;

/// One message as `enqueue/insert.sql` reads it.
#[derive(Serialize)]
struct Row<'a> {
    seq: i64,
    id: String,
    kind: BodyKind,
    #[serde(flatten)]
    schedule: Schedule,
    correlation: Option<&'a str>,
    sender: Option<&'a str>,
    exception_queue: Option<&'a str>,
    attributes: Option<&'a str>,
    buffered: bool,
    consumers: &'a [String],
    body_start: usize,
    body_length: usize,
}

/// What the first message of a transaction group decides for the rest.
#[derive(Clone, Serialize, Deserialize)]
struct Schedule {
    group_key: Option<String>,
    priority: i32,
    rank: i32,
    delay: Micros,
    due_at: Micros,
    expiration: Option<Micros>,
}

impl Schedule {
    fn of(NewMessage { message, rank, .. }: &NewMessage, now: Micros) -> Self {
        Self {
            group_key: message.group_key.clone(),
            priority: message.priority,
            rank: *rank,
            delay: message.delay,
            due_at: now + message.delay,
            expiration: message.expiration,
        }
    }
}

pub(crate) async fn enqueue(
    connections: &Connections,
    tx: Tx<'_>,
    queue: &QueueRecord,
    messages: &[NewMessage],
) -> Result<Vec<MessageId>> {
    let is_buffered = messages.iter().all(|new| new.message.buffered);
    let mut write = connections
        .write(tx, if is_buffered { Durability::Unsynced } else { Durability::Synced })
        .await?;
    let count = i64::try_from(messages.len()).map_err(damaged)?;
    let reserve =
        query_scalar(sql!("enqueue/reserve")).bind(queue.id).bind(queue.version).bind(count);
    let last_seq: i64 =
        reserve.fetch_all(&mut *write).await.or_aq()?.pop().ok_or_else(store::stale)?;
    let now = now();
    let leader = match messages.first().filter(|_| queue.table.settings.group_by_transaction) {
        Some(first) => {
            let group_key = Some(format!("tx:{}", last_seq + 1));
            let first = Schedule { group_key, ..Schedule::of(first, now) };
            Some(group_leader(connections, &mut write, queue, first).await?)
        }
        None => None,
    };

    let (mut ids, mut rows, mut bodies, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for (seq, new) in (last_seq + 1..).zip(messages) {
        let (message, id) = (&new.message, owner_of_key(&mut write, queue, new, now).await?);
        ids.push(id);
        if id != message.id || new.consumers.is_empty() {
            continue;
        }
        rows.push(Row {
            seq,
            id: id.to_string(),
            kind: message.kind,
            schedule: leader.clone().unwrap_or_else(|| Schedule::of(new, now)),
            correlation: message.correlation.as_deref(),
            sender: message.sender.as_deref(),
            exception_queue: message.exception_queue.as_deref(),
            attributes: message.attributes.as_deref(),
            buffered: message.buffered,
            consumers: &new.consumers,
            body_start: bodies.len() + 1,
            body_length: message.body.len(),
        });
        bodies.extend_from_slice(&message.body);
        bytes += message.body.len() + message.attributes.as_ref().map_or(0, String::len) + 256;
        if bytes >= CHUNK_BYTES {
            insert(&mut write, queue, now, std::mem::take(&mut rows), std::mem::take(&mut bodies))
                .await?;
            bytes = 0;
        }
    }
    insert(&mut write, queue, now, rows, bodies).await?;
    write.finish().await?;
    Ok(ids)
}

async fn insert(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    now: Micros,
    rows: Vec<Row<'_>>,
    bodies: Vec<u8>,
) -> Result<()> {
    if !rows.is_empty() {
        let insert = query(sql!("enqueue/insert"))
            .bind(queue.id)
            .bind(now)
            .bind(to_json(&rows)?)
            .bind(bodies);
        insert.execute(connection).await.or_aq()?;
    }
    Ok(())
}

async fn owner_of_key(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    new: &NewMessage,
    now: Micros,
) -> Result<MessageId> {
    let Some(key) = &new.dedup_key else { return Ok(new.message.id) };
    let owner = query_scalar::<_, Vec<u8>>(sql!("enqueue/dedup_key"))
        .bind(queue.id)
        .bind(key)
        .bind(&new.message.id.as_bytes()[..])
        .bind(now)
        .bind(queue.settings.dedup_window);
    message_id(&owner.fetch_all(connection).await.or_aq()?.concat())
}

/// SQLite has no transaction ids. But this transaction holds the write lock, so a leader that
/// another connection cannot see is its own.
async fn group_leader(
    connections: &Connections,
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    first: Schedule,
) -> Result<Schedule> {
    let leader = || query_scalar::<_, Option<String>>(sql!("enqueue/group_leader")).bind(queue.id);
    let committed = leader().fetch_one(&mut *connections.reader().await?).await.or_aq()?;
    match leader().fetch_one(&mut *connection).await.or_aq()? {
        Some(own) if Some(&own) != committed.as_ref() => {
            serde_json::from_str(&own).map_err(damaged)
        }
        _ => {
            let lead =
                query(sql!("enqueue/set_group_leader")).bind(queue.id).bind(to_json(&first)?);
            lead.execute(connection).await.or_aq()?;
            Ok(first)
        }
    }
}
