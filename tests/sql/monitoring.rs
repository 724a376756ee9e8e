//! Stored counts, the views for operators, who may see what, and the doctor on the database itself.

use std::time::Duration;

use aq::monitoring::{Finding, FindingKind, Severity};
use aq::{Aq, ErrorKind, Message, QueueSpec};
use aq_testkit::Fixture;

use crate::fixtures::Sqlite;
use crate::support::{Session, open_sqlite};

/// The findings of a kind that name something. Other tests share the server.
async fn found(aq: &Aq, kind: FindingKind, naming: &str) -> Vec<Finding> {
    let all = aq.admin().doctor().patience(Duration::ZERO).await.unwrap().into_iter();
    all.filter(|finding| finding.kind == kind && finding.problem.contains(naming)).collect()
}

/// A count stores nothing if it does not get a lock soon, so this counts until the query agrees.
async fn count_until(aq: &Aq, sql: &mut Session, query: &str, rows: &[&str]) {
    for _ in 0..20 {
        aq.admin().stats("news").await.unwrap();
        if sql.run(query).await == rows {
            break;
        }
    }
    sql.gives(query, rows).await;
}

/// `prefix` is that of the names of tables and views.
async fn check_stored_counts_and_snapshots(aq: &Aq, sql: &mut Session, prefix: &str) {
    let (admin, news) = (aq.admin(), aq.queue("news"));
    admin.create_queue(QueueSpec::new("news").multi_consumer()).await.unwrap();
    admin.add_subscriber("news", "Ann").await.unwrap();
    news.enqueue_all(vec!["x"; 2500]).await.unwrap();
    let by_age =
        format!("SELECT count(*) FROM {prefix}stretch GROUP BY counted_at ORDER BY counted_at");
    count_until(aq, sql, &by_age, &["3"]).await;

    // Only the stretch that has changed is counted again.
    news.dequeue().consumer("ann").await.unwrap().unwrap().ack().await.unwrap();
    let ready = format!("SELECT ready FROM {prefix}stats WHERE queue = 'news'");
    sql.gives(&ready, &["2499", "2499"]).await;
    count_until(aq, sql, &by_age, &["2", "1"]).await;

    admin.take_snapshot().await.unwrap();
    let snapshots = format!(
        "SELECT queue, consumer, ready, enqueued, dequeued FROM {prefix}snapshots
         WHERE at IS NOT NULL AND total_wait > oldest_ready_age ORDER BY consumer NULLS FIRST"
    );
    sql.gives(&snapshots, &["news||2499|2500|1", "news|Ann|2499|2500|1"]).await;
    admin.force_drop_queue("news").await.unwrap();
    sql.gives(&by_age, &[]).await;
}

#[tokio::test]
async fn sqlite_stores_counts_and_snapshots() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    check_stored_counts_and_snapshots(&aq, &mut sql, "aq_").await;
}

#[tokio::test]
async fn on_sqlite_a_held_write_lock_is_found_and_stops_no_count() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    aq.admin().create_queue("jobs").await.unwrap();
    aq.queue("jobs").enqueue_all(vec!["x"; 1500]).await.unwrap();
    sql.run("BEGIN IMMEDIATE").await;
    assert_eq!(aq.admin().stats("jobs").await.unwrap().total.ready, 1500);
    assert_eq!(found(&aq, FindingKind::OldTransaction, "write lock").await.len(), 1);
    sql.run("ROLLBACK").await;
    assert_eq!(found(&aq, FindingKind::OldTransaction, "").await, []);
}

#[tokio::test]
async fn on_sqlite_an_old_read_that_swells_the_log_is_found() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    aq.admin().create_queue("jobs").await.unwrap();
    sql.run("BEGIN; SELECT * FROM aq_queues").await;
    aq.queue("jobs").enqueue_all(vec![Message::bytes(vec![7; 1 << 20]); 34]).await.unwrap();
    assert_eq!(found(&aq, FindingKind::LargeLog, "MiB").await.len(), 1);
    sql.run("ROLLBACK").await;
    assert_eq!(found(&aq, FindingKind::LargeLog, "").await, []);
}

