use aq_model::Result;
use aq_store::{Checkpoint, Micros, PutCheckpoint, QueueRecord, Tx};

use crate::calls::Function;
use crate::cluster::gate::Answer;
use crate::connections::Connections;
use crate::rows::{get, only};

pub(crate) async fn now(connections: &Connections) -> Result<Micros> {
    get(only(&connections.run(None, Function::open("now").reading()?).await?)?, 0)
}

pub(crate) async fn read(
    connections: &Connections,
    queue: &QueueRecord,
    name: &str,
) -> Result<Checkpoint> {
    let call = Function::guarded("read_checkpoint")
        .arg("of_queue", queue.id)
        .arg("checkpoint_name", name)
        .reading()?;
    let rows = connections.run(None, call).await?;
    let (row, mut checkpoint) = (only(&rows)?, Checkpoint::default());
    checkpoint.version = get::<Option<i64>>(row, "version")?.unwrap_or(0);
    checkpoint.state = get(row, "state")?;
    checkpoint.written_at = get::<Option<i64>>(row, "written_at")?.unwrap_or(0);
    checkpoint.now = get(row, "now")?;
    Ok(checkpoint)
}

pub(crate) async fn put(
    connections: &Connections,
    tx: Tx<'_>,
    queue: &QueueRecord,
    put: &PutCheckpoint,
) -> Result<Option<Micros>> {
    let call = Function::guarded("put_checkpoint")
        .giving(Answer::Value("bigint"))
        .on(queue, "of_queue")
        .arg("checkpoint_name", &put.name)
        .arg("expected", put.expected)
        .arg("new_version", put.version)
        .arg("new_state", &put.state);
    get(only(&connections.run(tx, call.writing()?).await?)?, 0)
}
