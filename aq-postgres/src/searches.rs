//! Failed copies by cause, and the questions of `sql/shared/searches.sql` to many queues at once.

use aq_model::{MessageId, Result};
use aq_store::{CauseRecord, CauseTally, Failed, QueueId, QueueRecord, RetryCount};
use sqlx::postgres::PgRow;

use crate::calls::Function;
use crate::connections::Connections;
use crate::counts::TABLES_IN_A_CALL;
use crate::pools::Purpose;
use crate::rows::{self, get};

pub(crate) async fn causes(
    connections: &Connections,
    queue: &QueueRecord,
    failed: Failed,
) -> Result<Vec<CauseRecord>> {
    let call =
        Function::of(queue, "causes").arg("dead_by", failed.dead_by()).reading()?.unhurried();
    let mut tally = CauseTally::default();
    for row in &connections.run(None, call).await? {
        tally.add(CauseRecord {
            original_queue: get(row, "origin")?,
            consumer: get(row, "consumer")?,
            reason: get::<Option<&str>>(row, "reason")?.map(str::parse).transpose()?,
            example: get(row, "example")?,
            varies: get(row, "varies")?,
            count: rows::count(row, "copies")?,
            most_attempts: get::<i32>(row, "most_attempts")?.unsigned_abs(),
            enqueued: (get(row, "first_at")?, get(row, "last_at")?),
            checksum: rows::count(row, "checksum")?,
            due: (get(row, "first_due_at")?, get(row, "last_due_at")?),
        });
    }
    Ok(tally.into_groups())
}

pub(crate) async fn retrying(
    connections: &Connections,
    queues: &[QueueRecord],
) -> Result<Vec<RetryCount>> {
    let read =
        |row| Ok((get(row, "queue_id")?, get(row, "consumer")?, rows::count(row, "copies")?));
    ask(connections, queues, Function::guarded("count_retrying")).await?.iter().map(read).collect()
}

pub(crate) async fn locate(
    connections: &Connections,
    queues: &[QueueRecord],
    id: Option<MessageId>,
    correlation: &str,
) -> Result<Vec<QueueId>> {
    let function =
        Function::guarded("locate").arg("only_id", id).arg("only_correlation", correlation);
    ask(connections, queues, function).await?.iter().map(|row| get(row, 0)).collect()
}

/// Many tables are read in the one session that has visited them before.
async fn ask(
    connections: &Connections,
    queues: &[QueueRecord],
    function: Function,
) -> Result<Vec<PgRow>> {
    let ids = Vec::from_iter(queues.iter().map(|queue| queue.id));
    let call = function.arg("sources", ids).reading()?.unhurried();
    match queues.len() > TABLES_IN_A_CALL {
        true => connections.run_on_sibling(Purpose::Counting, call).await,
        false => connections.run(None, call).await,
    }
}
