use std::collections::BTreeMap;

use aq_model::{MessageId, Result};
use aq_store::{Micros, NewMessage, QueueRecord, Tx};
use serde::{Deserialize, Serialize};
use sqlx::{SqliteConnection, query, query_scalar};

use crate::connections::{Connections, Durability};
use crate::error::{OrAq, damaged};
use crate::read::message_id;
use crate::{misses, to_json};

/// SQLite caps one value at a gigabyte, so a large batch goes in several statements.
const CHUNK_BYTES: usize = 16 << 20;

/// The arguments of `enqueue/insert.sql`.
#[derive(Default)]
struct Rows<'a> {
    messages: Vec<u8>,
    copies: Vec<u8>,
    bodies: Vec<u8>,
    copies_for: BTreeMap<&'a str, i64>,
    count: i64,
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
    deliver_at: Option<Micros>,
}

impl Schedule {
    fn of(NewMessage { message, rank, .. }: &NewMessage, now: Micros) -> Self {
        Self {
            group_key: message.group_key.clone(),
            priority: message.priority,
            rank: *rank,
            delay: message.delay_from(now),
            due_at: now + message.delay_from(now),
            expiration: message.expiration,
            deliver_at: message.deliver_at,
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
    let first_seq = reserve_seqs(&mut write, queue, messages.len()).await?;
    let now = connections.clock.now().await?;
    let leader = match messages.first().filter(|_| queue.table.settings.group_by_transaction) {
        Some(first) => {
            let group_key = Some(format!("tx:{first_seq}"));
            let first = Schedule { group_key, ..Schedule::of(first, now) };
            Some(group_leader(connections, &mut write, queue, first).await?)
        }
        None => None,
    };

    let (mut ids, mut rows, mut missed) = (Vec::new(), Rows::default(), Vec::new());
    for (seq, new) in (first_seq..).zip(messages) {
        let (message, id) = (&new.message, owner_of_key(&mut write, queue, new, now).await?);
        ids.push(id);
        missed.extend(new.misses.iter().filter(|_| id == message.id));
        if id != message.id || new.consumers.is_empty() {
            continue;
        }
        rows.push(seq, new, leader.as_ref().unwrap_or(&Schedule::of(new, now)), now)?;
        if rows.messages.len() + rows.copies.len() + rows.bodies.len() >= CHUNK_BYTES {
            std::mem::take(&mut rows).insert(&mut write, queue, now).await?;
        }
    }
    rows.insert(&mut write, queue, now).await?;
    misses::count(&mut write, queue.id, &missed, now).await?;
    write.finish().await?;
    Ok(ids)
}

impl<'a> Rows<'a> {
    fn push(&mut self, seq: i64, new: &'a NewMessage, when: &Schedule, now: Micros) -> Result<()> {
        let message = &new.message;
        let row = (
            seq,
            message.id.to_string(),
            message.kind,
            when.priority,
            when.delay,
            when.expiration,
            &message.correlation,
            &when.group_key,
            &message.sender,
            &message.exception_queue,
            &message.attributes,
            self.bodies.len() + 1,
            message.body.len(),
            when.deliver_at,
            new.consumers.len(),
            new.senders_key(),
        );
        append(&mut self.messages, &row)?;
        self.bodies.extend_from_slice(&message.body);
        self.count += 1;
        let state = if when.due_at > now { "waiting" } else { "fresh" };
        let expires_at = when.expiration.map(|expiration| when.due_at + expiration);
        for consumer in &new.consumers {
            let Schedule { rank, due_at, group_key, .. } = when;
            let row = (seq, consumer, rank, state, due_at, expires_at, group_key, message.buffered);
            append(&mut self.copies, &row)?;
            *self.copies_for.entry(consumer).or_default() += 1;
        }
        Ok(())
    }

    async fn insert(
        self,
        connection: &mut SqliteConnection,
        queue: &QueueRecord,
        now: Micros,
    ) -> Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        let array = |mut rows: Vec<u8>| {
            rows.push(b']');
            String::from_utf8(rows).map_err(damaged)
        };
        let insert = query(sql!("enqueue/insert"))
            .bind(queue.id)
            .bind(self.count)
            .bind(to_json(&self.copies_for)?)
            .bind(now)
            .bind(array(self.copies)?)
            .bind(array(self.messages)?)
            .bind(self.bodies);
        insert.execute(connection).await.or_aq().map(drop)
    }
}

fn append(open_array: &mut Vec<u8>, row: &impl Serialize) -> Result<()> {
    open_array.push(if open_array.is_empty() { b'[' } else { b',' });
    serde_json::to_writer(open_array, row).map_err(damaged)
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
        .bind(queue.settings.dedup_window)
        .bind(new.copies_to_free_key());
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

/// Takes `count` message numbers if the queue's version still stands, and gives the first.
pub(crate) async fn reserve_seqs(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    count: usize,
) -> Result<i64> {
    let count = i64::try_from(count).map_err(damaged)?;
    let reserve =
        query_scalar(sql!("enqueue/reserve")).bind(queue.id).bind(queue.version).bind(count);
    let last_seq: i64 =
        reserve.fetch_all(connection).await.or_aq()?.pop().ok_or_else(aq_store::stale)?;
    Ok(last_seq + 1)
}
