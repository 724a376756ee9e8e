//! No call reads through the backlog, whatever the planner believes about the tables. This counts
//! rows and times nothing.

use std::time::Duration;

use aq::{Aq, Message, PostgresStore, QueueSpec};
use aq_testkit::Fixture;
use sqlx::{Executor, PgConnection, query_scalar};

use crate::fixtures::Postgres;

const BACKLOG: usize = 3000;
const HOUR: Duration = Duration::from_secs(3600);

/// Rows and index entries that this transaction has read from the queue table and the keys.
async fn rows_read(tx: &mut PgConnection) -> i64 {
    let read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
                WHERE relnamespace = 'aq'::regnamespace AND relname ~ '^(t1_|dedup)'";
    query_scalar(read).fetch_one(tx).await.unwrap()
}

async fn check_plans(messages_when_analysed: Option<usize>) {
    let database = Postgres::create().await;
    let store: PostgresStore = database.open().await;
    let pool = store.pool().clone();
    let aq = Aq::new(store).await.unwrap();
    aq.admin().create_queue(QueueSpec::new("jobs").retry_delay(Duration::ZERO)).await.unwrap();
    let jobs = aq.queue("jobs");
    let no_autovacuum = "ALTER TABLE aq.t1_copy SET (autovacuum_enabled = off);
                         ALTER TABLE aq.t1_message SET (autovacuum_enabled = off);
                         ALTER TABLE aq.dedup_key SET (autovacuum_enabled = off)";
    pool.execute(no_autovacuum).await.unwrap();
    if let Some(left) = messages_when_analysed {
        jobs.enqueue(Message::text("gone").with_dedup_key("gone")).await.unwrap();
        jobs.dequeue().await.unwrap().unwrap().ack().await.unwrap();
        jobs.enqueue_all(vec!["there"; left]).await.unwrap();
        pool.execute("ANALYZE").await.unwrap();
    }
    let labelled = |n: usize| {
        Message::text("job").with_correlation(n.to_string()).with_dedup_key(n.to_string())
    };
    jobs.enqueue_all(
        (0..BACKLOG).map(|_| Message::text("later").with_delay(HOUR).with_priority(-1)),
    )
    .await
    .unwrap();
    let ids =
        jobs.enqueue_all((0..BACKLOG).map(|n| labelled(n).with_expiration(HOUR))).await.unwrap();
    jobs.enqueue_all(
        (0..BACKLOG)
            .map(|n| Message::text("member").with_group_key((n % 2).to_string()).with_priority(1)),
    )
    .await
    .unwrap();
    let member = Message::text("member").with_group_key("third").with_priority(-2);
    let leased = jobs.dequeue().await.unwrap().unwrap();

    let mut tx = pool.begin().await.unwrap();
    let mut before = rows_read(&mut tx).await;
    let mut check = async |tx: &mut PgConnection, what: &str, most: i64| {
        let after = rows_read(tx).await;
        let read = after - std::mem::replace(&mut before, after);
        assert!((1..most).contains(&read), "{what} read {read} rows");
    };
    jobs.enqueue_all([labelled(BACKLOG - 1), labelled(BACKLOG), member])
        .in_tx(&mut tx)
        .await
        .unwrap();
    check(&mut tx, "an enqueue", 20).await;
    leased.ack().in_tx(&mut tx).await.unwrap();
    check(&mut tx, "an acknowledgement", 20).await;
    assert_eq!(jobs.dequeue().in_tx(&mut tx).batch(10).await.unwrap().len(), 10);
    check(&mut tx, "a batch", 200).await;
    jobs.dequeue().id(ids[BACKLOG - 1].id()).in_tx(&mut tx).await.unwrap().unwrap();
    check(&mut tx, "a dequeue by id", 50).await;
    jobs.dequeue().correlation((BACKLOG - 2).to_string()).in_tx(&mut tx).await.unwrap().unwrap();
    check(&mut tx, "a dequeue by correlation", 300).await;
    jobs.dequeue().condition("priority = 0").in_tx(&mut tx).await.unwrap().unwrap();
    check(&mut tx, "a dequeue by a condition that the head meets", 200).await;
    tx.execute("SELECT aq.maintain_table(1, true)").await.unwrap();
    check(&mut tx, "the time manager", 2200).await;
    drop(tx);
    aq.close().await;
    database.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn with_no_statistics() {
    check_plans(None).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn with_statistics_of_an_emptied_queue() {
    check_plans(Some(0)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn with_statistics_of_a_short_queue() {
    check_plans(Some(3)).await;
}
