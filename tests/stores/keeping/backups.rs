//! A backup that is taken while clients work, and restored elsewhere.

use aq::store::{Store, Via};
use aq::{Aq, PostgresStore, Result};
use aq_testkit::Fixture;

use super::databases::{pg_dump, restore, sql};
use super::{all, drain, text};
use crate::fixtures::{Postgres, Sqlite};
use crate::own_server::OwnServer;

const MESSAGES: usize = 40;

/// Takes the backup while transactions move messages from `in` to `out`, one being half done.
async fn in_traffic<T>(aq: &Aq, backup: impl Future<Output = T>) -> Result<T> {
    aq.admin().create_queue("in").await?;
    aq.admin().create_queue("out").await?;
    aq.queue("in").enqueue_all((0..MESSAGES).map(|number| number.to_string())).await?;
    let begin_move = async || {
        let mut tx = aq.begin().await?;
        let message = aq.queue("in").dequeue().in_tx(&mut tx).await?.unwrap();
        aq.queue("out").enqueue(message.into_message()).in_tx(&mut tx).await.map(|_| tx)
    };
    begin_move().await?.commit().await?;
    let moving = async {
        for _ in 2..MESSAGES {
            begin_move().await?.commit().await?;
        }
        begin_move().await
    };
    let (taken, last) = tokio::join!(backup, moving);
    last?.commit().await.map(|()| taken)
}

/// Each message is in one queue, and new ones come after them.
async fn assert_whole(aq: &Aq) -> Result<()> {
    let left = all(aq.queue("in").browse()).await?.len() as u64;
    assert_eq!(aq.admin().stats("in").await?.total.ready, left);
    aq.queue("in").enqueue(MESSAGES.to_string()).await?;
    let found = [drain(aq, "out", None).await?, drain(aq, "in", None).await?].concat();
    assert_eq!(found, Vec::from_iter((0..=MESSAGES).map(|number| number.to_string())));
    Ok(())
}

#[tokio::test]
async fn an_online_backup_of_sqlite_is_whole() -> Result<()> {
    let (original, copy) = (Sqlite::create().await, Sqlite::create().await);
    let aq = aq::connect(&original.url()).await?;
    let backup = format!("VACUUM INTO '{}'", &copy.url()["sqlite:".len()..]);
    in_traffic(&aq, sql(&original.url(), &backup)).await?;
    assert_whole(&aq::connect(&copy.url()).await?).await
}

/// The errors in a queue's log since the cursor, which it moves on.
async fn failures(url: &str, cursor: &mut Option<String>) -> Result<Vec<String>> {
    let store = PostgresStore::from_url(url)?;
    let queue =
        store.catalog().read(Via::Pool, Some(&["failing".to_owned()])).await?.queues.remove(0);
    let read = store.statistics().failures(&queue, cursor.as_deref()).await?;
    store.close().await;
    *cursor = Some(read.cursor);
    Ok(read.failures.into_iter().filter_map(|failure| failure.error).collect())
}

async fn fail(aq: &Aq, reason: &str) -> Result<()> {
    aq.queue("failing").enqueue("x").await?;
    aq.queue("failing").dequeue().await?.unwrap().reject(reason).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_dump_works_in_a_cluster_whose_transaction_ids_are_lower() -> Result<()> {
    let (original, other) = (Postgres::create().await, OwnServer::create("-c fsync=off").await);
    let url = original.url.as_str();
    let burn =
        "DO $$ BEGIN FOR i IN 1..20000 LOOP PERFORM txid_current(); ROLLBACK; END LOOP; END $$";
    sql(url, burn).await;
    let (aq, mut cursor) = (aq::connect(url).await?, None);
    aq.admin().create_queue("failing").await?;
    fail(&aq, "told").await?;
    failures(url, &mut cursor).await?;
    fail(&aq, "untold").await?;
    let dump = in_traffic(&aq, pg_dump(url)).await?;
    aq.close().await;

    restore(&other.url, dump.as_bytes()).await;
    let aq = aq::connect(&other.url).await?;
    assert_whole(&aq).await?;
    fail(&aq, "new").await?;
    assert_eq!(failures(&other.url, &mut cursor).await?, ["untold", "new"]);
    assert_eq!(failures(&other.url, &mut cursor).await?, [""; 0]);

    // A rollback is still counted, by the new cluster's ids.
    aq.queue("in").enqueue("undone").await?;
    sql(&other.url, "BEGIN; SELECT payload_text FROM aq.dequeue('in'); ROLLBACK").await;
    let again = aq.queue("in").dequeue().wait(crate::PATIENCE).await?.unwrap();
    assert_eq!((text(&again), again.attempts()), ("undone".into(), 1));
    again.ack().await?;
    aq.close().await;
    other.destroy().await;
    original.destroy().await;
    Ok(())
}
