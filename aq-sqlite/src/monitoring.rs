//! Live clients, long holds, groups of dead letters, snapshots, and what the doctor says of the file.

use std::time::Duration;

use aq_model::time::to_duration;
use aq_model::{ErrorKind, MessageId, Result};
use aq_store::{
    ClientId, ClientRecord, DeadGroupRecord, Finding, FindingKind, HeldBy, HoldRecord, Micros,
    PutSnapshot, QueueId, Sample, Severity,
};
use sqlx::sqlite::SqliteRow;
use sqlx::{SqliteConnection, query, query_as, query_scalar};

use crate::connections::{Connections, Durability};
use crate::error::OrAq;
use crate::maintain::SHORT_WAIT;
use crate::read::{get, message_id};
use crate::{SqliteStore, to_json};

/// Eight times what SQLite lets the log grow to by default.
const LARGE_LOG: i64 = 32 << 20;
const LONGEST_PROBE: Duration = Duration::from_secs(5);

pub(crate) async fn clients(
    store: &SqliteStore,
    queue: Option<QueueId>,
) -> Result<Vec<ClientRecord>> {
    let mut clients = store.clients.live(&store.connections).await?;
    if let Some(queue) = queue {
        let holdings = query_as(sql!("monitoring/holdings")).bind(queue);
        let holdings = holdings.fetch_all(&mut *store.connections.reader().await?).await.or_aq()?;
        for (holder, reader, count) in holdings {
            clients.entry(holder).and_modify(|client| client.held.push((reader, count)));
        }
    }
    Ok(clients.into_values().collect())
}

/// Sees only leases: what another connection's open transaction has taken cannot be read.
pub(crate) async fn longest_hold(
    store: &SqliteStore,
    queue: QueueId,
    at_least: Micros,
) -> Result<Option<HoldRecord>> {
    let now = store.connections.clock.now().await?;
    let longest = query_as(sql!("monitoring/longest_hold")).bind(queue).bind(now - at_least);
    let longest: Option<(Vec<u8>, String, Micros, ClientId, bool, u64)> =
        longest.fetch_optional(&mut *store.connections.reader().await?).await.or_aq()?;
    let Some((id, consumer, since, holder, is_detached, others)) = longest else { return Ok(None) };
    let by = if is_detached {
        HeldBy::Receipt
    } else {
        let client = store.clients.live(&store.connections).await?.remove(&holder.0);
        HeldBy::Client(client.map(|client| client.roster))
    };
    Ok(Some(HoldRecord { id: message_id(&id)?, consumer, held_for: now - since, by, others }))
}

pub(crate) async fn dead_groups(
    connection: &mut SqliteConnection,
    queue: QueueId,
    most: u32,
) -> Result<Vec<DeadGroupRecord>> {
    let read =
        |(origin, consumer, reason, error, count, first, last): (_, _, String, _, _, _, _)| {
            let mut group = DeadGroupRecord::new(reason.parse()?, origin);
            (group.consumer, group.last_error) = (consumer, error);
            (group.count, group.enqueued) = (count, (first, last));
            Ok(group)
        };
    let groups = query_as(sql!("monitoring/dead_groups")).bind(queue).bind(most);
    groups.fetch_all(connection).await.or_aq()?.into_iter().map(read).collect()
}

pub(crate) async fn locate(
    connection: &mut SqliteConnection,
    id: Option<MessageId>,
    correlation: &str,
) -> Result<Vec<QueueId>> {
    let places = query_as(sql!("monitoring/locate")).bind(id.map(|id| id.as_bytes().to_vec()));
    let places: Vec<(QueueId, QueueId)> =
        places.bind(correlation).fetch_all(connection).await.or_aq()?;
    Ok(places.into_iter().flat_map(<[_; 2]>::from).collect())
}

pub(crate) async fn samples(
    connection: &mut SqliteConnection,
    times: &[Micros],
    queue: Option<QueueId>,
) -> Result<Vec<Sample>> {
    let read = |row: &SqliteRow| {
        let mut sample = Sample::default();
        (sample.at, sample.queue) = (get(row, "at")?, get(row, "queue_id")?);
        sample.consumer = get(row, "consumer")?;
        let stats = &mut sample.stats;
        stats.ready = get(row, "ready")?;
        stats.waiting = get(row, "waiting")?;
        stats.in_flight = get(row, "in_flight")?;
        stats.processed = get(row, "processed")?;
        stats.dead = get(row, "dead")?;
        stats.oldest_ready_age = get::<Option<Micros>>(row, "oldest_ready_age")?.map(to_duration);
        stats.total_wait = to_duration(get(row, "total_wait")?);
        stats.enqueued = get(row, "enqueued")?;
        stats.dequeued = get(row, "dequeued")?;
        Ok(sample)
    };
    let samples = query(sql!("monitoring/samples")).bind(to_json(&times)?).bind(queue);
    samples.fetch_all(connection).await.or_aq()?.iter().map(read).collect()
}

pub(crate) async fn put_snapshot(connections: &Connections, put: &PutSnapshot) -> Result<bool> {
    let mut write = connections.write(None, Durability::Unsynced).await?;
    let follow = query(sql!("monitoring/follow_snapshot")).bind(put.at).bind(put.previous);
    let is_next = follow.execute(&mut *write).await.or_aq()?.rows_affected() > 0;
    if is_next {
        let samples = query(sql!("monitoring/put_samples")).bind(put.at);
        samples.bind(to_json(&put.samples)?).execute(&mut *write).await.or_aq()?;
        let outdated = query(sql!("monitoring/drop_snapshots")).bind(to_json(&put.outdated)?);
        outdated.execute(&mut *write).await.or_aq()?;
    }
    write.finish().await.map(|()| is_next)
}

pub(crate) async fn diagnose(
    connections: &Connections,
    old_after: Duration,
) -> Result<Vec<Finding>> {
    let (mut findings, wait) = (Vec::new(), old_after.clamp(SHORT_WAIT, LONGEST_PROBE));
    match connections.write_within(Durability::Unsynced, wait, wait).await {
        Err(error) if error.kind() == ErrorKind::Busy => findings.push(Finding::new(
            FindingKind::OldTransaction,
            Severity::Critical,
            format!("The file's write lock was not free in {wait:?}, so sends and takes are waiting."),
            "Find the process with the open transaction among those that have the file open, and end it.",
        )),
        write => write?.finish().await?,
    }

    let mut reader = connections.reader().await?;
    let page: i64 = query_scalar("PRAGMA page_size").fetch_one(&mut *reader).await.or_aq()?;
    let checkpoint = query_as("PRAGMA wal_checkpoint(PASSIVE)").fetch_one(&mut *reader);
    let (_, logged, copied): (i64, i64, i64) = checkpoint.await.or_aq()?;
    let stuck = (logged - copied) * page;
    if stuck >= LARGE_LOG {
        findings.push(Finding::new(
            FindingKind::LargeLog,
            Severity::Warning,
            format!(
                "An old read keeps {} MiB in the write-ahead log, which grows and slows every read.",
                stuck >> 20
            ),
            "Find the process with the open transaction or unfinished query, and end it.",
        ));
    }
    Ok(findings)
}
