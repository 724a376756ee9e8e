//! Finding copies, to look at them or to claim them.

use std::time::Duration;

use aq_model::time::to_duration;
use aq_model::{DeadLetter, MessageId, Result, State};
use aq_store::{
    Claim, ClientId, CopyKey, DeliveryModes, FailureRecord, Failures, Found, Hold, Horizon, Micros,
    Position, QueueRecord, Scan, StoredCopy, Take, Tx, View,
};
use sqlx::sqlite::SqliteRow;
use sqlx::{Connection, Decode, Row, Sqlite, SqliteConnection, query, query_as, query_scalar};

use crate::connections::{Connections, Durability};
use crate::error::{OrAq, damaged};
use crate::settle::keys_json;
use crate::{catalog, delivery_limits, to_json};

/// The arguments of `read/select.sql`.
#[derive(Clone, Default)]
struct Select<'a> {
    statement: &'static str,
    consumer: Option<&'a str>,
    view: &'static str,
    after: Option<&'a Position>,
    id: Option<MessageId>,
    correlation: Option<&'a str>,
    limit: u32,
    max_bytes: u64,
    isolates_suspects: bool,
    bodies: bool,
    modes: DeliveryModes,
    early: bool,
    out_of_turn: bool,
    sought: Option<String>,
    fresh_from: i64,
    holding: &'a [i64],
    client: Option<ClientId>,
    depth: Option<i64>,
}

impl Select<'_> {
    /// As [`run`](Self::run), for the takeable copies of a lane.
    ///
    /// Blocked members of groups may be in the way. Passing over them is short if they are few, and
    /// visiting each group is short if the groups are few. So both are weighed, with a growing limit.
    async fn run_past_groups(
        mut self,
        connection: &mut SqliteConnection,
        queue: &QueueRecord,
        now: Micros,
    ) -> Result<(Vec<StoredCopy>, bool)> {
        let mut depth = i64::from(self.limit) + 32;
        loop {
            self.depth = Some(depth);
            let (copies, is_cut) = self.clone().run(connection, queue, now).await?;
            if is_cut || copies.len() == self.limit as usize {
                return Ok((copies, is_cut));
            }
            let shape =
                Self { statement: sql!("read/from_lane", "read/lane_shape"), ..self.clone() };
            let shape = shape.fetch(connection, queue, now, 0).await?;
            let is = |column| shape.first().map_or(Ok(false), |row| get(row, column));
            if !is("is_deep")? {
                return Ok((copies, false));
            } else if !is("has_many_groups")? {
                self.statement = sql!("read/from_heads", "read/select");
                return self.run(connection, queue, now).await;
            }
            depth *= 4;
        }
    }

    /// Gives the copies that fit, and whether any was left out.
    ///
    /// sqlx reads dozens of rows ahead, so the statement itself must not load too much. At first it
    /// loads only messages so small that a full page of them fits. If a larger one is among those
    /// that fit, it runs again for just those.
    async fn run(
        mut self,
        connection: &mut SqliteConnection,
        queue: &QueueRecord,
        now: Micros,
    ) -> Result<(Vec<StoredCopy>, bool)> {
        let is_bounded = self.limit > 1 && self.max_bytes < u64::MAX;
        let mut loaded = if is_bounded { self.max_bytes / u64::from(self.limit) } else { u64::MAX };
        let mut is_cut = false;
        loop {
            let rows = self.fetch(connection, queue, now, loaded).await?;
            let sized = rows.iter().map(|row| Ok((get::<u64>(row, "size")?, copy(row)?)));
            let mut sized = sized.collect::<Result<Vec<_>>>()?;
            let sizes =
                sized.iter().map(|(size, copy)| (*size, copy.is_suspect && self.isolates_suspects));
            sized.truncate(aq_store::fitting(self.max_bytes, sizes));
            is_cut |= sized.len() < rows.len();
            match sized.iter().map(|(size, _)| *size).max() {
                Some(largest) if largest > loaded => {
                    (loaded, self.limit) = (largest, sized.len().try_into().map_err(damaged)?);
                }
                Some(_) => return Ok((sized.into_iter().map(|(_, copy)| copy).collect(), is_cut)),
                None => return Ok((Vec::new(), false)),
            }
        }
    }

    async fn fetch(
        &self,
        connection: &mut SqliteConnection,
        queue: &QueueRecord,
        now: Micros,
        largest: u64,
    ) -> Result<Vec<SqliteRow>> {
        let select = query(self.statement)
            .bind(queue.id)
            .bind(self.consumer)
            .bind(now)
            .bind(self.view)
            .bind(self.after.map_or(i64::MIN, |after| after.rank.into()))
            .bind(self.after.map_or(0, |after| after.key.seq))
            .bind(self.after.map_or("", |after| &after.key.consumer))
            .bind(self.id.map(|id| id.as_bytes().to_vec()))
            .bind(self.correlation)
            .bind(self.limit)
            .bind(self.bodies)
            .bind(self.modes.only_buffered())
            .bind(self.early)
            .bind(self.out_of_turn)
            .bind(&self.sought)
            .bind(self.fresh_from)
            .bind(to_json(&self.holding)?)
            .bind(self.client)
            .bind(i64::try_from(largest).unwrap_or(i64::MAX))
            .bind(self.depth.unwrap_or(-1));
        select.fetch_all(connection).await.or_aq()
    }
}

