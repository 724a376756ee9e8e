//! Delivery limits hold for SQL's consumers too, and in transactions of any kind.

use std::time::Duration;

use aq::{ErrorKind, QueueSpec, RateLimit, Subscriber};
use sqlx::Connection;

use crate::support::Session;

const HOUR: Duration = Duration::from_secs(3600);

async fn send_three(sql: &mut Session) {
    sql.run("SELECT aq.enqueue('jobs', label) FROM unnest('{a, b, c}'::text[]) label").await;
}

/// Of the three that `send` enqueues, SQL cannot tell that the rule wants only the last.
async fn unwanted_messages_use_no_ticket(aq: &aq::Aq, sql: &mut Session, send: &str) {
    aq.admin().create_queue(QueueSpec::new("jobs").multi_consumer()).await.unwrap();
    let picky =
        Subscriber::new("a").rule("upper(corrid) = 'YES'").rate_limit(RateLimit::new(1, HOUR));
    aq.admin().add_subscriber("jobs", picky).await.unwrap();
    sql.run(send).await;
    let taken = aq.queue("jobs").dequeue().consumer("a").await.unwrap().unwrap();
    assert_eq!(taken.correlation(), Some("yes"));
}

#[tokio::test]
async fn unwanted_messages_use_no_ticket_on_sqlite() {
    let file = <crate::fixtures::Sqlite as aq_testkit::Fixture>::create().await;
    let (aq, mut sql) = crate::support::open_sqlite(&file).await;
    let send = "INSERT INTO aq_enqueue (queue, payload, correlation)
                VALUES ('jobs', 'x', 'no'), ('jobs', 'x', 'no'), ('jobs', 'x', 'yes')";
    unwanted_messages_use_no_ticket(&aq, &mut sql, send).await;
}

