//! Any running client judges the copies that SQL could not.

use std::time::Duration;

use aq::{Aq, Config, QueueSpec, Subscriber};
use aq_testkit::Fixture;

use crate::fixtures::Sqlite;
use crate::support::{Session, connect, drain};

const COUNTS: &str =
    "SELECT ready, (SELECT unrouted_dropped FROM aq.routing_stats WHERE subscriber IS NULL)
                      FROM aq.stats WHERE consumer = 'europe'";

async fn topic(aq: &Aq) {
    aq.admin().create_queue(QueueSpec::new("news").multi_consumer()).await.unwrap();
    let europe = Subscriber::new("europe").rule("upper(corrid) = 'EU'");
    aq.admin().add_subscriber("news", europe).await.unwrap();
}

/// A client that does nothing but its timed work, five times a second.
async fn bystander(url: &str) -> Aq {
    Config::default().lease_time(Duration::from_secs(2)).connect(url).await.unwrap()
}

#[tokio::test]
async fn sqlite_s_counts_come_right_with_no_consumer() {
    let file = Sqlite::create().await;
    let aq = bystander(&file.url()).await;
    topic(&aq).await;
    let mut sql = Session::on_sqlite(&file).await;
    let send = "INSERT INTO aq_enqueue (queue, payload, correlation)
                VALUES ('news', 'a', 'us'), ('news', 'b', 'eu'), ('news', 'c', 'uk')";
    sql.run(send).await;
    sql.until(&COUNTS.replace("aq.", "aq_"), "1|2").await;
    sql.gives("SELECT payload, unchecked FROM aq_messages", &["b|0"]).await;
    assert_eq!(drain(&aq, "news", Some("europe")).await, ["b"]);
}

on_postgres! {
    async fn a_sql_consumer_gets_its_messages_once_a_client_with_the_right_runs(db) {
        let ((aq, mut sql), sender, reader) = (db.open().await, db.role("").await, db.role("").await);
        topic(&aq).await;
        sql.run(&format!("SELECT aq.grant_queue_privilege('enqueue', 'news', '{}'), aq.grant_queue_privilege('dequeue', 'news', '{}');
                          SELECT aq.enqueue('news', n::text, correlation => CASE n % 100 WHEN 0 THEN 'eu' ELSE 'us' END)
                          FROM generate_series(1, 300) n; SELECT aq.maintain()", sender.name, reader.name)).await;
        let queue = sql.value("SELECT id FROM aq.queues WHERE name = 'news'").await;
        let mut outsider = sender.session().await;
        outsider.gives("SELECT aq._queues_with_unchecked(current_user)", &[]).await;
        outsider.refuses(&format!("SELECT aq._t1_read_unchecked(current_user, {queue}, '', 0, 1, 1)"), "42501").await;
        outsider.refuses(&format!("SELECT aq._t1_put_verdicts(current_user, {queue}, '[]')"), "42501").await;

        let judge = bystander(reader.url.as_str()).await;
        for wanted in ["100", "200", "300"] {
            sql.gives("SELECT payload_text FROM aq.dequeue('news', 'europe', wait => 20)", &[wanted]).await;
        }
        sql.until(COUNTS, "0|297").await;
        sql.until("SELECT count(*) FROM aq.awaiting_judgement", "0").await;
        judge.close().await;
    }

    async fn a_consumer_never_waits_on_an_unchecked_copy_that_it_holds(db) {
        let (aq, mut sql) = db.open().await;
        topic(&aq).await;
        aq.close().await;
        // With the rule gone and no timed work done, a transaction that has written claims without a look.
        sql.run("SELECT aq.enqueue('news', 'a', correlation => 'eu'); SELECT aq.alter_subscriber('news', 'europe', '')").await;
        let take = "SELECT payload_text, attempts FROM aq.dequeue('news', 'europe', wait => '1 hour')";
        sql.gives(&format!("CREATE TABLE written (); {take}"), &[]).await;
        sql.run("SELECT aq.maintain()").await;
        let judge = bystander(db.fixture.url.as_str()).await;
        sql.gives(take, &["a|0"]).await;
        judge.close().await;
    }

    async fn a_claim_waits_for_a_verdict_that_is_being_written(db) {
        let (aq, mut sql) = (connect(db.fixture.url.as_str()).await, db.session().await);
        topic(&aq).await;
        sql.run("SELECT aq.enqueue('news', body, correlation => 'eu') FROM unnest('{first, second}'::text[]) body").await;
        sql.run("BEGIN; SELECT aq._t1_put_verdicts(current_user, queue_id, jsonb_build_array(jsonb_build_object(
                     'seq', seq, 'consumer', consumer, 'is_wanted', true))) FROM (TABLE aq.t1_copy ORDER BY seq LIMIT 1) c").await;
        let mut watcher = db.session().await;
        let (taken, ()) = tokio::join!(drain(&aq, "news", Some("europe")), async {
            watcher.sees_waiting_for("PgSleep").await;
            sql.run("COMMIT").await;
        });
        assert_eq!(taken, ["first", "second"]);
    }
}
