//! A queue's contents out of the database and into it.

use aq_model::Result;
use aq_store::{AnyConnection, ExportRecord, QueueRecord};
use futures::TryStreamExt;
use sqlx::types::Json;
use sqlx::{AssertSqlSafe, Executor, query_with};
use tokio::sync::mpsc::Sender;

use crate::calls::Function;
use crate::cluster::gate::Answer;
use crate::connections::{Connections, NO_TIMEOUTS};
use crate::error::{damaged, failed};
use crate::pools::Purpose;
use crate::rows::{check_refusal, get, only};

pub(crate) async fn dump(
    connections: &Connections,
    queue: &QueueRecord,
    to: Sender<ExportRecord>,
) -> Result<()> {
    let call = Function::of(queue, "dump").reading()?;
    let mut own = connections.begin(Purpose::Main, "BEGIN").await?;
    let lifting = own.tx.execute(NO_TIMEOUTS);
    own.watchdog.wait(connections.answer_timeout, lifting).await.map_err(failed)?;
    let mut rows = query_with(AssertSqlSafe(call.sql), call.arguments)
        .persistent(!connections.has_pooler)
        .fetch(&mut *own.tx);
    // The server gathers the whole queue before it sends the first row.
    let time_limit = connections.answer_timeout.saturating_mul(60);
    while let Some(row) = own.watchdog.wait(time_limit, rows.try_next()).await.map_err(failed)? {
        to.send(ExportRecord::from_json(get(&row, 0)?, get(&row, 1)?)?).await.map_err(damaged)?;
    }
    drop(rows);
    own.watchdog.wait(connections.answer_timeout, own.tx.commit()).await.map_err(failed)
}

pub(crate) async fn restore(
    connections: &Connections,
    tx: &mut AnyConnection,
    queue: &QueueRecord,
    contents: &[ExportRecord],
) -> Result<()> {
    let call = Function::of(queue, "restore")
        .giving(Answer::Value("text"))
        .arg("known_version", queue.version)
        .arg("contents", Json(contents))
        .arg("bodies", contents.iter().map(ExportRecord::body).collect::<Vec<_>>());
    let rows = connections
        .run(
            Some(tx),
            call.writing()?.carrying(contents.iter().map(|kept| kept.body().len()).sum()),
        )
        .await?;
    check_refusal(get(only(&rows)?, 0)?, queue, "manage")
}