pub(crate) async fn scan(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    scan: &Scan,
    now: Micros,
) -> Result<Found> {
    let (view, statement) = match scan.view {
        View::Takeable => ("takeable", sql!("read/from_lane", "read/select")),
        View::Due => ("due", sql!("read/from_lane", "read/select")),
        View::Queued => ("queued", sql!("read/from_lane", "read/select")),
        View::Stored if queue.settings.is_exception => {
            ("stored", sql!("read/from_dead", "read/select"))
        }
        View::Stored => ("stored", sql!("read/from_queue", "read/select")),
        View::Dead => ("dead", sql!("read/from_dead", "read/select")),
    };
    let has_label = scan.id.is_some() || scan.correlation.is_some();
    let select = Select {
        statement: if has_label { sql!("read/from_label", "read/select") } else { statement },
        consumer: scan.consumer.as_deref(),
        view,
        after: scan.after.as_ref(),
        id: scan.id,
        correlation: scan.correlation.as_deref(),
        limit: scan.limit,
        max_bytes: scan.max_bytes,
        bodies: scan.bodies,
        fresh_from: scan.fresh_from,
        ..Select::default()
    };
    let outlook = outlook(connection, queue, select.consumer.unwrap_or_default(), now).await?;
    let (copies, is_cut) = match scan.view {
        View::Takeable if !has_label => select.run_past_groups(connection, queue, now).await?,
        _ => select.run(connection, queue, now).await?,
    };
    let mut found = found(copies, outlook.due_in);
    found.is_cut = is_cut;
    // A transaction does not see what it has removed, which a rollback would bring back.
    let arrival = if connection.is_in_transaction() { 0 } else { outlook.next_seq };
    found.horizon = Some(Horizon::new(0, arrival));
    Ok(found)
}

pub(crate) async fn unchecked(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    after: Option<&CopyKey>,
    limit: u32,
    max_bytes: u64,
    now: Micros,
) -> Result<Vec<StoredCopy>> {
    let after = after.map(|key| Position { rank: 0, arrival: key.seq, key: key.clone() });
    let select = Select {
        statement: sql!("read/from_unchecked", "read/select"),
        view: "stored",
        after: after.as_ref(),
        limit,
        max_bytes,
        ..Select::default()
    };
    Ok(select.run(connection, queue, now).await?.0)
}

