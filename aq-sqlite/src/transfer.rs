//! A queue's contents out of the file and into it.

use aq_model::Result;
use aq_store::{AnyConnection, ExportRecord, QueueRecord};
use futures::TryStreamExt;
use sqlx::{Row, query};
use tokio::sync::mpsc::Sender;

use crate::connections::{Connections, Durability};
use crate::enqueue::reserve_seqs;
use crate::error::{OrAq, damaged};
use crate::to_json;

pub(crate) async fn dump(
    connections: &Connections,
    queue: &QueueRecord,
    to: Sender<ExportRecord>,
) -> Result<()> {
    let mut reader = connections.frugal_reader().await?;
    let mut rows = query(sql!("transfer/dump"))
        .bind(queue.id)
        .bind(connections.clock.now().await?)
        .fetch(&mut *reader);
    while let Some(row) = rows.try_next().await.or_aq()? {
        // SQLite lets a trigger store any bytes as text.
        let json = String::from_utf8_lossy(row.try_get_unchecked(0).or_aq()?);
        let kept = ExportRecord::from_json(&json, row.try_get_unchecked(1).or_aq()?)?;
        to.send(kept).await.map_err(damaged)?;
    }
    Ok(())
}

pub(crate) async fn restore(
    connections: &Connections,
    tx: &mut AnyConnection,
    queue: &QueueRecord,
    contents: &[ExportRecord],
) -> Result<()> {
    let mut write = connections.write(Some(tx), Durability::Synced).await?;
    let first_seq = reserve_seqs(&mut write, queue, contents.len()).await?;
    let (mut bodies, mut places) = (Vec::new(), Vec::new());
    for body in contents.iter().map(ExportRecord::body) {
        places.push((bodies.len() + 1, body.len()));
        bodies.extend_from_slice(body);
    }
    let insert = query(sql!("transfer/restore"))
        .bind(queue.id)
        .bind(to_json(&contents)?)
        .bind(first_seq)
        .bind(connections.clock.now().await?)
        .bind(bodies)
        .bind(to_json(&places)?);
    insert.execute(&mut *write).await.or_aq()?;
    write.finish().await
}