#[tokio::test]
async fn on_sqlite_storing_goes_on_past_a_turn_that_stores_nothing() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    aq.admin().create_queue("jobs").await.unwrap();
    aq.queue("jobs").enqueue_all(vec!["x"; 19_000]).await.unwrap();
    aq.close().await;
    // A stretch with a leased copy is not stored.
    let holder = "(SELECT min(seq) FROM aq_copy)";
    sql.run(&format!(
        "UPDATE aq_copy SET state = 'in_flight', holder = 1, token = 1
         WHERE (seq - {holder}) % 1000 = 500 AND seq - {holder} < 17000"
    ))
    .await;
    aq::Config::default().doctor(&file.url()).await.unwrap();
    sql.gives("SELECT count(*) FROM aq_stretch", &["2"]).await;
}

#[tokio::test]
async fn the_doctor_lets_no_message_expire() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    aq.admin().create_queue("jobs").await.unwrap();
    aq.queue("jobs").enqueue("x").await.unwrap();
    aq.close().await;
    sql.run("UPDATE aq_copy SET expires_at = 1").await;
    aq::Config::default().doctor(&file.url()).await.unwrap();
    sql.gives("SELECT count(*) FROM aq_copy WHERE dead_reason IS NULL", &["1"]).await;
}

on_postgres! {
    async fn storing_is_charged_for_all_it_counts_and_goes_on_where_it_stopped(db) {
        let (aq, mut sql) = db.open().await;
        aq.admin().create_queue("jobs").await.unwrap();
        let later = Message::text("x").with_delay(Duration::from_secs(3600));
        aq.queue("jobs").enqueue_all(vec![later; 2500]).await.unwrap();
        let jobs = "FROM aq.queue q WHERE name = 'jobs'";
        // Just before their delay ends, none is worth storing.
        let stop = sql.value(&format!(
            "SELECT (SELECT low FROM aq._count_stretches(q, false, aq._now() + 3596000000, 1::bigint << 62, 1000, 0)
                     WHERE counts IS NULL) {jobs}"
        )).await;
        for (from, stored) in [(&*stop, "1500"), ("0", "2500"), (&*stop, "2500")] {
            sql.run(&format!("SELECT aq._store_stretches(current_user, id, {from}) {jobs}")).await;
            sql.gives("SELECT sum(copies) FROM aq.stretch", &[stored]).await;
        }
    }

    async fn postgres_stores_counts_and_snapshots(db) {
        let (aq, mut sql) = db.open().await;
        check_stored_counts_and_snapshots(&aq, &mut sql, "aq.").await;
    }

    async fn an_old_snapshot_cannot_fold_the_tally_past_newer_stretches(db) {
        let (aq, mut sql) = db.open().await;
        aq.admin().create_queue("jobs").await.unwrap();
        aq.queue("jobs").enqueue_all(vec!["x"; 300]).await.unwrap();
        aq.close().await;
        let mut old = db.session().await;
        sql.run("BEGIN; SELECT aq._store_stretches(current_user, id, 0) FROM aq.queue WHERE name = 'jobs'").await;
        old.run("SELECT aq.dequeue('jobs')").await;
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
        sql.run("COMMIT").await;
        old.refuses("SELECT aq._maintain_shared()", "40001").await;
        old.run("ROLLBACK").await;
        sql.run("SELECT aq.maintain()").await;
        sql.gives("SELECT ready FROM aq.stats WHERE queue = 'jobs'", &["299"]).await;
    }

    async fn more_tables_than_one_call_takes_are_all_counted(db) {
        let (aq, mut sql) = db.open().await;
        for number in 0..66 {
            sql.run(&format!("SELECT aq.create_queue('q{number}'); SELECT aq.enqueue('q{number}', 'x'::text)")).await;
        }
        aq.queue("q65").enqueue_all(vec!["x"; 300]).await.unwrap();
        let queues = aq.admin().overview().await.unwrap().queues;
        assert_eq!((queues.len(), queues.iter().map(|queue| queue.stats.total.ready).sum()), (132, 366_u64));
        sql.gives(
            "BEGIN; SELECT sum(ready) FROM aq.stats; SELECT sum(held) FROM aq.live_consumers HAVING count(*) > 0;
             SELECT count(*) < 50 FROM pg_locks WHERE pid = pg_backend_pid(); COMMIT",
            &["366", "t"],
        ).await;
    }

    async fn a_role_that_may_only_dequeue_shows_and_sees_only_its_own_queue(db) {
        let ((aq, mut sql), role) = (db.open().await, db.role("").await);
        sql.run(&format!(
            "SELECT aq.create_queue('jobs'), aq.create_queue('secret');
             SELECT aq.enqueue('jobs', 'x'::text), aq.enqueue('secret', 'x'::text),
                    aq.grant_queue_privilege('dequeue', 'jobs', '{}')", role.name
        )).await;
        aq.admin().take_snapshot().await.unwrap();
        let (theirs, mut their_sql) = role.open().await;
        let _consumers = (aq.queue("secret").consumer(None), theirs.queue("secret").consumer(None));
        let mut consumer = theirs.queue("jobs").consumer(None).label("till 4");
        let _held = consumer.receive(Duration::ZERO).await.unwrap().unwrap();

        let look = format!(
            "SELECT queue, role = '{}', pid, instances, labels, held, since <= clock_timestamp()
             FROM aq.live_consumers ORDER BY 1", role.name
        );
        let pid = std::process::id();
        let all = [format!("jobs|t|{pid}|1|{{\"till 4\"}}|1|t"), format!("secret|f|{pid}|1|{{}}|0|t")];
        while sql.run(&look).await != all {}
        assert_eq!(their_sql.run(&look).await, all[..1]);
        their_sql.gives("SELECT queue FROM aq.snapshots", &["jobs"]).await;

        let admin = theirs.admin();
        assert_eq!(admin.live_consumers("jobs").await.unwrap()[0].role.as_ref(), Some(&role.name));
        assert_eq!(admin.overview().await.unwrap().queues.len(), 1);
        assert_eq!(admin.history(None, Duration::MAX, 9).await.unwrap(), []);
        assert_eq!(admin.take_snapshot().await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        let findings = admin.doctor().patience(Duration::ZERO).await.unwrap();
        assert!(findings.iter().all(|finding| finding.queue.as_deref() != Some("secret")));
        let secret = sql.value("SELECT id FROM aq.queue WHERE name = 'secret'").await;
        their_sql.gives(&format!("SELECT * FROM aq._count_queues(current_user, '{{{secret}}}', NULL)"), &[]).await;
        their_sql.refuses(&format!("SELECT * FROM aq._t2_dead_groups(current_user, {secret}, 9)"), "42501").await;
    }

    async fn an_old_transaction_is_found_with_its_session(db) {
        let (aq, mut sql) = db.open().await;
        let pid = sql.value("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_backend_pid()").await;
        let session = format!("Session {pid} ");
        let finding = found(&aq, FindingKind::OldTransaction, &session).await.remove(0);
        assert!(finding.problem.contains("idle in transaction") && finding.problem.contains("dead rows"));
        assert!(finding.advice.contains(&format!("pg_terminate_backend({pid})")));
        let patient = aq.admin().doctor().await.unwrap();
        assert!(!patient.iter().any(|finding| finding.problem.contains(&session)));
        sql.run("COMMIT").await;
        assert_eq!(found(&aq, FindingKind::OldTransaction, &session).await, []);
    }

    async fn an_unused_replication_slot_is_found(db) {
        let (aq, mut sql) = db.open().await;
        let name = &db.fixture.name;
        sql.run(&format!("SELECT pg_create_physical_replication_slot('{name}', true)")).await;
        let findings = found(&aq, FindingKind::ReplicationSlot, name).await;
        sql.run(&format!("SELECT pg_drop_replication_slot('{name}')")).await;
        assert!(findings[0].problem.contains("not in use"), "{findings:?}");
        assert_eq!(found(&aq, FindingKind::ReplicationSlot, name).await, []);
    }

    async fn a_table_that_is_never_vacuumed_is_found(db) {
        let (aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('jobs'); ALTER TABLE aq.t1_copy SET (autovacuum_enabled = off)").await;
        assert_eq!(found(&aq, FindingKind::DatabaseSetting, "aq.t1_copy").await[0].severity, Severity::Warning);
    }
}