pub(crate) async fn claim(
    connections: &Connections,
    tx: Tx<'_>,
    queue: &QueueRecord,
    claim: &Claim,
) -> Result<Found> {
    if tx.is_none() && !matches!(claim.take, Take::Among { .. }) {
        // An empty queue is no reason to wait for the write lock.
        let Outlook { has_due, due_in, .. } = outlook(
            &mut *connections.reader().await?,
            queue,
            &claim.consumer,
            connections.clock.now().await?,
        )
        .await?;
        if !has_due {
            return Ok(found(Vec::new(), due_in));
        }
    }
    // A lease that a power cut undoes only makes the message ready again.
    let mut write = connections.write(tx, Durability::Unsynced).await?;
    catalog::hold_version(&mut write, queue).await?;
    let now = connections.clock.now().await?;
    let allowance = delivery_limits::allowance(&mut write, queue.id, claim, now).await?;
    let mut copies = choose(&mut write, queue, &allowance.narrow(claim), now).await?;
    if !copies.is_empty() {
        if let retry_in @ Some(_) = allowance.retry_in() {
            write.finish().await?;
            return Ok(Found { is_cut: true, retry_in, ..Found::default() });
        }
        delivery_limits::use_tickets(&mut write, queue.id, claim, copies.len(), now).await?;
    }
    let mut retry_in = None;
    if copies.is_empty() {
        retry_in = outlook(&mut write, queue, &claim.consumer, now).await?.due_in;
    } else if let Hold::Lease { client, token, .. } = claim.hold {
        let keys = keys_json(copies.iter().map(|copy| &copy.position.key))?;
        query(sql!("settle/lease"))
            .bind(keys)
            .bind(client)
            .bind(token)
            .bind(now)
            .execute(&mut *write)
            .await
            .or_aq()?;
        copies.iter_mut().for_each(|copy| copy.state = State::InFlight);
    }
    write.finish().await?;
    Ok(found(copies, retry_in))
}

async fn choose(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    claim: &Claim,
    now: Micros,
) -> Result<Vec<StoredCopy>> {
    let first = Select {
        statement: sql!("read/from_lane", "read/select"),
        consumer: Some(&claim.consumer),
        view: "takeable",
        limit: claim.limit,
        max_bytes: claim.max_bytes,
        isolates_suspects: claim.isolates_suspects,
        bodies: claim.bodies,
        modes: claim.modes,
        holding: &claim.holding,
        client: if let Hold::Lease { client, .. } = claim.hold { Some(client) } else { None },
        ..Select::default()
    };
    let select = match &claim.take {
        Take::First => return Ok(first.run_past_groups(connection, queue, now).await?.0),
        Take::FirstGroup => {
            let (leader, _) = Select { limit: 1, bodies: false, ..first.clone() }
                .run_past_groups(connection, queue, now)
                .await?;
            let sought = leader.into_iter().next().and_then(|leader| leader.message.group_key);
            Select {
                statement: sql!("read/from_group", "read/select"),
                sought,
                out_of_turn: true,
                ..first
            }
        }
        Take::Among { keys, early, out_of_turn, .. } => Select {
            statement: sql!("read/from_keys", "read/select"),
            sought: Some(keys_json(keys)?),
            early: *early,
            out_of_turn: *out_of_turn,
            ..first
        },
    };
    Ok(select.run(connection, queue, now).await?.0)
}

struct Outlook {
    has_due: bool,
    /// When the next delay ends.
    due_in: Option<Duration>,
    next_seq: i64,
}

/// Also checks the version.
async fn outlook(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    consumer: &str,
    now: Micros,
) -> Result<Outlook> {
    let outlook =
        query_as(sql!("read/outlook")).bind(queue.id).bind(queue.version).bind(consumer).bind(now);
    let (has_due, due_in, next_seq): (bool, Option<Micros>, i64) =
        outlook.fetch_optional(connection).await.or_aq()?.ok_or_else(aq_store::stale)?;
    Ok(Outlook { has_due, due_in: due_in.map(to_duration), next_seq })
}

fn found(copies: Vec<StoredCopy>, retry_in: Option<Duration>) -> Found {
    let mut found = Found::default();
    (found.copies, found.retry_in) = (copies, retry_in);
    found
}