on_postgres! {
    async fn unwanted_messages_use_no_ticket_on_postgres(db) {
        let (aq, mut sql) = db.open().await;
        let send = "SELECT aq.enqueue('jobs', 'x'::text, correlation => c) FROM unnest('{no, no, yes}'::text[]) c";
        unwanted_messages_use_no_ticket(&aq, &mut sql, send).await;
    }

    async fn a_role_that_may_only_dequeue_keeps_to_its_subscriber_s_rate(db) {
        let (aq, mut owner) = db.open().await;
        aq.admin().create_queue(QueueSpec::new("jobs").multi_consumer()).await.unwrap();
        let mail = Subscriber::new("Mail").rate_limit(RateLimit::new(5, HOUR));
        aq.admin().add_subscriber("jobs", mail).await.unwrap();
        owner.gives("SELECT rate_limit, rate_period, max_in_flight FROM aq.subscribers", &["5|01:00:00|"]).await;
        let role = db.role("").await;
        owner.run(&format!("SELECT aq.grant_queue_privilege('dequeue', 'jobs', '{}')", role.name)).await;
        send_three(&mut owner).await;

        let mut sql = role.session().await;
        sql.gives("SELECT count(*) FROM aq.dequeue('jobs', 'mail', count => 3)", &["1"]).await;
        sql.gives("SELECT count(*) FROM aq.dequeue('jobs', 'mail')", &["0"]).await;
        sql.gives("SELECT count(*) FROM aq.dequeue('jobs', 'mail', 'browse', 3)", &["2"]).await;
        assert!(aq.queue("jobs").dequeue().consumer("mail").await.unwrap().is_none());

        owner.run("SELECT aq.drop_queue('jobs', force => true)").await;
        owner.gives("SELECT relname FROM pg_class WHERE relname ^@ 'ticket_'", &[]).await;
    }

    async fn what_a_transaction_has_dequeued_is_in_flight_until_it_ends(db) {
        let (aq, mut sql) = db.open().await;
        aq.admin().create_queue(QueueSpec::new("jobs").max_in_flight(2)).await.unwrap();
        send_three(&mut sql).await;
        let take = "SELECT count(*) FROM aq.dequeue('jobs')";
        sql.gives(&format!("BEGIN; {take}; SAVEPOINT second; {take}"), &["1", "1"]).await;
        db.session().await.gives(take, &["0"]).await;
        sql.run("ROLLBACK TO second").await;
        let held = aq.queue("jobs").dequeue().batch(3).await.unwrap();
        assert_eq!(held.len(), 1);
        db.session().await.gives(take, &["0"]).await;
        sql.run("COMMIT").await;
        db.session().await.gives(take, &["1"]).await;
    }

    async fn consumers_that_may_hold_one_message_between_them_keep_its_order(db) {
        let (aq, mut sql) = db.open().await;
        aq.admin().create_queue(QueueSpec::new("jobs").max_in_flight(1)).await.unwrap();
        sql.run("CREATE TABLE done (place serial, n int); SELECT aq.enqueue('jobs', n::text) FROM generate_series(1, 150) n").await;
        let consume = async || {
            let mut sql = db.session().await;
            while sql.value("INSERT INTO done (n) SELECT payload_text::int FROM aq.dequeue('jobs'); SELECT count(*) FROM done").await != "150" {}
        };
        tokio::join!(consume(), consume(), consume());
        sql.gives("SELECT n FROM done WHERE n <> place", &[]).await;
    }

    async fn a_claim_that_is_cancelled_midway_holds_nobody_up(db) {
        let (aq, mut sql) = db.open().await;
        aq.admin().create_queue(QueueSpec::new("jobs").max_in_flight(2)).await.unwrap();
        send_three(&mut sql).await;
        let (mut cancelled, take) = (db.session().await, "SELECT count(*) FROM aq.dequeue('jobs')");
        sql.run("SELECT pg_advisory_lock(aq._lock_key('admission', id)) FROM aq.queue").await;
        cancelled.run("SET lock_timeout = '100ms'").await;
        cancelled.refuses(take, "lock timeout").await;
        sql.run("SELECT pg_advisory_unlock_all()").await;
        sql.gives(take, &["1"]).await;
        cancelled.gives(&format!("RESET lock_timeout; {take}"), &["1"]).await;
        cancelled.gives("SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()", &[]).await;
    }

    async fn a_snapshot_that_cannot_count_what_is_in_flight_is_refused(db) {
        let (aq, mut sql) = db.open().await;
        aq.admin().create_queue(QueueSpec::new("jobs").max_in_flight(2)).await.unwrap();
        send_three(&mut sql).await;
        let mut connection = db.fixture.connect().await;
        let mut tx = connection.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
        let refusal = aq.queue("jobs").dequeue().in_tx(&mut *tx).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{refusal}");
        aq.queue("jobs").enqueue("d").in_tx(&mut *tx).await.unwrap();
        tx.commit().await.unwrap();
        sql.gives("SELECT ready FROM aq.stats WHERE queue = 'jobs'", &["4"]).await;
        sql.refuses("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT aq.dequeue('jobs')", "READ COMMITTED").await;
    }

    async fn sessions_that_race_for_one_ticket_get_one_message_and_cost_no_attempt(db) {
        let (aq, mut sql) = db.open().await;
        let spec = QueueSpec::new("jobs").multi_consumer().rate_limit(RateLimit::new(1, HOUR));
        aq.admin().create_queue(spec).await.unwrap();
        aq.admin().ensure_subscribers("jobs", ["a", "b"]).await.unwrap();
        send_three(&mut sql).await;
        // The second gives up waiting for the first to choose, so both lock a copy and wait to be admitted.
        sql.run("SELECT pg_advisory_lock(aq._lock_key('admission', id)) FROM aq.queue").await;
        let take = async || {
            db.session().await.run("BEGIN; SELECT attempts FROM aq.dequeue('jobs', 'a'); ROLLBACK").await
        };
        let admit = async {
            while sql.value("SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                             WHERE NOT granted AND datname = current_database()").await != "2" {}
            sql.run("SELECT pg_advisory_unlock_all()").await;
        };
        let (first, second, ()) = tokio::join!(take(), take(), admit);
        assert_eq!([first, second].concat(), ["0"]);
        aq.admin().alter_queue(QueueSpec::new("jobs").rate_limit(None)).await.unwrap();
        // One at a time, since a dequeue passes over the copy whose rollback the time manager is counting.
        let mut attempts = Vec::new();
        for _ in 0..3 {
            attempts.push(sql.value("SELECT attempts FROM aq.dequeue('jobs', 'a', wait => '60 s')").await);
        }
        attempts.sort();
        assert_eq!(attempts, ["0", "0", "1"]);
    }
}
