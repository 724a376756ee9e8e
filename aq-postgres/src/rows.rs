//! What the functions answer, as the engine's records.

use aq_model::time::to_duration;
use aq_model::{DeadLetter, Error, ErrorKind, MessageId, Result, State};
use aq_store::{
    CopyKey, FailureRecord, Failures, Found, Horizon, Micros, Position, QueueRecord, Stats,
    StoredCopy,
};
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use sqlx::{ColumnIndex, Decode, Postgres, Row};
use uuid::Uuid;

use crate::error::damaged;

pub(crate) fn get<'r, T: Decode<'r, Postgres>>(
    row: &'r PgRow,
    column: impl ColumnIndex<PgRow>,
) -> Result<T> {
    row.try_get_unchecked(column).map_err(damaged)
}

/// The answer of a function that gives one row.
pub(crate) fn only(rows: &[PgRow]) -> Result<&PgRow> {
    rows.first().ok_or_else(|| damaged("a function gave no row"))
}

pub(crate) fn count(row: &PgRow, column: impl ColumnIndex<PgRow>) -> Result<u64> {
    Ok(get::<i64>(row, column)?.try_into().unwrap_or(0))
}

fn attempts(row: &PgRow) -> Result<u32> {
    get::<i32>(row, "attempts")?.try_into().map_err(damaged)
}

pub(crate) fn message_id(id: Uuid) -> MessageId {
    MessageId::from_bytes(id.into_bytes())
}

pub(crate) fn key(row: &PgRow) -> Result<CopyKey> {
    Ok(CopyKey {
        seq: get(row, "seq")?,
        consumer: get(row, "consumer")?,
        queue: get(row, "queue_id")?,
    })
}

pub(crate) fn check_refusal(
    refusal: Option<&str>,
    queue: &QueueRecord,
    privilege: &str,
) -> Result<()> {
    match refusal {
        None => Ok(()),
        Some("stale") => Err(aq_store::stale()),
        Some("snapshot") => Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "queue {:?} limits what is in flight, which this transaction's snapshot cannot count; \
                 use READ COMMITTED, or take the message with a lease and acknowledge it with in_tx",
                queue.name
            ),
        )),
        Some(_) => Err(Error::new(
            ErrorKind::PermissionDenied,
            format!(
                "this role lacks the privilege {privilege} on queue {:?}; an administrator can grant it",
                queue.name
            ),
        )),
    }
}

/// The copies that a claim reports as rolled back, with their attempts so far.
pub(crate) fn rolled_back(rows: &[PgRow]) -> Result<Vec<(CopyKey, u32)>> {
    let mut copies = Vec::new();
    for row in rows {
        if get::<Option<&str>>(row, "state")? != Some("rolled_back") {
            break;
        }
        copies.push((key(row)?, attempts(row)?));
    }
    Ok(copies)
}

/// The copies come in no particular order. `horizon` is what was known before the call.
pub(crate) fn found(
    rows: &[PgRow],
    queue: &QueueRecord,
    horizon: Option<Horizon>,
) -> Result<Found> {
    let mut found = Found::default();
    for row in rows {
        if get::<Option<i64>>(row, "seq")?.is_some() {
            found.copies.push(copy(row)?);
        } else {
            check_refusal(get(row, "refusal")?, queue, "dequeue")?;
            let era: Option<i64> = get(row, "era")?;
            found.horizon = horizon.filter(|horizon| era == Some(horizon.era));
            found.is_cut = get(row, "is_cut")?;
            found.retry_in = get::<Option<Micros>>(row, "retry_in")?.map(to_duration);
        }
    }
    Ok(found)
}

fn copy(row: &PgRow) -> Result<StoredCopy> {
    let mut copy = StoredCopy {
        position: Position {
            rank: get(row, "rank")?,
            arrival: get(row, "arrival")?,
            key: key(row)?,
        },
        ..StoredCopy::default()
    };
    match get(row, "state")? {
        "blocked" => (copy.state, copy.is_blocked) = (State::Ready, true),
        state => copy.state = str::parse(state)?,
    }
    copy.attempts = attempts(row)?;
    copy.is_suspect = get(row, "is_suspect")?;
    copy.shared_losses = get::<i32>(row, "shared_losses")?.try_into().map_err(damaged)?;
    copy.is_unsubscribed = get(row, "is_unsubscribed")?;
    copy.enqueued_at = get(row, "enqueued_at")?;
    copy.enqueued_by = get(row, "enqueued_by")?;
    copy.dequeued_at = get(row, "dequeued_at")?;
    copy.dequeued_by = get(row, "dequeued_by")?;
    copy.postponements = get::<Option<i32>>(row, "postponements")?.unwrap_or(0).unsigned_abs();
    copy.due_at = get(row, "due_at")?;
    copy.last_error = get(row, "last_error")?;
    copy.errors = get::<Option<Json<_>>>(row, "errors")?.unwrap_or_default().0;
    copy.unchecked = get(row, "unchecked")?;
    if let Some(reason) = get::<Option<&str>>(row, "dead_reason")? {
        copy.dead_letter = Some(DeadLetter::new(reason.parse()?, get(row, "origin")?));
    }
    let message = &mut copy.message;
    message.id = message_id(get(row, "id")?);
    // One sender's unknown kind must not keep a whole batch from being read.
    message.kind = get::<&str>(row, "kind")?.parse().unwrap_or(aq_model::BodyKind::Bytes);
    message.body = get::<Vec<u8>>(row, "body")?.into();
    message.priority = get(row, "priority")?;
    message.delay = get(row, "delay")?;
    message.deliver_at = get(row, "deliver_at")?;
    message.expiration = get(row, "expiration")?;
    message.correlation = get(row, "correlation")?;
    message.group_key = get(row, "group_key")?;
    message.sender = get(row, "sender")?;
    message.exception_queue = get(row, "exception_queue")?;
    message.buffered = get(row, "buffered")?;
    message.attributes = get(row, "attributes")?;
    Ok(copy)
}

pub(crate) fn stats(row: &PgRow) -> Result<(Option<String>, Stats)> {
    let mut stats = Stats::default();
    stats.ready = count(row, "ready")?;
    stats.waiting = count(row, "waiting")?;
    stats.in_flight = count(row, "in_flight")?;
    stats.processed = count(row, "processed")?;
    stats.dead = count(row, "dead")?;
    stats.oldest_ready_age = get::<Option<Micros>>(row, "oldest_ready_age")?.map(to_duration);
    stats.total_wait = to_duration(get(row, "total_wait")?);
    stats.enqueued = count(row, "enqueued")?;
    stats.dequeued = count(row, "dequeued")?;
    Ok((get(row, "consumer")?, stats))
}

pub(crate) fn failures(rows: &[PgRow]) -> Result<Failures> {
    let mut page = Failures { cursor: get(only(rows)?, "next_cursor")?, ..Failures::default() };
    for row in rows.iter().skip(1) {
        let failure = FailureRecord {
            id: message_id(get(row, "message_id")?),
            consumer: get(row, "consumer")?,
            attempts: attempts(row)?,
            error: get(row, "error")?,
            dead: get::<Option<&str>>(row, "dead_reason")?.map(str::parse).transpose()?,
            at: get(row, "at")?,
        };
        page.failures.push(failure);
    }
    Ok(page)
}