pub(crate) fn get<'r, T: Decode<'r, Sqlite>>(row: &'r SqliteRow, column: &str) -> Result<T> {
    row.try_get_unchecked(column).or_aq()
}

/// SQLite lets a trigger store any bytes as text, and they must not keep a batch from being read.
fn text(row: &SqliteRow, column: &str) -> Result<Option<String>> {
    Ok(get::<Option<&[u8]>>(row, column)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

pub(crate) fn message_id(bytes: &[u8]) -> Result<MessageId> {
    bytes.try_into().map(MessageId::from_bytes).map_err(damaged)
}

fn copy(row: &SqliteRow) -> Result<StoredCopy> {
    let mut copy = StoredCopy::default();
    let key = CopyKey {
        seq: get(row, "seq")?,
        consumer: get(row, "consumer")?,
        queue: get(row, "queue_id")?,
    };
    copy.position = Position { rank: get(row, "rank")?, arrival: key.seq, key };
    copy.state = get::<&str>(row, "state")?.parse()?;
    copy.is_blocked = get(row, "is_blocked")?;
    copy.attempts = get(row, "attempts")?;
    copy.shared_losses = get(row, "shared_losses")?;
    copy.is_suspect = get(row, "is_suspect")?;
    copy.is_unsubscribed = get(row, "is_unsubscribed")?;
    copy.enqueued_at = get(row, "enqueued_at")?;
    copy.dequeued_at = get(row, "dequeued_at")?;
    copy.postponements = get(row, "postponements")?;
    copy.due_at = get(row, "due_at")?;
    copy.last_error = get(row, "last_error")?;
    if let Some(errors) = text(row, "errors")? {
        copy.errors = serde_json::from_str(&errors).map_err(damaged)?;
    }
    copy.unchecked = get(row, "unchecked")?;
    if let Some(reason) = get::<Option<&str>>(row, "dead_reason")? {
        copy.dead_letter = Some(DeadLetter::new(reason.parse()?, get(row, "origin")?));
    }
    let message = &mut copy.message;
    message.id = message_id(get(row, "id")?)?;
    message.kind = get::<&str>(row, "kind")?.parse()?;
    message.body = get::<Vec<u8>>(row, "body")?.into();
    message.priority = get(row, "priority")?;
    message.delay = get(row, "delay")?;
    message.deliver_at = get(row, "deliver_at")?;
    message.expiration = get(row, "expiration")?;
    message.correlation = text(row, "correlation")?;
    message.group_key = text(row, "group_key")?;
    message.sender = text(row, "sender")?;
    message.exception_queue = text(row, "exception_queue")?;
    message.buffered = get(row, "buffered")?;
    message.attributes = text(row, "attributes")?;
    Ok(copy)
}

pub(crate) async fn failures(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
    cursor: Option<&str>,
) -> Result<Failures> {
    const PAGE: i64 = 1000;
    let read = |row: &SqliteRow| {
        let failure = FailureRecord {
            id: message_id(get(row, "message_id")?)?,
            consumer: get(row, "consumer")?,
            attempts: get(row, "attempts")?,
            error: get(row, "error")?,
            dead: get::<Option<&str>>(row, "dead_reason")?.map(str::parse).transpose()?,
            at: get(row, "at")?,
        };
        Ok(failure)
    };
    let mut page = Failures::default();
    let Some(cursor) = cursor else {
        let newest = query_scalar::<_, i64>(sql!("read/last_failure")).fetch_one(connection);
        page.cursor = newest.await.or_aq()?.to_string();
        return Ok(page);
    };
    let after: i64 = cursor.parse().map_err(damaged)?;
    let rows = query(sql!("read/failures")).bind(queue.id).bind(after).bind(PAGE);
    let rows = rows.fetch_all(connection).await.or_aq()?;
    page.failures = rows.iter().map(read).collect::<Result<_>>()?;
    page.cursor = rows.last().map_or(Ok(after), |row| get(row, "id"))?.to_string();
    Ok(page)
}
